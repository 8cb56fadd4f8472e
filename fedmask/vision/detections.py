"""The one type for boxes with scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypedDict

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, IntArray
from fedmask.common.errors import ConfigError
from fedmask.vision.labels import UNLABELED, Label

if TYPE_CHECKING:
    import supervision


class DetectionRecord(TypedDict):
    """One face in `detections.jsonl`."""

    xyxy: list[float]
    score: float
    label: int
    probabilities: list[float]


@dataclass(frozen=True)
class Detections:
    """The n faces of one image, in its pixel coordinates.

    Attributes:
        xyxy: (n, 4) boxes.
        score: (n,) confidences that each box is a face.
        probabilities: (n, 3) for no_mask, mask and incorrect; (n, 0) before classification.
        landmarks: (n, 5, 2) for the eyes, the nose and the mouth corners; NaN if unknown.
    """

    xyxy: FloatArray
    score: FloatArray
    probabilities: FloatArray
    landmarks: FloatArray

    @classmethod
    def from_boxes(
        cls,
        xyxy: FloatArray,
        *,
        score: FloatArray | None = None,
        probabilities: FloatArray | None = None,
        landmarks: FloatArray | None = None,
    ) -> Self:
        """Create detections that by default have score 1, no probabilities and NaN landmarks."""
        count = len(xyxy)
        if score is None:
            score = np.ones(count, np.float32)
        if probabilities is None:
            probabilities = np.empty((count, 0), np.float32)
        if landmarks is None:
            landmarks = np.full((count, 5, 2), np.nan, np.float32)
        return cls(xyxy, score, probabilities, landmarks)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join one or more `Detections` of the same image."""
        return cls(
            np.concatenate([part.xyxy for part in parts]),
            np.concatenate([part.score for part in parts]),
            np.concatenate([part.probabilities for part in parts]),
            np.concatenate([part.landmarks for part in parts]),
        )

    @property
    def label(self) -> IntArray:
        """(n,) most probable classes: 0 no_mask, 1 mask, 2 incorrect; -1 before classification."""
        if not self.probabilities.shape[1]:
            return np.full(len(self), UNLABELED)
        return np.asarray(self.probabilities.argmax(1))

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, index: IntArray | BoolArray | slice) -> Self:
        return type(self)(
            self.xyxy[index], self.score[index], self.probabilities[index], self.landmarks[index]
        )

    def to_records(self) -> list[DetectionRecord]:
        """Convert each face to a JSON object, with rounded values."""
        rows = zip(
            self.xyxy.astype(float).round(1).tolist(),
            self.score.astype(float).round(4).tolist(),
            self.label.tolist(),
            self.probabilities.astype(float).round(5).tolist(),
            strict=True,
        )
        return [
            DetectionRecord(xyxy=xyxy, score=score, label=label, probabilities=probabilities)
            for xyxy, score, label, probabilities in rows
        ]

    def to_supervision(self) -> "supervision.Detections":
        """Copy the faces to the type of the optional `supervision` package.

        `confidence` is `score`, and `class_id` is `label`, or 0 with the class name `face` before
        classification. `data` has `class_name`, `probabilities` and `landmarks`.
        """
        try:
            import supervision  # noqa: PLC0415 - optional
        except ImportError:
            raise ConfigError("supervision is not installed", "pip install supervision") from None
        names = ["face" if label == UNLABELED else Label(label).name for label in self.label]
        return supervision.Detections(
            xyxy=self.xyxy.astype(np.float32),
            confidence=self.score.astype(np.float32),
            class_id=self.label.clip(0),
            data={
                "class_name": np.array(names, str),
                "probabilities": self.probabilities.copy(),
                "landmarks": self.landmarks.copy(),
            },
        )
