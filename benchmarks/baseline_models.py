"""Published face locators and MobileNetV2, on the same ONNX Runtime sessions as fedmask's."""

import io
import warnings
from abc import ABC, abstractmethod
from functools import cache
from itertools import batched
from pathlib import Path
from typing import ClassVar, NamedTuple, override

import cv2
import numpy as np
import onnx
from cv2.typing import MatLike

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.inference.localization import resize_and_pad
from fedmask.inference.runtime import create_session
from fedmask.vision.crops import extract_crops
from fedmask.vision.detections import Detections
from fedmask.vision.labels import Label

INPUT_SIDE = 640

_STRIDES = (8, 16, 32)
_MAX_NMS_IOU = 0.45
_MOBILENET_INPUT_SIZE = 224


class _Candidates(NamedTuple):
    """The (n, 4) boxes and (n,) scores before suppression, in the network's input coordinates."""

    xywh: FloatArray
    score: FloatArray


@cache
def _create_anchors(height: int, width: int, anchors_per_cell: int) -> FloatArray:
    """Return the (n, 3) x, y and stride of each output row."""
    levels = []
    for stride in _STRIDES:
        y, x = np.mgrid[: height // stride, : width // stride]
        level = np.stack([x * stride, y * stride, np.full_like(x, stride)], -1)
        levels.append(level.reshape(-1, 3))
    return np.concatenate(levels).repeat(anchors_per_cell, 0).astype(np.float32)


def _make_shapes_dynamic(model: onnx.ModelProto) -> None:
    for axis in (2, 3):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"axis{axis}"
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[1].dim_param = output.name
    del model.graph.value_info[:]


class BaselineLocator(ABC):
    """A published ONNX face locator, whose file declares a 640x640 input.

    Args:
        pad_to_square: Whether to keep that shape. Otherwise the graph's shapes are made dynamic,
            and an image is padded only to a multiple of the largest stride.
    """

    ANCHORS_PER_CELL: ClassVar[int]

    def __init__(self, path: Path, threads: int, *, pad_to_square: bool) -> None:
        model = onnx.load(path)
        if not pad_to_square:
            _make_shapes_dynamic(model)
        self._session = create_session(model.SerializeToString(), threads)
        self._input_name = model.graph.input[0].name
        self._pad_to_square = pad_to_square

    def locate(self, bgr: ImageArray, min_score: float, side: int = INPUT_SIDE) -> Detections:
        """Return the faces in `bgr` by falling score. Another `side` needs dynamic shapes."""
        batch, scale = resize_and_pad(bgr, side, _STRIDES[-1])
        resized = batch[0]
        if self._pad_to_square:
            padding = [(0, INPUT_SIDE - length) for length in resized.shape[:2]]
            resized = np.pad(resized, [*padding, (0, 0)])
        level_outputs = self._session.run(None, {self._input_name: self._preprocess(resized)})
        # The network returns each quantity as consecutive outputs, one for each stride.
        outputs = [np.concatenate(levels, 1)[0] for levels in batched(level_outputs, len(_STRIDES))]
        height, width = resized.shape[:2]
        anchors = _create_anchors(height, width, self.ANCHORS_PER_CELL)
        xywh, score = self._decode(outputs, anchors, min_score)
        indices = cv2.dnn.NMSBoxes(xywh, score, 0, _MAX_NMS_IOU)  # type: ignore[arg-type]
        kept = np.asarray(indices, np.intp)
        corners = xywh[kept].reshape(-1, 2, 2).cumsum(1) / scale
        return Detections.from_boxes(corners.reshape(-1, 4), score=score[kept])

    @abstractmethod
    def _preprocess(self, bgr: ImageArray) -> MatLike:
        """Convert an image to the network's (1, 3, height, width) input."""

    @abstractmethod
    def _decode(
        self, outputs: list[FloatArray], anchors: FloatArray, min_score: float
    ) -> _Candidates:
        """Decode the rows of `outputs` that score at least `min_score`."""


class Scrfd(BaselineLocator):
    """SCRFD, which predicts the distances from an anchor to a box's four edges."""

    ANCHORS_PER_CELL = 2

    @override
    def _preprocess(self, bgr: ImageArray) -> MatLike:
        return cv2.dnn.blobFromImage(bgr, 1 / 128, mean=(127.5, 127.5, 127.5), swapRB=True)

    @override
    def _decode(
        self, outputs: list[FloatArray], anchors: FloatArray, min_score: float
    ) -> _Candidates:
        score, offsets = outputs[:2]
        indices = np.flatnonzero(score >= min_score)
        anchors = anchors[indices]
        distances = offsets[indices] * anchors[:, 2:]
        top_left = anchors[:, :2] - distances[:, :2]
        size = distances[:, :2] + distances[:, 2:]
        return _Candidates(np.hstack([top_left, size]), score[indices, 0])


class YuNet(BaselineLocator):
    """YuNet, which predicts a box's center offset and the logarithm of its size."""

    ANCHORS_PER_CELL = 1

    @override
    def _preprocess(self, bgr: ImageArray) -> MatLike:
        return cv2.dnn.blobFromImage(bgr)

    @override
    def _decode(
        self, outputs: list[FloatArray], anchors: FloatArray, min_score: float
    ) -> _Candidates:
        class_score, objectness, offsets = outputs[:3]
        score = np.sqrt(class_score.clip(0, 1) * objectness.clip(0, 1))[:, 0]
        indices = np.flatnonzero(score >= min_score)
        anchors = anchors[indices]
        offsets = offsets[indices]
        center = anchors[:, :2] + offsets[:, :2] * anchors[:, 2:]
        size = np.exp(offsets[:, 2:]) * anchors[:, 2:]
        return _Candidates(np.hstack([center - size / 2, size]), score[indices])


def load_baseline_locators(
    directory: Path, threads: int, *, pad_to_square: bool
) -> dict[str, BaselineLocator]:
    """Load the three published models from `directory`, by display name."""
    return {
        "YuNet": YuNet(directory / "yunet.onnx", threads, pad_to_square=pad_to_square),
        "SCRFD-500M": Scrfd(directory / "scrfd_500m.onnx", threads, pad_to_square=pad_to_square),
        "SCRFD-2.5G": Scrfd(directory / "scrfd_2.5g.onnx", threads, pad_to_square=pad_to_square),
    }


class MobileNetV2:
    """The usual classifier of other mask detectors. It is untrained: only its latency is used."""

    def __init__(self, threads: int) -> None:
        import torch  # noqa: PLC0415
        import torchvision  # noqa: PLC0415

        graph = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                torchvision.models.mobilenet_v2(num_classes=len(Label)).eval(),
                (torch.zeros(1, 3, _MOBILENET_INPUT_SIZE, _MOBILENET_INPUT_SIZE),),
                graph,
                input_names=["x"],
                dynamic_axes={"x": {0: "n"}},
                dynamo=False,
            )
        self._session = create_session(graph.getvalue(), threads)

    def classify(self, bgr: ImageArray, xyxy: FloatArray) -> list[FloatArray]:
        """Return the (1, 3) logits of each box. Batches of one fit the cache, and are fastest."""
        return [
            self._session.run(None, {"x": cv2.dnn.blobFromImage(crop, 1 / 255)})[0]
            for crop in extract_crops(bgr, xyxy, _MOBILENET_INPUT_SIZE)
        ]
