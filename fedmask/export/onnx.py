"""Exporting a model file to ONNX."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.onnx.utils import register_custom_op_symbolic

from fedmask.common.hashing import compute_sha256
from fedmask.common.issues import IssueCollector, log_issue
from fedmask.data.annotations import AnnotatedImage
from fedmask.export.quantization import generate_calibration_inputs, quantize_model
from fedmask.inference.metadata import INPUT_NAMES, METADATA_KEY
from fedmask.inference.torch_runtime import InferenceModule
from fedmask.models.factory import restore_network
from fedmask.models.family import ModelFamily
from fedmask.models.serialization import ModelFile

_OPSET_VERSION = 19  # The first with DeformConv.
_FACE_OUTPUT_NAME = "face_probability"
_OUTPUT_NAMES = {
    ModelFamily.CLASSIFIER: ["probabilities"],
    ModelFamily.LOCATOR: ["score", "xyxy", "landmarks"],
    ModelFamily.DETECTOR: ["score", "xyxy", "probabilities"],
}


def export_onnx(
    path: Path,
    calibration_images: Sequence[AnnotatedImage] = (),
    issues: IssueCollector | None = None,
) -> bytes:
    """Return the model file at `path` as a serialized ONNX model with `NetworkMetadata`.

    Args:
        path: A `.safetensors` model file. Its digest is stored as the property `source_sha256`.
        calibration_images: If there are any, convolutions are quantized to int8 with the
            activation ranges on these images.
        issues: Receives the errors of unreadable calibration images. By default they are logged.
    """
    module = InferenceModule.load(path)
    model = _trace_module(module)
    if calibration_images:
        if issues is None:
            issues = IssueCollector(log_issue)
        inputs = generate_calibration_inputs(module.metadata, calibration_images, issues)
        model = quantize_model(model, inputs)
    return _serialize_model(model, module, path.read_bytes())


def export_model_file(model: ModelFile) -> bytes:
    """Export a model that is in memory, without a face output. Nothing is written to disk."""
    module = InferenceModule(model.config, restore_network(model.config, model.state).eval())
    return _serialize_model(_trace_module(module), module, model.serialize())


def _serialize_model(model: onnx.ModelProto, module: InferenceModule, source: bytes) -> bytes:
    properties = {METADATA_KEY: module.metadata.to_json(), "source_sha256": compute_sha256(source)}
    onnx.helper.set_model_props(model, properties)
    return bytes(model.SerializeToString())


def _trace_module(module: InferenceModule) -> onnx.ModelProto:
    """Export with a dynamic batch size for a classifier, and a dynamic image size otherwise."""
    metadata = module.metadata
    output_names = _OUTPUT_NAMES[metadata.family]
    if metadata.verifies_faces:
        output_names = [*output_names, _FACE_OUTPUT_NAME]
    example_inputs = [torch.zeros(1, metadata.size, metadata.size, 3, dtype=torch.uint8)]
    if metadata.family is ModelFamily.CLASSIFIER:
        dynamic_axes = {name: {0: "n"} for name in ("bgr", *output_names)}
    else:
        example_inputs.append(torch.tensor(0.0))
        dynamic_axes = {"bgr": {1: "height", 2: "width"}}
        dynamic_axes |= {name: {0: "candidates"} for name in output_names}
    register_custom_op_symbolic("torchvision::deform_conv2d", _convert_deform_conv, _OPSET_VERSION)
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # Export runs whenever a `.safetensors` model is loaded on a CPU. With torch 2.16,
        # `dynamo=True` takes 15 to 45 times as long (about 15 s for DRFL), gives no faster graph,
        # and cannot export `RcnnHead`, whose shapes depend on the data.
        torch.onnx.export(
            module,
            tuple(example_inputs),
            buffer,
            input_names=list(INPUT_NAMES[: len(example_inputs)]),
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            opset_version=_OPSET_VERSION,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def _convert_deform_conv(
    graph: Any,
    features: torch.Value,
    weight: torch.Value,
    offset: torch.Value,
    _mask: torch.Value,
    _bias: torch.Value,
    *options: torch.Value,
) -> Any:
    """Map torchvision's operator to ONNX's. `DeformableConv` uses no mask, bias or groups."""
    stride = _read_constants(options[0:2])
    padding = _read_constants(options[2:4])
    dilation = _read_constants(options[4:6])
    return graph.op(
        "DeformConv",
        features,
        weight,
        offset,
        strides_i=stride,
        pads_i=padding + padding,
        dilations_i=dilation,
    )


def _read_constants(values: Sequence[torch.Value]) -> list[int]:
    return [int(value.node().t("value")) for value in values]
