"""The files that declare splits: data.yaml, Darknet's obj.data, and lists of images."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from fedmask.common.filesystem import make_absolute, read_text
from fedmask.common.issues import IssueCollector
from fedmask.data.file_index import FileIndex
from fedmask.data.formats.yolo_config import read_config
from fedmask.data.split_names import (
    IMAGE_DIRECTORY_NAMES,
    Split,
    find_split_in_name,
    parse_split_name,
)
from fedmask.vision.images import is_image_path

_MAX_QUOTED_LENGTH = 200
_VOC_PRESENCE_FLAG = re.compile(r"(?<=\S)[ \t]{1,3}(-1|0|1)$")


class SplitSource(NamedTuple):
    """One entry of a config file. `path` is a directory or a list, or None if it is missing."""

    key: str
    text: str
    split: Split
    path: Path | None

    @property
    def is_validation(self) -> bool:
        """Whether the entry is the validation split, and not the training or test split."""
        return self.key.lower().startswith("val")


def get_list_split(path: Path) -> Split | None:
    """Return the split of a text file such as `val.txt` or `ImageSets/Main/mask_val.txt`."""
    if "imagesets" in (name.lower() for name in path.parts[-3:-1]):
        return find_split_in_name(path.stem)
    return parse_split_name(path.stem)


def read_split_sources(config_path: Path, *, prefer_local: bool) -> list[SplitSource]:
    """Read the `train`, `val` and `test` entries of a config file.

    Args:
        prefer_local: Prefer a path below the file's directory, as in a copy of a dataset, to the
            path that the file states.
    """
    config = read_config(config_path)
    directory = make_absolute(config_path).parent
    prefix = config["path"] if isinstance(config.get("path"), str) else ""
    sources = []
    for key, value in config.items():
        split = parse_split_name(key) if key.isalpha() else None
        for text in value if isinstance(value, list) else [value]:
            if split and isinstance(text, str) and text not in ("", "null", "~"):
                paths = [
                    path for path in _list_candidates(directory, prefix, text) if path.exists()
                ]
                if prefer_local:
                    paths.sort(key=lambda path: not path.is_relative_to(directory))
                sources.append(SplitSource(key, text, split, next(iter(paths), None)))
    return sources


def list_source_images(
    source: Path, index: FileIndex, issues: IssueCollector, *, report_missing: bool = False
) -> set[Path]:
    """Return the images of `index` that are in the directory or the list `source`."""
    if source.is_dir():
        prefix = f"{make_absolute(source)}{os.sep}"
        return {path for path in index.image_paths if str(make_absolute(path)).startswith(prefix)}
    image_paths = set()
    missing_lines = []
    for line in _read_lines(source, issues):
        with issues.capture_errors():
            if image_path := _find_listed_image(source, line, index):
                image_paths.add(image_path)
            else:
                missing_lines.append(line)
    if missing_lines and report_missing:
        issues.add_error(
            f"{source}: {len(missing_lines)} listed images were not found, such as "
            f"{missing_lines[0][:_MAX_QUOTED_LENGTH]!r}; add them, or correct the list"
        )
    return image_paths


def list_referenced_directories(list_path: Path, issues: IssueCollector) -> set[Path]:
    """Return the directories of the images that exist at the path that a list states."""
    paths = (make_absolute(list_path.parent / line) for line in _read_lines(list_path, issues))
    return {path.parent for path in paths if is_image_path(path) and path.is_file()}


def _read_lines(path: Path, issues: IssueCollector) -> list[str]:
    with issues.capture_errors():
        lines = map(str.strip, read_text(path).splitlines())
        return [line for line in lines if line and not line.startswith("#")]
    return []


def _list_candidates(directory: Path, prefix: str, text: str) -> Iterator[Path]:
    """Yield the paths that an entry may mean, since its leading directories are often stale."""
    entry = Path(text.replace("\\", "/"))
    if prefix:
        yield make_absolute(directory / prefix.replace("\\", "/") / entry)
    if entry.parts[:1] == ("..",):  # Roboflow writes ../train/images for train/images.
        yield make_absolute(directory.joinpath(*entry.parts[1:]))
    yield make_absolute(directory / entry)
    for start in range(1, len(entry.parts)):
        suffix = Path(*entry.parts[start:])
        if str(suffix).lower() not in IMAGE_DIRECTORY_NAMES:
            yield make_absolute(directory / suffix)


def _find_listed_image(list_path: Path, line: str, index: FileIndex) -> Path | None:
    image_path = index.find_image(list_path, line) or index.find_image(
        list_path, _VOC_PRESENCE_FLAG.sub("", line)
    )
    if image_path is None:
        return None
    # An absent val/1.jpg must not match train/1.jpg.
    listed_split = parse_split_name(PureWindowsPath(line).parent.name)
    actual_split = parse_split_name(image_path.parent.name)
    return None if listed_split and actual_split and listed_split != actual_split else image_path
