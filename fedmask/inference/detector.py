"""`MaskDetector`, the public inference API: by default, DRFL followed by SRNet20."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fedmask.common.arrays import BoolArray, FloatArray, ImageArray
from fedmask.common.errors import ConfigError, DataError, ModelError
from fedmask.inference.localization import locate_faces
from fedmask.inference.runtime import (
    InferenceNetwork,
    InMemoryModel,
    load_inference_networks,
    select_verifier,
)
from fedmask.inference.verification import compute_uncertain_mask, rescore_faces
from fedmask.inference.windows import Window, locate_in_windows
from fedmask.models.family import ModelFamily
from fedmask.vision.crops import extract_crops
from fedmask.vision.detections import Detections
from fedmask.vision.labels import Label

DEFAULT_MIN_SCORE = 0.45
"""The threshold with the best F0.5 on training images. A false positive is a false violation."""

_MIN_SIDE = 32
_MAX_THREADS = 256
_MAX_COORDINATE = 1e6
_CLASSIFIER_BATCH_SIZE = 64
_CHANNEL_SHAPES = ((), (1,), (3,), (4,))  # grayscale in two forms, BGR and BGRA

_ModelSource = str | PathLike[str] | InMemoryModel


class _ClassifierOutputs(NamedTuple):
    class_probabilities: FloatArray  # (n, 3)
    face_probabilities: FloatArray  # (n,), and 1 if the classifier does not verify faces


class MaskDetector:
    """Locates and classifies the faces in BGR images. It is safe to call from several threads.

    Args:
        side: The long side of the locator's input. By default it is the image's own, limited to
            640 to 1920. A small second pass finds very large faces.
        min_score: Boxes with a lower score are dropped.
        threads: CPU threads; by default one per core, up to four.
        model: The file of a locator, of a classifier, or one of each, to replace the shipped
            ones. Or the file of a one-network detector, which does not support `classify`.
        device: `cpu`, `cuda`, `cuda:N` or `auto`. All except `cpu` import torch.
        verify: Whether a classifier that was trained with `non_faces` lowers the scores of
            uncertain boxes that show no face.
    """

    def __init__(
        self,
        *,
        side: int | None = None,
        min_score: float = DEFAULT_MIN_SCORE,
        threads: int | None = None,
        model: _ModelSource | Sequence[_ModelSource] = (),
        device: str = "cpu",
        verify: bool = True,
    ) -> None:
        if not 0 <= min_score <= 1:
            raise ConfigError(f"min_score={min_score}: out of range", "choose a number from 0 to 1")
        _check_integer_range("threads", threads, 1, _MAX_THREADS)
        models = [model] if isinstance(model, str | PathLike | InMemoryModel) else model
        sources = [item if isinstance(item, InMemoryModel) else Path(item) for item in models]
        networks = load_inference_networks(sources, threads, device)
        self._detection_model = networks.get(ModelFamily.DETECTOR) or networks[ModelFamily.LOCATOR]
        self._classifier = networks.get(ModelFamily.CLASSIFIER)
        self._verifier: InferenceNetwork | None = None
        # Without `sources`, the fallback would only load the shipped classifier a second time.
        if verify and self._classifier and (sources or self._classifier.metadata.verifies_faces):
            self._verifier = select_verifier(self._classifier, threads)
        _check_integer_range("side", side, _MIN_SIDE, self._detection_model.metadata.max_side)
        self.side = side
        self.min_score = min_score

    @property
    def is_cascade(self) -> bool:
        """Whether it runs a locator and a classifier, rather than a one-network detector."""
        return self._classifier is not None

    def __call__(self, bgr: ImageArray) -> Detections:
        """Locate and classify every face. The result is sorted by falling score."""
        bgr = _convert_to_bgr(bgr)
        faces = locate_faces(self._detection_model, bgr, self.side, self.min_score)
        if self._classifier is None:
            return faces
        outputs = _run_classifier(self._classifier, bgr, faces.xyxy)
        faces = replace(faces, probabilities=outputs.class_probabilities)
        if self._verifier is not self._classifier:
            return self.verify_faces(bgr, faces)
        is_uncertain = compute_uncertain_mask(faces)
        face_probabilities = outputs.face_probabilities[is_uncertain]
        return rescore_faces(faces, is_uncertain, face_probabilities, self.min_score)

    def locate(self, bgr: ImageArray) -> Detections:
        """Locate and verify faces, without classifying them."""
        bgr = _convert_to_bgr(bgr)
        faces = locate_faces(self._detection_model, bgr, self.side, self.min_score)
        return self.verify_faces(bgr, faces)

    def locate_in_windows(self, bgr: ImageArray, windows: Sequence[Window]) -> Detections:
        """Locate only the faces that lie wholly inside `windows`, unverified and unclassified."""
        if self._classifier is None:
            raise ModelError("a one-network detector searches only whole images")
        bgr = _convert_to_bgr(bgr)
        return locate_in_windows(self._detection_model, bgr, windows, self.min_score)

    def verify_faces(
        self, bgr: ImageArray, faces: Detections, *, is_exempt: BoolArray | None = None
    ) -> Detections:
        """Lower the scores of uncertain `faces` that show no face, and apply `min_score` to them.

        `is_exempt` is (n,), and marks boxes that are known to be faces.
        """
        is_uncertain = compute_uncertain_mask(faces)
        if is_exempt is not None:
            is_uncertain &= ~is_exempt
        if self._verifier is None or not is_uncertain.any():
            return faces
        outputs = _run_classifier(self._verifier, _convert_to_bgr(bgr), faces.xyxy[is_uncertain])
        return rescore_faces(faces, is_uncertain, outputs.face_probabilities, self.min_score)

    def compute_face_probabilities(self, bgr: ImageArray, xyxy: ArrayLike) -> FloatArray:
        """Return the (n,) probabilities that the (n, 4) boxes `xyxy` show a face."""
        if self._verifier is None:
            raise ModelError(
                "no face verification is loaded",
                "pass verify=True, and a classifier that was trained with non_faces=N as model",
            )
        bgr = _convert_to_bgr(bgr)
        return _run_classifier(self._verifier, bgr, _parse_boxes(xyxy, bgr)).face_probabilities

    def classify(self, bgr: ImageArray, xyxy: ArrayLike) -> Detections:
        """Classify the (n, 4) boxes `xyxy`, in their order. The result's scores are 1."""
        if self._classifier is None:
            raise ModelError("a one-network detector classifies only the boxes that it locates")
        bgr = _convert_to_bgr(bgr)
        boxes = _parse_boxes(xyxy, bgr)
        probabilities = _run_classifier(self._classifier, bgr, boxes).class_probabilities
        return Detections.from_boxes(boxes, probabilities=probabilities)


def _check_integer_range(name: str, value: int | None, minimum: int, maximum: int) -> None:
    if value is not None and value not in range(minimum, maximum + 1):
        raise ConfigError(
            f"{name}={value}: out of range", f"choose an integer from {minimum} to {maximum}"
        )


def _run_classifier(
    classifier: InferenceNetwork, bgr: ImageArray, xyxy: FloatArray
) -> _ClassifierOutputs:
    """Run `classifier` on the crops of the (n, 4) boxes `xyxy`."""
    class_probabilities = np.empty((len(xyxy), len(Label)), np.float32)
    face_probabilities = np.ones(len(xyxy), np.float32)
    for start in range(0, len(xyxy), _CLASSIFIER_BATCH_SIZE):
        batch = slice(start, start + _CLASSIFIER_BATCH_SIZE)
        outputs = classifier(extract_crops(bgr, xyxy[batch], classifier.metadata.size))
        class_probabilities[batch] = outputs[0]
        if classifier.metadata.verifies_faces:
            face_probabilities[batch] = outputs[1]
    return _ClassifierOutputs(class_probabilities, face_probabilities)


def _convert_to_bgr(image: object) -> ImageArray:
    """Validate a grayscale, BGR or BGRA image, and return it as contiguous BGR."""
    if not isinstance(image, np.ndarray):
        raise DataError(f"expected an image as a NumPy array, not {type(image).__name__}")
    has_image_shape = image.ndim >= 2 and image.shape[2:] in _CHANNEL_SHAPES and image.size > 0
    if image.dtype != np.uint8 or not has_image_shape:
        raise DataError(
            f"expected a (height, width, 3) uint8 image, not {image.shape} {image.dtype}"
        )
    channels = np.atleast_3d(image)
    if channels.shape[2] == 1:
        channels = channels.repeat(3, axis=2)
    return np.ascontiguousarray(channels[..., :3])


def _parse_boxes(xyxy: ArrayLike, bgr: ImageArray) -> FloatArray:
    """Validate a caller's boxes, and return them as (n, 4) with the top left corner first."""
    boxes = np.array(xyxy, np.float32, ndmin=2)
    if boxes.size and (boxes.shape[1:] != (4,) or not (abs(boxes) < _MAX_COORDINATE).all()):
        raise DataError("xyxy must have rows of four pixel coordinates: x1, y1, x2, y2")
    corners = np.sort(boxes.reshape(-1, 2, 2), axis=1)
    height, width = bgr.shape[:2]
    visible = corners.clip(0, (width, height))
    empty_indices = np.flatnonzero((visible[:, 0] == visible[:, 1]).any(1))
    if len(empty_indices):
        index = empty_indices[0]
        raise DataError(f"box {index}, {boxes[index]}, covers no part of the image")
    return corners.reshape(-1, 4)
