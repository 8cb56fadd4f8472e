"""Inference with torch, and the module that ONNX export traces."""

from dataclasses import replace
from pathlib import Path
from typing import Self, cast

import torch
from torch import Tensor, nn

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.inference.metadata import MAX_INPUT_SIDE, NetworkMetadata
from fedmask.models.config import ModelConfig
from fedmask.models.detection_model import DetectionModel
from fedmask.models.devices import resolve_device
from fedmask.models.factory import load_network
from fedmask.models.family import ModelFamily
from fedmask.models.serialization import ModelFile

_PLAIN_STEM_CONV = "backbone.stem.0.0"
# Non-local attention's memory grows with the fourth power of the side, and is 1 GB at this one.
_MAX_NON_LOCAL_SIDE = 1024


class InferenceModule(nn.Module):
    """A network with its input conversion and output decoding, in evaluation mode.

    It modifies `network`, which cannot be trained or saved afterward. With `verifies_faces`, the
    sum of a classifier's logits is the log-odds of a face.
    """

    def __init__(
        self, config: ModelConfig, network: nn.Module, *, verifies_faces: bool = False
    ) -> None:
        super().__init__()
        self.network = network  # The quantizer selects ONNX nodes by this attribute's name.
        self.metadata = replace(_create_metadata(config), verifies_faces=verifies_faces)
        self._folded_columns = 1
        if config.family is not ModelFamily.CLASSIFIER and config.backbone.kind == "plain":
            stem_conv = cast("nn.Conv2d", network.get_submodule(_PLAIN_STEM_CONV))
            self._folded_columns = _fold_columns_into_channels(stem_conv)
        self.eval()

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load a `.safetensors` model file. It verifies faces if `non_faces` trained it."""
        config, network = load_network(path)
        has_face_output = _was_trained_on_non_faces(ModelFile.load(path).provenance)
        is_classifier = config.family is ModelFamily.CLASSIFIER
        return cls(config, network, verifies_faces=is_classifier and has_face_output)

    def forward(self, bgr: Tensor, min_score: Tensor | None = None) -> tuple[Tensor, ...]:
        """Map (n, height, width, 3) uint8 BGR to the outputs that `InferenceNetwork` specifies."""
        batch_size, height, width, _ = bgr.shape
        folded = bgr.reshape(batch_size, height, -1, 3 * self._folded_columns)
        raw = self.network(folded.permute(0, 3, 1, 2).float())
        if self.metadata.verifies_faces:
            return raw.softmax(1), raw.sum(1).sigmoid()
        if self.metadata.family is ModelFamily.CLASSIFIER:
            return (raw.softmax(1),)
        assert min_score is not None
        head = cast("DetectionModel", self.network).head
        return tuple(head.predict(raw, height, width, min_score))


class TorchNetwork:
    """An `InferenceNetwork` on torch, for a GPU or for a network that is already in memory."""

    def __init__(self, module: InferenceModule, device: torch.device) -> None:
        self._module = module.to(device)
        self._device = device
        self.metadata = module.metadata

    @classmethod
    def load(cls, path: Path, device: str) -> Self:
        """Load a `.safetensors` model file onto the device of that name."""
        return cls(InferenceModule.load(path), resolve_device(device))

    @torch.inference_mode()
    def __call__(self, *inputs: ImageArray | FloatArray) -> list[FloatArray]:
        """Run the module. `InferenceNetwork` specifies the inputs and outputs."""
        tensors = [torch.from_numpy(array).to(self._device) for array in inputs]
        return [output.cpu().numpy() for output in self._module(*tensors)]


def _was_trained_on_non_faces(provenance: object) -> bool:
    """Return whether the last run with any optimizer steps had the setting `non_faces`."""
    if not isinstance(provenance, dict) or not isinstance(provenance.get("settings"), dict):
        return False
    settings = provenance["settings"]
    if provenance.get("steps") == 0:
        return not settings.get("start_size") and _was_trained_on_non_faces(settings.get("start"))
    return bool(settings.get("non_faces"))


def _create_metadata(config: ModelConfig) -> NetworkMetadata:
    if config.family is ModelFamily.CLASSIFIER:
        return NetworkMetadata(config.family, config.size)
    has_non_local_blocks = config.backbone.kind == "resnet" and bool(config.backbone.non_local)
    return NetworkMetadata(
        family=config.family,
        size=config.inference_size,
        suppression_iou=config.suppression.iou,
        suppression=config.suppression.kind,
        max_side=_MAX_NON_LOCAL_SIDE if has_non_local_blocks else MAX_INPUT_SIDE,
        alignment=config.input_alignment,
    )


def _fold_columns_into_channels(patch_conv: nn.Conv2d) -> int:
    """Rewrite a convolution over k x k patches of 3 channels as one over k x 1 patches of 3k.

    The result is the same, but runtimes are very slow with only three input channels.
    Returns k, the number of adjacent pixels that the input must now have as channels.
    """
    patch_size = patch_conv.stride[0]
    folded_weight = patch_conv.weight.permute(0, 3, 1, 2).flatten(1, 2)[..., None]
    patch_conv.weight = nn.Parameter(folded_weight)
    patch_conv.stride = (patch_size, 1)
    return patch_size
