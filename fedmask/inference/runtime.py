"""Loading model files for inference: with ONNX Runtime on a CPU, and with torch otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import onnxruntime

from fedmask import weights
from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.common.errors import ConfigError, ModelError
from fedmask.common.resources import get_cpu_count
from fedmask.inference.metadata import INPUT_NAMES, METADATA_KEY, NetworkMetadata, NewerFormatError
from fedmask.inference.onnx_cache import load_converted_graph
from fedmask.models.family import ModelFamily

_MAX_DEFAULT_THREADS = 4  # These networks are too small to gain from more.
_LOG_SEVERITY_FATAL = 4
_SHIPPED_MODELS = {ModelFamily.LOCATOR: weights.LOCATOR, ModelFamily.CLASSIFIER: weights.CLASSIFIER}


@dataclass(frozen=True)
class InMemoryModel:
    """A serialized ONNX model that is in no file. Error messages use `name`."""

    name: str
    graph: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.name


class InferenceNetwork(Protocol):
    """A network with its decoding, on NumPy arrays."""

    metadata: NetworkMetadata

    def __call__(self, *inputs: ImageArray | FloatArray) -> list[FloatArray]:
        """Run the network.

        A classifier maps (n, size, size, 3) BGR crops to `[probabilities]`, followed by
        `face_probability` if it verifies faces. A detection model maps one (1, height, width, 3)
        image and a scalar `min_score` to `[score, xyxy, landmarks]` if it is a locator, or to
        `[score, xyxy, probabilities]` if it is a detector.
        """


def create_session(graph: bytes, threads: int | None) -> onnxruntime.InferenceSession:
    """Create a CPU session for a serialized ONNX model, by default with up to four threads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or min(get_cpu_count(), _MAX_DEFAULT_THREADS)
    options.log_severity_level = _LOG_SEVERITY_FATAL
    # Idle threads would otherwise spin on the cores that the cascade's other network needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxNetwork:
    """An `InferenceNetwork` on ONNX Runtime. A `.safetensors` file is converted only once."""

    def __init__(self, source: Path | InMemoryModel, threads: int | None) -> None:
        graph = _read_onnx_graph(source) if isinstance(source, Path) else source.graph
        try:
            self._session = create_session(graph, threads)
            properties = self._session.get_modelmeta().custom_metadata_map
            self.metadata = NetworkMetadata.from_json(properties[METADATA_KEY])
        except NewerFormatError as error:
            raise NewerFormatError(f"{source}: {error.cause}", error.remedy) from None
        except Exception:  # noqa: BLE001 - ONNX Runtime's errors have no narrower base class
            raise ModelError(f"{source}: not from `fedmask export`, or damaged") from None

    def __call__(self, *inputs: ImageArray | FloatArray) -> list[FloatArray]:
        """Run the session. `InferenceNetwork` specifies the inputs and outputs."""
        named_inputs = dict(zip(INPUT_NAMES, inputs, strict=False))
        outputs: list[FloatArray] = self._session.run(None, named_inputs)
        return outputs


def load_inference_networks(
    sources: Sequence[Path | InMemoryModel], threads: int | None, device: str
) -> dict[ModelFamily, InferenceNetwork]:
    """Load one detector, or a locator and a classifier, of which each defaults to the shipped."""
    networks: dict[ModelFamily, InferenceNetwork] = {}
    for source in sources:
        network = _load_inference_network(source, threads, device)
        family = network.metadata.family
        if family in networks:
            raise ConfigError(f"{source}: a second {family}", "pass at most one")
        networks[family] = network
    if ModelFamily.DETECTOR in networks:
        if len(networks) > 1:
            raise ConfigError("a one-network detector replaces both models", "pass it alone")
        return networks
    for family, shipped_path in _SHIPPED_MODELS.items():
        if family not in networks:
            path = shipped_path.with_suffix(".onnx") if device == "cpu" else shipped_path
            networks[family] = _load_inference_network(path, threads, device)
    return networks


def select_verifier(classifier: InferenceNetwork, threads: int | None) -> InferenceNetwork | None:
    """Return `classifier` if it verifies faces, and otherwise the shipped one if that does."""
    if classifier.metadata.verifies_faces:
        return classifier
    shipped = OnnxNetwork(weights.CLASSIFIER.with_suffix(".onnx"), threads)
    return shipped if shipped.metadata.verifies_faces else None


def _load_inference_network(
    source: Path | InMemoryModel, threads: int | None, device: str
) -> InferenceNetwork:
    if isinstance(source, InMemoryModel):
        return OnnxNetwork(source, threads)
    if not source.is_file():
        raise ModelError(f"{source}: no such model file")
    if device == "cpu" or _is_onnx_path(source):
        return OnnxNetwork(source, threads)
    from fedmask.inference.torch_runtime import TorchNetwork  # noqa: PLC0415 - imports torch

    return TorchNetwork.load(source, device)


def _read_onnx_graph(path: Path) -> bytes:
    if _is_onnx_path(path):
        return path.read_bytes()
    return load_converted_graph(path, _convert_to_onnx)


def _convert_to_onnx(path: Path) -> bytes:
    from fedmask.export.onnx import export_onnx  # noqa: PLC0415 - imports torch

    return export_onnx(path)


def _is_onnx_path(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"
