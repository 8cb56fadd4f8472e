"""Assigning each image to a split, by whichever convention its dataset uses."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from fedmask.common.errors import DataError
from fedmask.common.filesystem import make_absolute
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotationFormat, RawAnnotation
from fedmask.data.file_index import FileIndex
from fedmask.data.formats.yolo_config import CONFIG_SUFFIXES
from fedmask.data.scope import DatasetScope
from fedmask.data.split_files import (
    SplitSource,
    get_list_split,
    list_source_images,
    read_split_sources,
)
from fedmask.data.split_names import (
    Split,
    find_split_in_name,
    parse_split_name,
    remove_split_from_name,
)

_MULTI_IMAGE_FORMATS = (
    AnnotationFormat.COCO,
    AnnotationFormat.CSV,
    AnnotationFormat.CVAT,
    AnnotationFormat.LABEL_STUDIO,
    AnnotationFormat.WIDER,
)


def find_held_out_images(
    scope: DatasetScope, annotations: Sequence[RawAnnotation], issues: IssueCollector
) -> set[Path]:
    """Return the annotated images of validation and test splits.

    A config file takes precedence. Otherwise an image is held out if a list, its annotation, the
    name of its annotation file or its directory says so.
    """
    declared_splits = _read_declared_splits(scope, issues)
    held_out_paths = _read_held_out_lists(scope.index, issues)
    directory_splits = _assign_directory_splits(
        {path.parent for entry in annotations for path in (entry.image_path, entry.source_path)},
        scope.directory,
    )
    for annotation in annotations:
        splits = [
            annotation.split,
            directory_splits[annotation.image_path.parent],
            directory_splits[annotation.source_path.parent],
        ]
        # An export named after a project such as "test" does not override a stated split.
        if annotation.format in _MULTI_IMAGE_FORMATS and not annotation.split:
            splits.append(find_split_in_name(annotation.source_path.stem))
        if Split.HELD_OUT in splits:
            held_out_paths.add(annotation.image_path)
    for path, split in declared_splits.items():
        if split is Split.HELD_OUT:
            held_out_paths.add(path)
        else:
            held_out_paths.discard(path)
    return held_out_paths


def _read_declared_splits(scope: DatasetScope, issues: IssueCollector) -> dict[Path, Split]:
    splits: dict[Path, Split] = {}
    for config_path in scope.index.list_paths(*CONFIG_SUFFIXES):
        sources: list[SplitSource] = []
        with suppress(DataError, OSError):  # The YOLO reader reports a config file that it needs.
            sources = read_split_sources(config_path, prefer_local=not scope.is_config_named)
        paths_by_split: dict[Split, set[Path]] = defaultdict(set)
        paths_by_source = {
            source: list_source_images(source.path, scope.index, issues)
            for source in sources
            if source.path
        }
        for source, paths in paths_by_source.items():
            paths_by_split[source.split] |= paths
        training_paths = paths_by_split[Split.TRAINING]
        has_training_source = any(source.split is Split.TRAINING for source in sources)
        for source in sources:
            paths = paths_by_source.get(source, set())
            if source.split is Split.TRAINING:
                continue
            if training_paths and training_paths <= paths:
                issues.add_warning(
                    f"{config_path}: '{source.key}' has all images of 'train', which are trained on"
                )
                paths = paths - training_paths
            elif source.path is None and source.is_validation and has_training_source:
                issues.add_warning(
                    f"{config_path}: '{source.key}: {source.text}' does not exist, "
                    "so it excludes no image from training; correct the path"
                )
            splits |= dict.fromkeys(paths, Split.HELD_OUT)
        splits = dict.fromkeys(training_paths, Split.TRAINING) | splits
    return splits


def _read_held_out_lists(index: FileIndex, issues: IssueCollector) -> set[Path]:
    image_paths = set()
    image_stems = {path.stem for path in index.image_paths}
    for path in index.list_paths(".txt"):
        if path.stem not in image_stems and get_list_split(path) is Split.HELD_OUT:
            image_paths |= list_source_images(path, index, issues)
    return image_paths


def _assign_directory_splits(directories: Iterable[Path], root: Path) -> dict[Path, Split | None]:
    """Give each directory the split of its innermost split name below `root`.

    `masks_val` counts only if there is also a `masks_train`, and `dev` if there is a `train`.
    """
    absolute_root = make_absolute(root)
    names_by_directory = {}
    for directory in directories:
        path = make_absolute(directory)
        is_inside = path.is_relative_to(absolute_root)
        names_by_directory[directory] = path.relative_to(absolute_root).parts if is_inside else ()
    training_names = {
        remove_split_from_name(name)
        for names in names_by_directory.values()
        for name in names
        if find_split_in_name(name) is Split.TRAINING
    }

    def get_split(name: str) -> Split | None:
        if name.lower() == "dev" and () in training_names:
            return Split.HELD_OUT
        is_paired = remove_split_from_name(name) in training_names
        return find_split_in_name(name) if is_paired else parse_split_name(name)

    return {
        directory: next(filter(None, map(get_split, reversed(names))), None)
        for directory, names in names_by_directory.items()
    }
