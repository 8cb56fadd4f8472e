"""Roboflow's CSV exports, with one row for each box: TensorFlow's, and RetinaNet's."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from fedmask.common.errors import DataError
from fedmask.common.filesystem import read_text
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotationFormat, RawAnnotation
from fedmask.data.file_index import FileIndex
from fedmask.data.formats.geometry import parse_number
from fedmask.data.formats.parsing import convert_parse_errors, summarize_errors
from fedmask.data.split_names import find_split_in_name
from fedmask.vision.images import is_image_path

type _Row = dict[str, str]

_CORNER_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
_RETINANET_COLUMNS = ("filename", *_CORNER_COLUMNS, "class")  # That format has no header.
_COLUMN_ALIASES = {
    **dict.fromkeys(("image", "imagename", "imagepath", "file", "path"), "filename"),
    **dict.fromkeys(("label", "classname", "category"), "class"),
}
_CLASSIFICATION_FILE_NAME = "_classes.csv"
_MAX_HEADER_BYTES = 4096
_NUMBER_OR_EMPTY = re.compile(r"[\s\d.,eE+-]*")


class _Layout(NamedTuple):
    delimiter: str
    columns: Sequence[str]
    header_line_count: int


def read_csv_annotations(index: FileIndex, issues: IssueCollector) -> Iterator[RawAnnotation]:
    """Read each CSV file that has boxes. Other CSV files are ignored."""
    for path in index.list_paths(".csv"):
        with issues.capture_errors(), summarize_errors(path, issues) as file_issues:
            if path.name == _CLASSIFICATION_FILE_NAME:
                raise DataError(
                    f"{path}: has classes for whole images, and no boxes",
                    "export as TensorFlow Object Detection, or cropped faces as Folder Structure",
                )
            for reference, rows in _read_rows(path).items():
                with (
                    file_issues.capture_errors(),
                    convert_parse_errors(f"{path}, {reference}", "CSV"),
                ):
                    yield _create_annotation(path, index.require_image(path, reference), rows)


def _read_rows(path: Path) -> dict[str, list[_Row]]:
    """Map each file name to its rows."""
    layout = _detect_layout(path)
    if layout is None:
        return {}
    reader = csv.reader(io.StringIO(read_text(path), newline=""), delimiter=layout.delimiter)
    rows_by_reference = defaultdict(list)
    try:
        for cells in reader:
            if reader.line_num > layout.header_line_count and "".join(cells).strip():
                row = dict(zip(layout.columns, map(str.strip, cells), strict=True))
                rows_by_reference[row["filename"]].append(row)
    except csv.Error as error:
        raise DataError(f"{path}, line {reader.line_num}: not valid CSV ({error})") from None
    except ValueError:
        raise DataError(
            f"{path}, line {reader.line_num}: expected {len(layout.columns)} columns",
            "export it again",
        ) from None
    return rows_by_reference


def _detect_layout(path: Path) -> _Layout | None:
    """Find the header or a RetinaNet row near the start of `path`, after any title rows."""
    with path.open("rb") as file:
        lines = file.read(_MAX_HEADER_BYTES).splitlines()
    for line_number, content in enumerate(lines, 1):
        line = content.decode("utf-8-sig", "replace")
        delimiter = max(",;\t", key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter))
        columns = _normalize_columns(cells)
        if set(_CORNER_COLUMNS) <= set(columns):
            if missing_columns := set(_RETINANET_COLUMNS) - set(columns):
                raise DataError(
                    f"{path}: the header has no column '{min(missing_columns)}'", "add it"
                )
            return _Layout(delimiter, columns, header_line_count=line_number)
        if _is_retinanet_row(cells):
            return _Layout(delimiter, _RETINANET_COLUMNS, header_line_count=0)
        if sum(map(bool, cells)) >= len(_RETINANET_COLUMNS):  # the header of another table
            break
    return None


def _normalize_columns(cells: list[str]) -> list[str]:
    """Remove case and separators, and replace an alias unless its column is also present."""
    columns = [re.sub(r"[\s_-]", "", cell).lower() for cell in cells]
    for column_index, name in enumerate(columns):
        if name in _COLUMN_ALIASES and _COLUMN_ALIASES[name] not in columns:
            columns[column_index] = _COLUMN_ALIASES[name]
    return columns


def _is_retinanet_row(cells: list[str]) -> bool:
    if len(cells) != len(_RETINANET_COLUMNS) or not is_image_path(Path(cells[0])):
        return False
    is_class_name = any(map(str.isalpha, cells[-1])) or not any(cells[1:])
    return is_class_name and all(map(_NUMBER_OR_EMPTY.fullmatch, cells[1:-1]))


def _create_annotation(path: Path, image_path: Path, rows: list[_Row]) -> RawAnnotation:
    """Join the rows of one image. A row without coordinates stands for no faces."""
    faces = [row for row in rows if any(row[column] for column in _CORNER_COLUMNS)]
    boxes = [[parse_number(face[column]) for column in _CORNER_COLUMNS] for face in faces]
    if any(right < left or bottom < top for left, top, right, bottom in boxes):
        raise ValueError("expected xmin <= xmax and ymin <= ymax")
    if boxes and all(0 <= value <= 1 for value in chain(*boxes)):
        raise ValueError("expected coordinates in pixels, but all are in the range 0 to 1")
    width, height = (parse_number(rows[0].get(column) or "0") for column in ("width", "height"))
    return RawAnnotation(
        source_path=path,
        image_path=image_path,
        format=AnnotationFormat.CSV,
        class_names=[face["class"] for face in faces],
        xyxy=boxes,
        declared_size_wh=(width, height),
        split=find_split_in_name(rows[0].get("split", "")),
    )
