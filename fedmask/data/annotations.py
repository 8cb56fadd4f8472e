"""The types that every annotation format is read into."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from fedmask.common.arrays import FloatArray, IntArray
from fedmask.data.split_names import Split

LANDMARK_COUNT = 5


class AnnotationFormat(StrEnum):
    """A dataset's format. `CROPS` is one face for each image, in a directory for each class."""

    CROPS = "crops"
    VOC = "voc"
    YOLO = "yolo"
    COCO = "coco"
    WIDER = "wider"
    CVAT = "cvat"
    LABEL_STUDIO = "label_studio"
    LABELME = "labelme"
    CSV = "csv"


NORMALIZED_FORMATS = (AnnotationFormat.YOLO, AnnotationFormat.LABEL_STUDIO)
"""The formats whose coordinates are fractions of the upright image's width and height."""


@dataclass(frozen=True)
class AnnotatedImage:
    """An image file and its n faces, in pixels after the EXIF orientation is applied.

    Attributes:
        xyxy: (n, 4) non-empty boxes inside the image.
        label: (n,) values of `Label`, or `UNLABELED`.
        landmarks: (n, 5, 2) for the eyes, the nose and the mouth corners; NaN if unknown.
    """

    path: Path
    format: AnnotationFormat
    size_wh: tuple[int, int]
    xyxy: FloatArray
    label: IntArray
    landmarks: FloatArray


@dataclass(frozen=True)
class RawAnnotation:
    """One image's faces as a file states them, before class mapping and box validation.

    Attributes:
        source_path: The annotation file, or the class directory of a crop.
        xyxy: One box for each class name: in pixels or normalized, and absent for a crop.
        declared_size_wh: The image size that the file states; a side is 0 if it is missing.
        landmarks: Five x, y pairs for each face, if the format has landmarks.
        split: The split that the file states for this image.
    """

    source_path: Path
    image_path: Path
    format: AnnotationFormat
    class_names: list[str]
    xyxy: list[list[float]]
    declared_size_wh: tuple[float, float] | None = None
    landmarks: list[list[float]] | None = None
    split: Split | None = None
