"""The int8 latency of SRNets on one thread of this CPU, relative to a reference architecture.

Each timing alternates with one of a reference, and the result is the median ratio. A change in
the machine's load affects both alike.
"""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fedmask.data.annotations import AnnotatedImage
from fedmask.export.onnx import export_onnx
from fedmask.inference.runtime import InMemoryModel, OnnxNetwork, create_session
from fedmask.models.config import SrnetConfig
from fedmask.models.factory import build_network
from fedmask.models.serialization import ModelFile
from fedmask.models.srnet_layout import ConvShape, list_conv_layers
from fedmask.models.state import get_state

BATCH_SIZE = 4
"""The crops in one timed call. A frame has few faces."""

_NETWORK_REPETITIONS = 61
_LAYER_REPETITIONS = 15
_UNIT_LAYER = (ConvShape(32, 32, 3, 1), 16)
_OPSET_VERSION = 19
_IR_VERSION = 9
_MAX_WEIGHT = 63  # `quantize_model` uses 7 bits.

# CPU time excludes other processes, but has a resolution of 16 ms on Windows.
_read_clock = time.perf_counter if os.name == "nt" else time.thread_time

type Workload = Callable[[], object]


class LatencyMeter:
    """Times whole networks, as `fedmask export --calibrate` writes them and `detect` runs them.

    Args:
        reference: The architecture whose latency is 1.
        calibration_image: An image with a face. Activation ranges do not affect the latency.
    """

    def __init__(self, reference: SrnetConfig, calibration_image: AnnotatedImage) -> None:
        self._calibration_image = calibration_image
        self._reference = self._create_workload(reference)
        self._latencies = {reference: 1.0}

    def measure(self, architecture: SrnetConfig) -> float:
        """Return the relative latency of `architecture`. The first call for it takes a second."""
        if architecture not in self._latencies:
            workload = self._create_workload(architecture)
            ratio = _measure_time_ratio(workload, self._reference, _NETWORK_REPETITIONS)
            self._latencies[architecture] = ratio
        return self._latencies[architecture]

    def measure_reference_milliseconds(self) -> float:
        """Return the reference's median time for one crop."""
        seconds = [_measure_seconds(self._reference) for _ in range(_NETWORK_REPETITIONS)]
        return 1000 * float(np.median(seconds)) / BATCH_SIZE

    def _create_workload(self, architecture: SrnetConfig) -> Workload:
        graph = export_untrained(architecture, self._calibration_image)
        network = OnnxNetwork(InMemoryModel("candidate", graph), threads=1)
        return partial(network, _create_input(architecture.size, 3))


class LatencyTable:
    """Predicts a latency from the times of the single convolutions, each measured on first use.

    A line through the measured latencies of `probes` accounts for the other operators.
    """

    def __init__(self, meter: LatencyMeter, probes: Sequence[SrnetConfig]) -> None:
        self._unit = _create_conv_workload(*_UNIT_LAYER)
        self._layer_times: dict[tuple[ConvShape, int], float] = {}
        features = np.array([[self._sum_layer_times(probe), 1] for probe in probes])
        latencies = np.array([meter.measure(probe) for probe in probes])
        self._slope, self._intercept = np.linalg.lstsq(features, latencies)[0].tolist()
        predictions = np.array([self.predict(probe) for probe in probes])
        self.mean_relative_error = float(np.abs(predictions / latencies - 1).mean())

    def predict(self, architecture: SrnetConfig) -> float:
        """Return the expected result of `LatencyMeter.measure`."""
        return float(self._slope * self._sum_layer_times(architecture) + self._intercept)

    def _sum_layer_times(self, architecture: SrnetConfig) -> float:
        keys = [(layer.shape, layer.input_side) for layer in list_conv_layers(architecture)]
        for key in keys:
            if key not in self._layer_times:
                workload = _create_conv_workload(*key)
                ratio = _measure_time_ratio(workload, self._unit, _LAYER_REPETITIONS)
                self._layer_times[key] = ratio
        return sum(self._layer_times[key] for key in keys)


def export_untrained(architecture: SrnetConfig, calibration_image: AnnotatedImage) -> bytes:
    """Return an int8 ONNX model with random weights, and the operators of a trained one."""
    state = get_state(build_network(architecture))
    # The exporter merges equal biases, and a convolution with a shared bias runs in float32.
    rng = np.random.default_rng(0)
    for name, array in state.items():
        if name.endswith(".bias"):
            state[name] = rng.standard_normal(array.shape, np.float32)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.safetensors")
        ModelFile(architecture, state).save(path)
        return export_onnx(path, [calibration_image])


def _create_conv_workload(shape: ConvShape, input_side: int) -> Workload:
    """Return a call that runs one int8 convolution on channels-last input, as in a network."""
    kernel_shape = (shape.out_channels, shape.in_channels, shape.kernel_size, shape.kernel_size)
    constants: dict[str, np.ndarray] = {
        "scale": np.array(1, np.float32),
        "zero": np.array(0, np.uint8),
        "kernel": np.full(kernel_shape, _MAX_WEIGHT, np.int8),
        "kernel_scale": np.full(shape.out_channels, 1e-5, np.float32),
        "kernel_zero": np.zeros(shape.out_channels, np.int8),
    }
    # ONNX Runtime's int8 convolution is channels-last, so it removes both transpositions.
    nodes = [
        helper.make_node("Transpose", ["input"], ["x"], perm=[0, 3, 1, 2]),
        helper.make_node(
            "QLinearConv",
            ["x", *constants, "scale", "zero"],
            ["y"],
            strides=[shape.stride] * 2,
            dilations=[shape.dilation] * 2,
            pads=[shape.dilation * (shape.kernel_size // 2)] * 4,
        ),
        helper.make_node("Transpose", ["y"], ["output"], perm=[0, 2, 3, 1]),
    ]
    features = _create_input(input_side, shape.in_channels)
    graph = helper.make_graph(
        nodes,
        "convolution",
        [helper.make_tensor_value_info("input", TensorProto.UINT8, features.shape)],
        [helper.make_tensor_value_info("output", TensorProto.UINT8, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET_VERSION)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    session = create_session(model.SerializeToString(), threads=1)
    return partial(session.run, None, {"input": features})


def _create_input(side: int, channels: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (BATCH_SIZE, side, side, channels), np.uint8)


def _measure_time_ratio(workload: Workload, reference: Workload, repetitions: int) -> float:
    ratios = [_measure_seconds(workload) / _measure_seconds(reference) for _ in range(repetitions)]
    return float(np.median(ratios))


def _measure_seconds(workload: Workload) -> float:
    start_time = _read_clock()
    workload()
    return _read_clock() - start_time
