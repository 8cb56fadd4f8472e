"""Finding the files of a `DATA` path: a dataset, a split, a config, a list or a label file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedmask.common.errors import DataError
from fedmask.common.filesystem import list_files, make_absolute
from fedmask.common.issues import IssueCollector, UnusableDataError
from fedmask.data.annotations import RawAnnotation
from fedmask.data.file_index import FileIndex
from fedmask.data.formats.wider import ANNOTATION_DIRECTORY_NAMES, is_wider_file
from fedmask.data.formats.yolo_config import CONFIG_SUFFIXES, is_class_list
from fedmask.data.layout import (
    find_dataset_directory,
    list_all_files,
    list_ancestors,
    list_direct_files,
    list_outer_files,
    remove_auxiliary_files,
)
from fedmask.data.split_files import (
    SplitSource,
    list_referenced_directories,
    list_source_images,
    read_split_sources,
)
from fedmask.data.split_names import (
    LABEL_DIRECTORY_NAMES,
    Split,
    find_split_in_name,
    is_layout_name,
    parse_split_name,
)
from fedmask.vision.images import is_image_path

DOCUMENT_SUFFIXES = (".json", ".xml", ".csv")


@dataclass(frozen=True)
class DatasetScope:
    """The files to read for one `DATA` path.

    Attributes:
        directory: A directory that contains all images of `index`.
        index: The files, which may include other splits, to resolve references to images.
        selected_paths: The images, or their annotation files, that `DATA` names; None for all.
        is_config_named: Whether `DATA` is a config file, whose paths are then taken as stated.
    """

    directory: Path
    index: FileIndex
    selected_paths: set[Path] | None = None
    is_config_named: bool = False

    def is_selected(self, annotation: RawAnnotation) -> bool:
        """Return whether `DATA` names the image or the file of `annotation`."""
        paths = self.selected_paths
        return paths is None or annotation.image_path in paths or annotation.source_path in paths

    def list_selected_images(self) -> list[Path]:
        """List the images that `DATA` names, whether or not they are annotated."""
        paths = self.selected_paths
        return [path for path in self.index.image_paths if paths is None or path in paths]


def resolve_scope(root: Path, issues: IssueCollector, *, for_evaluation: bool) -> DatasetScope:
    """Find the files of `root`. For a directory, see also `resolve_enclosing_scope`.

    Args:
        for_evaluation: Select only the validation split of a config file, as Ultralytics does.
    """
    if not root.exists():
        raise UnusableDataError(f"{root}: no such directory or file")
    if root.is_dir():
        paths = remove_auxiliary_files(list_files(root), root, issues)
        return DatasetScope(root, FileIndex(paths + list_outer_files(root)))
    suffix = root.suffix.lower()
    if suffix in CONFIG_SUFFIXES:
        return _resolve_config(make_absolute(root), issues, for_evaluation=for_evaluation)
    if suffix in DOCUMENT_SUFFIXES or suffix == ".txt":
        return _resolve_file(make_absolute(root), issues)
    raise UnusableDataError(
        f"{root}: not a directory, a data.yaml, a list of images or a label file",
        "name the dataset's directory, and extract an archive first",
    )


def resolve_enclosing_scope(root: Path) -> DatasetScope | None:
    """Add the files around a directory such as `images/val`, whose labels are outside it.

    Returns None if `root` is not named like a part of a dataset.
    """
    root = make_absolute(root)
    ancestors = list_ancestors(root)
    if not ancestors:
        return None
    directory = ancestors[-1]
    paths = list_direct_files(directory)
    for child in sorted(directory.iterdir()):
        if is_layout_name(child.name) or root.is_relative_to(child):
            paths += list_files(child)
    split_name = _get_split_name(root, directory)
    paths = [
        path
        for path in remove_auxiliary_files(paths, directory, IssueCollector())
        if is_image_path(path) or not _is_in_other_split(path, directory, split_name)
    ]
    selected_paths = {path for path in paths if path.is_relative_to(root)}
    return DatasetScope(directory, FileIndex(paths + list_outer_files(directory)), selected_paths)


def get_top_level_directory(root: Path, image_path: Path) -> str:
    """Return the directory directly below `root` that contains `image_path`, or else "."."""
    directory = make_absolute(root if root.is_dir() else root.parent)
    path = make_absolute(image_path)
    return path.relative_to(directory).parts[0] if directory in path.parent.parents else "."


def list_dataset_files(root: Path) -> list[Path]:
    """List the files of the directory that `root` is or is in, with WIDER FACE's ground truth."""
    directory = root if root.is_dir() else root.parent
    return list_files(directory) + list_outer_files(directory)


def _resolve_config(
    config_path: Path, issues: IssueCollector, *, for_evaluation: bool
) -> DatasetScope:
    try:
        sources = read_split_sources(config_path, prefer_local=False)
    except DataError as error:
        raise UnusableDataError(error.cause, error.remedy) from None
    source_paths = _select_source_paths(config_path, sources, for_evaluation=for_evaluation)
    directories = {
        directory
        for path in source_paths
        for directory in _list_source_directories(path, config_path.parent, issues)
    } or {config_path.parent}
    paths = [
        path
        for path in list_all_files(directories, issues)
        if path.suffix.lower() not in CONFIG_SUFFIXES
    ]
    class_lists = [
        path
        for path in list_direct_files(config_path.parent)
        if is_class_list(path) and path.suffix.lower() not in CONFIG_SUFFIXES
    ]
    index = FileIndex([config_path, *dict.fromkeys(paths + class_lists)], config_path)
    selected_paths = {
        image_path
        for path in source_paths
        for image_path in list_source_images(path, index, issues, report_missing=True)
    }
    return DatasetScope(
        directory=Path(os.path.commonpath(directories)),
        index=index,
        selected_paths=selected_paths if source_paths else None,
        is_config_named=True,
    )


def _select_source_paths(
    config_path: Path, sources: Sequence[SplitSource], *, for_evaluation: bool
) -> list[Path]:
    """Return the paths of the required splits. Only a test split may be absent, as is common."""
    validation_sources = [source for source in sources if source.is_validation]
    selected_sources = validation_sources if for_evaluation and validation_sources else sources
    for source in selected_sources:
        is_required = source.is_validation if for_evaluation else source.split is Split.TRAINING
        if is_required and source.path is None:
            raise UnusableDataError(
                f"{config_path}: '{source.key}: {source.text}' does not exist",
                "correct the path, or name the dataset's directory",
            )
    return [source.path for source in selected_sources if source.path]


def _list_source_directories(
    source_path: Path, config_directory: Path, issues: IssueCollector
) -> set[Path]:
    """Return the directories that contain the images and labels of a directory or a list."""
    directories = {source_path}
    if not source_path.is_dir():
        directories = {source_path.parent, *list_referenced_directories(source_path, issues)}
    return {find_dataset_directory(directory, config_directory) for directory in directories}


def _resolve_file(path: Path, issues: IssueCollector) -> DatasetScope:
    """Resolve a list of images, or an annotation file."""
    is_in_label_directory = any(
        name.lower() in (*LABEL_DIRECTORY_NAMES, *ANNOTATION_DIRECTORY_NAMES)
        for name in path.parts[-3:-1]
    )
    directory = path.parent
    if is_in_label_directory:
        directory = (list_ancestors(directory) or [directory.parent])[-1]
    if path.suffix.lower() != ".txt" or is_wider_file(path):
        image_paths = filter(is_image_path, list_all_files({directory}, issues))
        return DatasetScope(directory, FileIndex([path, *image_paths]), {path})
    directories = {directory, *_list_source_directories(path, directory, issues)}
    index = FileIndex(list_all_files(directories, issues) + list_outer_files(directory))
    selected_paths = list_source_images(path, index, issues, report_missing=True)
    return DatasetScope(Path(os.path.commonpath(directories)), index, selected_paths)


def _get_split_name(path: Path, directory: Path) -> str | None:
    names = reversed(path.relative_to(directory).parts)
    return next((name for name in names if parse_split_name(name)), None)


def _is_in_other_split(path: Path, directory: Path, split_name: str | None) -> bool:
    """Return whether a file's directory or name assigns it to a split other than `split_name`."""
    if split_name is None:
        return False
    if other_name := _get_split_name(path.parent, directory):
        return parse_split_name(other_name) != parse_split_name(split_name)
    is_document = path.suffix.lower() in (".json", ".csv")
    return is_document and find_split_in_name(path.stem) not in (None, parse_split_name(split_name))
