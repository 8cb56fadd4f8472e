"""An index of a dataset's files, for finding the image that an annotation file refers to."""

import operator
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from fedmask.common.errors import DataError
from fedmask.data.split_names import IMAGE_DIRECTORY_NAMES, find_split_in_name, parse_split_name
from fedmask.vision.images import is_image_path


class AmbiguousImageError(DataError):
    """Two images match an annotation's reference equally well."""


class FileIndex:
    """Looks up a dataset's files by suffix, and its images by name.

    Attributes:
        image_paths: All images, in the order of `paths`.
        config_path: The config file that the user named, which applies to all directories.
    """

    def __init__(self, paths: Sequence[Path], config_path: Path | None = None) -> None:
        self.config_path = config_path
        self.image_paths = [path for path in paths if is_image_path(path)]
        self._paths_by_suffix = defaultdict(list)
        for path in paths:
            self._paths_by_suffix[path.suffix.lower()].append(path)
        self._images_by_stem = defaultdict(list)
        self._images_by_directory_and_stem = defaultdict(list)
        for path in self.image_paths:
            stem = _normalize_name(path.stem)
            self._images_by_stem[stem].append(path)
            self._images_by_directory_and_stem[path.parent, stem].append(path)

    def list_paths(self, *suffixes: str) -> list[Path]:
        """List the files with any of the lowercase `suffixes`, grouped by suffix."""
        return [path for suffix in suffixes for path in self._paths_by_suffix[suffix]]

    def find_image(self, annotation_path: Path, reference: str) -> Path | None:
        """Find the image that `annotation_path` refers to as `reference`, with any image suffix.

        `reference` is a file name, or a path with either kind of separator.

        Raises:
            AmbiguousImageError: Several images have that stem, and none matches best.
        """
        reference_path = PureWindowsPath(reference.strip())
        candidates = self._list_candidates(annotation_path, reference_path)
        if len(candidates) <= 1:
            return next(iter(candidates), None)
        ranks = {path: _rank_image(path, annotation_path, reference_path) for path in candidates}
        best, second_best = sorted(ranks, key=ranks.__getitem__, reverse=True)[:2]
        if ranks[best] == ranks[second_best]:
            raise AmbiguousImageError(
                f"{annotation_path}: matches both {best} and {second_best}", "rename one of them"
            )
        return best

    def require_image(self, annotation_path: Path, reference: str) -> Path:
        """Like `find_image`, but raise `DataError` if there is no such image."""
        if image_path := self.find_image(annotation_path, reference):
            return image_path
        raise DataError(f"{annotation_path}: no image named {reference}", "add it")

    def require_own_image(self, annotation_path: Path, reference: str) -> Path:
        """Find the image of a file that annotates only one, or raise `DataError`.

        The file's own stem is tried first, because `reference` is stale after a rename.
        """
        stem = annotation_path.stem
        reference_path = PureWindowsPath(reference)
        is_current = reference_path.stem == stem and reference_path.parts[0] == ".."
        own_name = reference if is_current else stem + (reference_path.suffix or ".jpg")
        for name in (own_name, stem, reference):
            if image_path := self.find_image(annotation_path, name):
                return image_path
        raise DataError(f"{annotation_path}: no image named {stem}", "add it or remove this file")

    def _list_candidates(self, annotation_path: Path, reference: PureWindowsPath) -> list[Path]:
        has_image_suffix = is_image_path(Path(reference.name))
        stem = _normalize_name(reference.stem if has_image_suffix else reference.name)
        if len(reference.parts) == 1:
            siblings = self._images_by_directory_and_stem.get((annotation_path.parent, stem))
            if siblings:
                return siblings
        return self._images_by_stem.get(stem, [])


class _ImageRank(NamedTuple):
    """The criteria for choosing among images with the same stem, by decreasing priority."""

    reference_depth: int  # trailing directories in common with the reference
    ancestor_depth: int  # leading directories in common with the annotation file
    parallel_depth: int  # trailing directories in common with it, as labels/val and images/val
    is_directory_in_annotation_name: bool  # as instances_val.json and val/
    is_split_in_annotation_name: bool  # as val.txt and valid2017/
    is_in_images_directory: bool  # as images/a.png, and not previews/a.jpg
    has_exact_name: bool


def _rank_image(image_path: Path, annotation_path: Path, reference: PureWindowsPath) -> _ImageRank:
    directories = image_path.parent.parts
    name_tokens = _normalize_name(annotation_path.stem).replace("-", "_").split("_")
    split = find_split_in_name(annotation_path.stem)
    return _ImageRank(
        reference_depth=_count_trailing_matches(reference.parent.parts, directories),
        ancestor_depth=_count_leading_matches(
            annotation_path.absolute().parts, image_path.absolute().parts
        ),
        parallel_depth=_count_trailing_matches(annotation_path.parent.parts, directories),
        is_directory_in_annotation_name=_normalize_name(image_path.parent.name) in name_tokens,
        is_split_in_annotation_name=split is not None
        and split in map(parse_split_name, directories[-2:]),
        has_exact_name=image_path.name == reference.name,
        is_in_images_directory=any(
            name.lower() in IMAGE_DIRECTORY_NAMES for name in directories[-2:]
        ),
    )


def _normalize_name(name: str) -> str:
    """Compose accents, which macOS stores decomposed, and fold case, which Windows ignores."""
    return unicodedata.normalize("NFC", name).casefold()


def _count_leading_matches(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return len(list(takewhile(bool, map(operator.eq, first, second))))


def _count_trailing_matches(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return _count_leading_matches(first[::-1], second[::-1])
