"""Converting a `RawAnnotation` to an `AnnotatedImage`, whose boxes and labels are valid."""

from collections.abc import Mapping

import numpy as np

from fedmask.common.arrays import FloatArray
from fedmask.common.errors import DataError
from fedmask.data.annotations import (
    LANDMARK_COUNT,
    NORMALIZED_FORMATS,
    AnnotatedImage,
    AnnotationFormat,
    RawAnnotation,
)
from fedmask.vision.crops import get_full_crop_box
from fedmask.vision.images import ImageHeader, read_image_header

_MAX_LANDMARK_RATIO = 3  # of a coordinate to the image's longer side
# The EXIF orientations that flip each axis after the image is transposed.
_X_FLIPPING_ORIENTATIONS = (6, 7)
_Y_FLIPPING_ORIENTATIONS = (7, 8)


def normalize_annotation(
    annotation: RawAnnotation, labels_by_name: Mapping[str, int | None]
) -> AnnotatedImage:
    """Map the class names, and convert the boxes to ordered pixel corners inside the image.

    A face is dropped if its label is None, or if its box is empty after clipping.

    Raises:
        DataError: The image header is invalid, or the annotation does not fit the image.
    """
    header = read_image_header(annotation.image_path)
    xyxy = _convert_to_pixels(annotation, header)
    if not np.isfinite(xyxy).all():
        raise DataError(f"{annotation.source_path}: a box coordinate is not a finite number")
    ordered_corners = np.sort(xyxy.reshape(-1, 2, 2), axis=1)
    xyxy = ordered_corners.clip(0, header.size_wh).reshape(-1, 4)

    labels = [labels_by_name[name] for name in annotation.class_names]
    has_area = (xyxy[:, 2:] > xyxy[:, :2]).all(1)
    kept = [index for index, label in enumerate(labels) if label is not None and has_area[index]]
    return AnnotatedImage(
        path=annotation.image_path,
        format=annotation.format,
        size_wh=header.size_wh,
        xyxy=xyxy[kept].astype(np.float32),
        label=np.array([labels[index] for index in kept], np.int64),
        landmarks=_convert_landmarks(annotation, header)[kept].astype(np.float32),
    )


def _convert_to_pixels(annotation: RawAnnotation, header: ImageHeader) -> FloatArray:
    """Return the (n, 4) boxes in the coordinates of the upright image."""
    if annotation.format is AnnotationFormat.CROPS:
        return get_full_crop_box(header.size_wh)
    xyxy = np.array(annotation.xyxy, np.float64).reshape(-1, 4)
    if annotation.format in NORMALIZED_FORMATS:
        return np.asarray(xyxy * np.tile(header.size_wh, 2))

    declared_wh = annotation.declared_size_wh
    if declared_wh is None or 0 in declared_wh or declared_wh == header.size_wh:
        return xyxy
    if declared_wh == header.stored_wh:  # The annotation tool ignored the EXIF orientation.
        return _apply_transposed_orientation(xyxy, header)
    raise DataError(
        f"{annotation.source_path}: declares the size {declared_wh[0]:g}x{declared_wh[1]:g}, "
        f"but {annotation.image_path.name} is {header.size_wh[0]}x{header.size_wh[1]}",
        "restore the image or correct the size",
    )


def _apply_transposed_orientation(xyxy: FloatArray, header: ImageHeader) -> FloatArray:
    transposed_points = xyxy.reshape(-1, 2)[:, ::-1]
    is_axis_flipped = [
        header.orientation in _X_FLIPPING_ORIENTATIONS,
        header.orientation in _Y_FLIPPING_ORIENTATIONS,
    ]
    flipped_points = header.size_wh - transposed_points
    return np.where(is_axis_flipped, flipped_points, transposed_points).reshape(-1, 4)


def _convert_landmarks(annotation: RawAnnotation, header: ImageHeader) -> FloatArray:
    """Return (n, 5, 2) landmarks, all NaN for a face that has one far outside the image."""
    if not annotation.landmarks:
        return np.full((len(annotation.class_names), LANDMARK_COUNT, 2), np.nan)
    landmarks = np.array(annotation.landmarks).reshape(-1, LANDMARK_COUNT, 2)
    if annotation.format in NORMALIZED_FORMATS:
        landmarks = np.where(abs(landmarks) < _MAX_LANDMARK_RATIO, landmarks, np.nan)
        landmarks *= header.size_wh
    is_plausible = (abs(landmarks) < _MAX_LANDMARK_RATIO * max(header.size_wh)).all((1, 2))
    landmarks[~is_plausible] = np.nan
    return landmarks
