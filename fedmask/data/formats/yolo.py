"""YOLO: one text file for each image, with a box, a polygon or a box with keypoints in each row."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from fedmask.common.errors import DataError
from fedmask.common.filesystem import MAX_SMALL_FILE_BYTES, make_absolute, read_text
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import LANDMARK_COUNT, AnnotationFormat, RawAnnotation
from fedmask.data.file_index import FileIndex
from fedmask.data.formats.geometry import compute_enclosing_box, parse_number
from fedmask.data.formats.yolo_config import (
    YAML_SUFFIXES,
    LabelSchema,
    is_class_list,
    read_label_schema,
)
from fedmask.data.split_names import parse_split_name

_MAX_NORMALIZED_VALUE = 2  # A box may extend past the image, but a larger value is in pixels.
_BOX_LENGTH = 4
_MIN_POLYGON_LENGTH = 6
_VISIBILITY_FLAGS = {0, 1, 2}
_MAX_KEYPOINT_OFFSET = 0.75  # from the center of the box, as a fraction of its size
_NO_LANDMARKS = [math.nan] * (2 * LANDMARK_COUNT)
_ROW_DESCRIPTION = "expected 'class x y width height', normalized to the range 0 to 1"


class _Row(NamedTuple):
    line_number: int
    class_index: int
    values: list[float]


class _LabelFile(NamedTuple):
    path: Path
    image_path: Path
    rows: list[_Row]


def read_yolo_annotations(index: FileIndex, issues: IssueCollector) -> Iterator[RawAnnotation]:
    """Read each text file that has the stem of an image. The coordinates stay normalized."""
    files_by_directory = defaultdict(list)
    for path in index.list_paths(".txt"):
        with issues.capture_errors():
            image_path = index.find_image(path, f"{path.stem}.jpg")
            if image_path is not None:
                files_by_directory[path.parent].append(
                    _LabelFile(path, image_path, _read_rows(path))
                )
            elif _requires_image(path):
                raise DataError(f"{path}: no image named {path.stem}", "add it")

    class_list_paths = defaultdict(list)
    for path in filter(
        is_class_list, index.list_paths(*YAML_SUFFIXES, ".names", ".txt", ".labels")
    ):
        class_list_paths[make_absolute(path.parent)].append(path)
    for directory, files in files_by_directory.items():
        with issues.capture_errors():
            schema = _find_schema(class_list_paths, directory, index.config_path)
            if schema.keypoint_shape is None:
                rows = [row.values for file in files for row in file.rows]
                schema = replace(schema, keypoint_shape=_infer_keypoint_shape(rows))
            for file in files:
                with issues.capture_errors():
                    yield _create_annotation(file, schema)


def _requires_image(path: Path) -> bool:
    """Return whether `path` is like `labels/a.txt` or `labels/val/a.txt`, and is not a list."""
    is_list = is_class_list(path) or parse_split_name(path.stem) is not None
    return "labels" in path.parts[-3:-1] and not is_list


def _find_schema(
    class_list_paths: dict[Path, list[Path]], directory: Path, config_path: Path | None
) -> LabelSchema:
    """Return the schema of `config_path`, or else the nearest in or above `directory`."""
    absolute_directory = make_absolute(directory)
    paths = [config_path] if config_path and is_class_list(config_path) else []
    for ancestor in (absolute_directory, *absolute_directory.parents):
        paths += class_list_paths.get(ancestor, [])
    schema = LabelSchema({})
    for path in paths:
        try:
            candidate = read_label_schema(path)
        except DataError:
            if schema.class_names:  # The file is not needed, and may be of another program.
                continue
            raise
        # The keypoints of a file with other classes are those of another dataset.
        if not schema.class_names or schema.class_names == candidate.class_names:
            keypoint_schema = schema if schema.keypoint_shape else candidate
            schema = replace(keypoint_schema, class_names=candidate.class_names)
    return schema


def _read_rows(path: Path) -> list[_Row]:
    rows = []
    for line_number, line in enumerate(read_text(path, MAX_SMALL_FILE_BYTES).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            class_index, *values = map(parse_number, line.split())
            if not class_index.is_integer():
                raise ValueError("the class index is not an integer")
        except ValueError:
            raise DataError(f"{path}, line {line_number}: {_ROW_DESCRIPTION}") from None
        rows.append(_Row(line_number, int(class_index), values))
    return rows


def _infer_keypoint_shape(rows: Sequence[list[float]]) -> tuple[int, int] | None:
    """Distinguish keypoints from polygons, in the `rows` of a directory without `kpt_shape`.

    Keypoint rows have one length. They have visibility flags, or five points near their box.
    """
    long_rows = [row for row in rows if len(row) >= _MIN_POLYGON_LENGTH]
    if not long_rows:
        return None
    ((length, row_count),) = Counter(map(len, long_rows)).most_common(1)
    if 2 * row_count <= len(long_rows):
        return None
    long_rows = [row for row in long_rows if len(row) == length]
    count, remainder = divmod(length - _BOX_LENGTH, 3)
    flags = {flag for row in long_rows for flag in row[_BOX_LENGTH + 2 :: 3]}
    # A polygon has an even length, and its coordinates are fractions.
    if not remainder and (length % 2 or (flags <= _VISIBILITY_FLAGS and any(flags))):
        return count, 3
    has_five_points = length == _BOX_LENGTH + 2 * LANDMARK_COUNT
    if has_five_points and 2 * sum(map(_is_box_with_points, long_rows)) > len(long_rows):
        return LANDMARK_COUNT, 2
    return None


def _is_box_with_points(values: list[float]) -> bool:
    """Return whether the points are near the box. As a polygon, such a row is never convex."""
    vertices = np.array(values, np.float32).reshape(-1, 2)
    return not cv2.isContourConvex(vertices) and all(
        value <= 0 or abs(value - values[axis]) <= _MAX_KEYPOINT_OFFSET * values[2 + axis]
        for axis in (0, 1)
        for value in values[_BOX_LENGTH + axis :: 2]
    )


def _create_annotation(file: _LabelFile, schema: LabelSchema) -> RawAnnotation:
    """Interpret one image's rows. Without class names, a class's name is its index."""
    class_names = []
    boxes = []
    for line_number, class_index, values in file.rows:
        source = f"{file.path}, line {line_number}"
        try:
            boxes.append(_compute_box(values, schema.keypoint_shape))
        except ValueError:
            shape = schema.keypoint_shape
            suffix = f", and keypoints of shape {list(shape)}" if shape else ""
            raise DataError(f"{source}: {_ROW_DESCRIPTION}{suffix}") from None
        if schema.class_names and class_index not in schema.class_names:
            raise DataError(f"{source}: class {class_index:g} is not in the class list")
        class_names.append(schema.class_names.get(class_index, f"{class_index:g}"))
    return RawAnnotation(
        source_path=file.path,
        image_path=file.image_path,
        format=AnnotationFormat.YOLO,
        class_names=class_names,
        xyxy=boxes,
        landmarks=[_get_landmarks(row.values, schema) for row in file.rows],
    )


def _compute_box(values: list[float], keypoint_shape: tuple[int, int] | None) -> list[float]:
    """Return the box of a row. A row may end with a confidence, which is ignored."""
    is_polygon = not keypoint_shape and len(values) >= _MIN_POLYGON_LENGTH and len(values) % 2 == 0
    if max(values if is_polygon else values[:_BOX_LENGTH]) > _MAX_NORMALIZED_VALUE:
        raise ValueError("the coordinates are not normalized")
    if is_polygon:
        return compute_enclosing_box(zip(values[::2], values[1::2], strict=True))
    keypoint_length = math.prod(keypoint_shape or [0])
    if len(values) - _BOX_LENGTH not in (0, 1, keypoint_length, keypoint_length + 1):
        raise ValueError("the row has the wrong length")
    x, y, width, height = values[:_BOX_LENGTH]
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _get_landmarks(values: list[float], schema: LabelSchema) -> list[float]:
    """Return five x, y pairs, or NaN unless the row has exactly five labeled keypoints."""
    count, dimension = schema.keypoint_shape or (0, 0)
    keypoint_values = values[_BOX_LENGTH:]
    is_complete = count == LANDMARK_COUNT and len(keypoint_values) >= count * dimension
    if not is_complete or not schema.has_landmark_order:
        return _NO_LANDMARKS
    landmarks = []
    for start in range(0, count * dimension, dimension):
        x, y, *visibility = keypoint_values[start : start + dimension]
        # Tools write an unlabeled point as (0, 0), as (-1, -1) or with a visibility of 0.
        if max(x, y) <= 0 or visibility == [0]:
            return _NO_LANDMARKS
        landmarks += [x, y]
    return landmarks
