"""WIDER FACE: the official `*_bbx_gt.txt` files, and RetinaFace's `label.txt` with landmarks.

In both, an image's path is followed by a row for each face, which starts with `x y width height`.
"""

import math
from collections.abc import Iterator
from pathlib import Path

from fedmask.common.errors import DataError
from fedmask.common.filesystem import read_text
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import LANDMARK_COUNT, AnnotationFormat, RawAnnotation
from fedmask.data.file_index import FileIndex
from fedmask.vision.images import is_image_path

ANNOTATION_DIRECTORY_NAMES = ("ground_truth", "wider_face_split")
"""The official downloads keep the annotations in these siblings of the image directories."""

WIDER_CLASS_NAME = ""
"""The class name of every face, because the format has no classes."""

type _Row = list[float]

_BOX_LENGTH = 4
_FACE_COUNT_LENGTH = 1
_OFFICIAL_LENGTH = 10  # a box, then blur, expression, illumination, invalid, occlusion and pose
_INVALID_FLAG_COLUMN = 7
_VALUES_PER_LANDMARK = 3  # x, y and a flag
_RETINAFACE_LENGTH = _BOX_LENGTH + LANDMARK_COUNT * _VALUES_PER_LANDMARK
_ROW_LENGTHS = (
    _FACE_COUNT_LENGTH,
    _BOX_LENGTH,
    _OFFICIAL_LENGTH,
    _RETINAFACE_LENGTH,
    _RETINAFACE_LENGTH + 1,  # with a confidence
)


def is_wider_file(path: Path) -> bool:
    """Return whether `path` has the name of a WIDER FACE annotation file."""
    name = path.name.lower()
    return name == "label.txt" or name.endswith("bbx_gt.txt")


def read_wider_annotations(index: FileIndex, issues: IssueCollector) -> Iterator[RawAnnotation]:
    """Read each WIDER FACE annotation file, without the faces that it flags as invalid."""
    for path in index.list_paths(".txt"):
        if is_wider_file(path):
            with issues.capture_errors():
                yield from _read_file(path, index, issues)


def _read_file(path: Path, index: FileIndex, issues: IssueCollector) -> list[RawAnnotation]:
    rows_by_reference = _read_rows(path)
    annotations = [
        _create_annotation(path, image_path, rows)
        for reference, rows in rows_by_reference.items()
        if (image_path := index.find_image(path, reference))
    ]
    # Missing images are not errors, because a sample of the dataset keeps the full file.
    if 0 < len(annotations) < len(rows_by_reference):
        issues.add_warning(
            f"{path}: {len(annotations)} of its {len(rows_by_reference)} images are present"
        )
    return annotations


def _read_rows(path: Path) -> dict[str, list[_Row]]:
    """Map each image path in the file to the rows of its valid faces."""
    rows_by_reference: dict[str, list[_Row]] = {}
    image_rows = None
    for line_number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        # Testing the last character first avoids building a Path for each numeric row.
        if line[-1:].isalpha() and is_image_path(Path(line)):
            image_rows = rows_by_reference.setdefault(line.removeprefix("#").strip(), [])
        elif line and not line.startswith("#"):
            row = _parse_row(line)
            if image_rows is None or row is None:
                raise DataError(f"{path}, line {line_number}: expected an image path or 'x y w h'")
            if _is_valid_face(row):
                image_rows.append(row)
    return rows_by_reference


def _parse_row(line: str) -> _Row | None:
    try:
        row = [float(token) for token in line.split()]
    except ValueError:
        return None
    return row if len(row) in _ROW_LENGTHS else None


def _is_valid_face(row: _Row) -> bool:
    if len(row) == _OFFICIAL_LENGTH:
        return row[_INVALID_FLAG_COLUMN] != 1
    return len(row) != _FACE_COUNT_LENGTH


def _create_annotation(path: Path, image_path: Path, rows: list[_Row]) -> RawAnnotation:
    return RawAnnotation(
        source_path=path,
        image_path=image_path,
        format=AnnotationFormat.WIDER,
        class_names=[WIDER_CLASS_NAME] * len(rows),
        xyxy=[_get_box(row) for row in rows],
        landmarks=[_get_landmarks(row) for row in rows],
    )


def _get_box(row: _Row) -> list[float]:
    left, top, width, height = row[:_BOX_LENGTH]
    return [left, top, left + width, top + height]


def _get_landmarks(row: _Row) -> list[float]:
    """Return five x, y pairs, or NaN. RetinaFace writes -1 for a face without landmarks."""
    if len(row) >= _RETINAFACE_LENGTH and row[_BOX_LENGTH] >= 0:
        x_columns = range(_BOX_LENGTH, _RETINAFACE_LENGTH, _VALUES_PER_LANDMARK)
        return [value for column in x_columns for value in row[column : column + 2]]
    return [math.nan] * (2 * LANDMARK_COUNT)
