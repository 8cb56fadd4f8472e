"""Static int8 quantization of an exported ONNX model."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.decoding import decode_images
from fedmask.inference.localization import resize_and_pad
from fedmask.inference.metadata import NetworkMetadata
from fedmask.models.family import ModelFamily
from fedmask.vision.crops import extract_crops

NamedInputs = dict[str, ImageArray | FloatArray]
"""The inputs of one run of a network, by their ONNX names."""

_MAX_CALIBRATION_IMAGES = 200
_LOCATOR_CALIBRATION_SIDE = 640
_QUANTIZED_OP_TYPES = ("Conv", "Relu", "Add", "Concat", "Transpose", "Reshape", "Expand", "Slice")

# The tracing exporter names each node after the module attributes that lead to it.
_NETWORK_SCOPE = "/network/"
_HEAD_SCOPE = "/head/"
_INPUT_CAST_NAME = "/Cast"


def generate_calibration_inputs(
    metadata: NetworkMetadata, images: Sequence[AnnotatedImage], issues: IssueCollector
) -> Iterator[NamedInputs]:
    """Yield the network's inputs for a seeded random sample of at most 200 of `images`."""
    indices = np.random.default_rng(0).permutation(len(images))[:_MAX_CALIBRATION_IMAGES]
    sample = [images[index] for index in indices.tolist()]
    side = _LOCATOR_CALIBRATION_SIDE if metadata.family is ModelFamily.LOCATOR else metadata.size
    for image, bgr in decode_images(sample, "Calibrating", issues):
        if metadata.family is not ModelFamily.CLASSIFIER:
            batch, _ = resize_and_pad(bgr, side, metadata.alignment)
            yield {"bgr": batch, "min_score": np.zeros((), np.float32)}
        elif len(image.xyxy):
            yield {"bgr": extract_crops(bgr, image.xyxy, side)}


def quantize_model(model: onnx.ModelProto, inputs: Iterator[NamedInputs]) -> onnx.ModelProto:
    """Quantize a traced `InferenceModule` to int8, with the activation ranges on `inputs`.

    Detection heads and decoding stay in float32: 8 bits are too coarse for coordinates and scores.
    """
    node_names = [node.name for node in model.graph.node if _should_quantize(node)]
    input_cast = next(node for node in model.graph.node if node.name == _INPUT_CAST_NAME)
    identity_scale = {"scale": np.array(1, np.float32), "zero_point": np.array(0, np.uint8)}
    with _disable_log_warnings(), tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "int8.onnx")
        quantize_static(
            model,
            path,
            _CalibrationReader(inputs),
            per_channel=True,
            # With 7-bit weights no product saturates on CPUs without VNNI, so all CPUs agree.
            reduce_range=True,
            activation_type=QuantType.QUInt8,
            op_types_to_quantize=_QUANTIZED_OP_TYPES,
            nodes_to_quantize=node_names,
            extra_options={
                "CalibMovingAverage": True,
                "TensorQuantOverrides": {input_cast.output[0]: [identity_scale]},
            },
        )
        quantized = onnx.load(path)
    _read_shapes_before_dequantization(quantized.graph)
    _remove_input_round_trip(quantized.graph, input_cast)
    return quantized


class _CalibrationReader(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Iterator[NamedInputs]) -> None:
        self._inputs = inputs

    def get_next(self) -> NamedInputs | None:
        return next(self._inputs, None)


def _should_quantize(node: onnx.NodeProto) -> bool:
    is_before_head = node.name.startswith(_NETWORK_SCOPE) and _HEAD_SCOPE not in node.name
    return is_before_head and node.op_type in _QUANTIZED_OP_TYPES


@contextmanager
def _disable_log_warnings() -> Iterator[None]:
    """Silence the quantizer, which recommends preprocessing that the graph has already had."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _read_shapes_before_dequantization(graph: onnx.GraphProto) -> None:
    """Connect `Shape` nodes to int8 tensors, so that none is dequantized only for its shape."""
    quantized_names = {
        node.output[0]: node.input[0] for node in graph.node if node.op_type == "DequantizeLinear"
    }
    for node in graph.node:
        if node.op_type == "Shape":
            node.input[0] = quantized_names.get(node.input[0], node.input[0])


def _remove_input_round_trip(graph: onnx.GraphProto, input_cast: onnx.NodeProto) -> None:
    """Pass the uint8 pixels on directly, instead of casting them to float32 and quantizing them."""
    float_pixels = input_cast.output[0]
    for node in graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] == float_pixels:
            node.CopyFrom(onnx.helper.make_node("Identity", input_cast.input, node.output))
    if not any(float_pixels in node.input for node in graph.node):
        graph.node.remove(input_cast)
