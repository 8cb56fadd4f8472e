"""Resolving the arguments of `fedmask detect` to inputs, and naming their annotated copies."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from fedmask.common.errors import ConfigError, DataError
from fedmask.common.filesystem import read_text, write_atomic
from fedmask.common.issues import IssueCollector
from fedmask.inference.media_files import MediaKind, classify_file, list_media_files
from fedmask.vision.images import WRITABLE_SUFFIXES
from fedmask.vision.urls import CameraUrl, parse_camera_url

_MANIFEST_FILE_NAME = ".fedmask-copies"
_MAX_URL_STEM_LENGTH = 100


@dataclass(frozen=True)
class Source:
    """An image, video or stream to process.

    Attributes:
        location: A file's path, or a URL as text.
        name: The name for output, without a URL's credentials or query.
        output_path: The path of the annotated copy.
    """

    location: Path | str
    name: str
    output_path: Path


class _Input(NamedTuple):
    """A `Source` before its output path is allocated. `relative_path` is the preferred one."""

    location: Path | str
    name: str
    relative_path: Path


def resolve_sources(
    arguments: Sequence[str], output_directory: Path, issues: IssueCollector
) -> list[Source]:
    """Expand files, directories and URLs to distinct sources. Bad arguments go to `issues`.

    An output path is never an input or an existing file, except a copy from an earlier run. A
    manifest in `output_directory` lists those copies, and this function updates it.
    """
    inputs: dict[Path | str, _Input] = {}
    for argument in arguments:
        with issues.capture_errors():
            for item in _expand_argument(argument, output_directory.resolve(), issues):
                key = item.location.absolute() if isinstance(item.location, Path) else item.location
                inputs.setdefault(key, item)
    input_paths = [key for key in inputs if isinstance(key, Path)]
    allocator = _OutputPathAllocator(output_directory, input_paths)
    sources = [
        Source(item.location, item.name, allocator.allocate_path(item.relative_path))
        for item in inputs.values()
    ]
    if sources:
        allocator.write_manifest()
    return sources


class _OutputPathAllocator:
    """Allocates paths that collide with no input, no other output and none of the user's files."""

    def __init__(self, directory: Path, input_paths: Iterable[Path]) -> None:
        self._directory = directory
        self._reserved = {_normalize_path(path) for path in input_paths}
        self._manifest_path = directory / _MANIFEST_FILE_NAME
        self._manifest: set[str] = set()
        if self._manifest_path.exists():
            self._manifest.update(read_text(self._manifest_path).splitlines())

    def allocate_path(self, relative_path: Path) -> Path:
        """Reserve `relative_path`, with `-2`, `-3`... if it is taken."""
        preferred = self._directory / relative_path
        path = preferred
        number = 1
        while not self._is_available(path):
            number += 1
            path = preferred.with_stem(f"{preferred.stem}-{number}")
        self._reserved.add(_normalize_path(path))
        self._manifest.add(self._format_entry(path))
        return path

    def write_manifest(self) -> None:
        """Record the paths of this run and of earlier runs, so that later runs may replace them."""
        write_atomic(self._manifest_path, "\n".join(sorted(self._manifest)))

    def _is_available(self, path: Path) -> bool:
        if _normalize_path(path) in self._reserved:
            return False
        return not path.exists() or self._format_entry(path) in self._manifest

    def _format_entry(self, path: Path) -> str:
        return quote(bytes(path.relative_to(self._directory)))


def _normalize_path(path: Path) -> str:
    """Return a key that is equal for the same file, on a case-insensitive file system too."""
    return str(path.resolve()).casefold()


def _get_copy_path(path: Path, kind: MediaKind) -> Path:
    """Return `path` with the suffix of a format that can be written."""
    if kind is MediaKind.VIDEO:
        return path.with_suffix(".mp4")
    return path if path.suffix.lower() in WRITABLE_SUFFIXES else path.with_suffix(".jpg")


def _expand_argument(
    argument: str, resolved_output_directory: Path, issues: IssueCollector
) -> list[_Input]:
    if url := parse_camera_url(argument):
        return [_Input(url.location, url.redacted, _create_stream_file_name(url))]
    path = Path(argument)
    if path.is_dir():
        return _expand_directory(argument, resolved_output_directory, issues)
    if not path.exists():
        raise DataError(f"{argument}: no such file or directory")
    kind = classify_file(path, issues) or MediaKind.VIDEO  # It may be a pipe, or a playlist.
    return [_Input(path, argument, _get_copy_path(Path(path.name), kind))]


def _create_stream_file_name(url: CameraUrl) -> Path:
    _, _, host_and_path = url.redacted.partition("://")
    stem = re.sub(r"\W+", "_", host_and_path)[:_MAX_URL_STEM_LENGTH]
    return Path(f"{stem}.mp4")


def _expand_directory(
    argument: str, resolved_output_directory: Path, issues: IssueCollector
) -> list[_Input]:
    """List the images and videos below a directory, except those in a nested output directory."""
    root = Path(argument)
    if root.resolve() == resolved_output_directory:
        raise ConfigError(f"{argument}: is also --out", "choose another output directory")
    is_nested = resolved_output_directory.is_relative_to(root.resolve())
    files = list_media_files(root, resolved_output_directory if is_nested else None, issues)
    inputs = [
        _Input(path, str(path), _get_copy_path(path.relative_to(root), kind))
        for path, kind in files
    ]
    if not inputs:
        raise DataError(f"{argument}: contains no images or videos")
    return inputs
