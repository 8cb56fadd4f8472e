"""The directory layout of a dataset: which files around or below a directory belong to it."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from fedmask.common.errors import DataError
from fedmask.common.filesystem import list_files, make_absolute
from fedmask.common.issues import IssueCollector
from fedmask.data.formats.wider import ANNOTATION_DIRECTORY_NAMES
from fedmask.data.formats.yolo_config import CONFIG_SUFFIXES, is_class_list
from fedmask.data.split_files import (
    get_list_split,
    read_split_sources,
)
from fedmask.data.split_names import (
    Split,
    find_split_in_name,
    is_layout_name,
    parse_split_name,
)

_MAX_ASCENT_LEVELS = 2  # as from images/val or ImageSets/Main
# The segmentation maps, previews and context images of VOC, LabelMe and CVAT, the outputs of
# Ultralytics and YOLOv5, and Synology's thumbnails.
_AUXILIARY_DIRECTORY = re.compile(
    r"(^|/)(Segmentation(Class|Object)\w*|(Annotations)?Visualization|related_images|@eaDir"
    r"|runs/(detect|pose|segment|obb|classify|(train|val)/exp\d*))(?=/|$)"
)


def get_own_split(root: Path) -> Split | None:
    """Return the split that `root` is by its name, as `val`, `valid/images` and `val.txt` are."""
    path = make_absolute(root)
    if not root.is_dir():
        return find_split_in_name(path.stem) or get_own_split(path.parent)
    if split := parse_split_name(path.name):
        return split
    # `test/masks` is a split only beside a directory such as `train`.
    _, sibling_names, _ = next(os.walk(path.parent.parent), ("", [], []))
    is_paired = Split.TRAINING in map(parse_split_name, sibling_names)
    return parse_split_name(path.parent.name) if is_paired or is_layout_name(path.name) else None


def list_all_files(directories: Collection[Path], issues: IssueCollector) -> list[Path]:
    """List the files of absolute `directories` once, even if one directory contains another."""
    return [
        path
        for directory in sorted(directories)
        if not any(parent in directories for parent in directory.parents)
        for path in remove_auxiliary_files(list_files(directory), directory, issues)
    ]


def find_dataset_directory(directory: Path, boundary: Path) -> Path:
    """Ascend from a directory such as `images/val`, but not past `boundary` from within it."""
    ancestor = (list_ancestors(directory) or [directory])[-1]
    is_past_boundary = directory.is_relative_to(boundary) and ancestor in boundary.parents
    return boundary if is_past_boundary else ancestor


def list_ancestors(directory: Path) -> list[Path]:
    """List the ancestors of an absolute `directory` that its name shows to be of one dataset."""
    if is_layout_name(directory.parent.name):
        return list(directory.parents)[:_MAX_ASCENT_LEVELS]
    return [directory.parent] if is_layout_name(directory.name) else []


def list_outer_files(root: Path) -> list[Path]:
    """List the class lists, split lists and WIDER FACE annotations above `root`."""
    directory = make_absolute(root)
    ancestors = list_ancestors(directory)
    is_split = get_own_split(root) is not None
    paths = []
    for ancestor in ancestors:
        for path in list_direct_files(ancestor):
            is_split_list = path.suffix == ".txt" and get_list_split(path) is not None
            if _is_outer_class_list(path) or (is_split_list and not is_split):
                paths.append(path)
    if parse_split_name(directory.name):
        for name in ANNOTATION_DIRECTORY_NAMES:
            paths += list_files(directory.parent / name)
    outermost = ancestors[-1] if ancestors else directory
    if outermost != outermost.parent:
        siblings = list_direct_files(outermost.parent)
        paths += [path for path in siblings if _declares_directory(path, directory)]
    return paths


def list_direct_files(directory: Path) -> list[Path]:
    """List the visible files in `directory`, or none if it is unreadable."""
    _, _, names = next(os.walk(directory), ("", [], []))
    return [directory / name for name in sorted(names) if not name.startswith(".")]


def remove_auxiliary_files(paths: Iterable[Path], root: Path, issues: IssueCollector) -> list[Path]:
    """Remove the files in directories that tools write beside a dataset."""
    kept_paths = []
    skipped_counts = Counter[str]()
    for path in paths:
        directory = "/".join(path.parts[len(root.parts) : -1])
        if match := _AUXILIARY_DIRECTORY.search(directory):
            skipped_counts[directory[: match.end()]] += 1
        else:
            kept_paths.append(path)
    for directory, count in skipped_counts.items():
        issues.add_warning(f"{root / directory}: skipped {count} files that a tool derived")
    return kept_paths


def _is_outer_class_list(path: Path) -> bool:
    """Exclude YAML files of other programs, whose syntax errors would be reported."""
    if path.suffix.lower() not in CONFIG_SUFFIXES:
        return is_class_list(path)
    return path.stem in ("data", "dataset") or _declares_directory(path, path.parent)


def _declares_directory(path: Path, directory: Path) -> bool:
    """Return whether `path` is a config file with a split in `directory`."""
    if path.suffix.lower() not in CONFIG_SUFFIXES:
        return False
    try:
        sources = read_split_sources(path, prefer_local=True)
    except (DataError, OSError):
        return False
    return any(source.path and source.path.is_relative_to(directory) for source in sources)
