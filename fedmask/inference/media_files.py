"""Deciding which files are images or videos, and reporting those of a directory that are not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import islice
from pathlib import Path

from fedmask.common.errors import DataError, format_error
from fedmask.common.filesystem import list_files
from fedmask.common.issues import IssueCollector
from fedmask.vision.images import is_image_path, open_image


def _parse_suffixes(names: str) -> set[str]:
    return {f".{name}" for name in names.split()}


_VIDEO_SUFFIXES = _parse_suffixes(
    """264 265 3g2 3gp asf avi dav flv gif h264 h265 hevc m2t m2ts m4v mjpeg mjpg mkv mov mp4 mpeg
    mpg mts mxf ogv ts vob webm wmv"""
)
# Many of these are TIFF files, in which Pillow would find only a thumbnail.
_CAMERA_RAW_SUFFIXES = _parse_suffixes("arw cr2 cr3 dng nef nrw orf pef raf rw2 srw")
# These are not probed. A playlist would repeat the segments that are beside it.
_DOCUMENT_SUFFIXES = _parse_suffixes(
    "csv ffconcat html ico json jsonl log m3u m3u8 md mpd pdf sdp srt svg txt xml xmp yaml yml"
)
_MULTI_FRAME_SUFFIXES = _parse_suffixes("avif png tif tiff webp")
_ANIMATION_FORMATS = ("AVIF", "GIF", "PNG", "WEBP")
_MIN_MJPEG_FRAME_COUNT = 3  # A photo may contain a second JPEG image, such as a gain map.
_MAX_LISTED_NAMES = 5


class MediaKind(Enum):
    """How a file is decoded."""

    IMAGE = auto()
    VIDEO = auto()


def classify_file(path: Path, issues: IssueCollector) -> MediaKind | None:
    """Return the kind of `path` by its suffix, or else by its content; None if it is neither.

    An animation is a video. A damaged file with a known suffix is reported when it is decoded.
    """
    suffix = path.suffix.lower()
    if suffix in _CAMERA_RAW_SUFFIXES:
        raise DataError(f"{path}: a camera raw file", "export it as JPEG")
    if suffix in _VIDEO_SUFFIXES:
        return MediaKind.VIDEO
    if is_image_path(path):
        kind = _probe_image(path, issues) if suffix in _MULTI_FRAME_SUFFIXES else None
        return kind or MediaKind.IMAGE
    if suffix in _DOCUMENT_SUFFIXES or not path.is_file():
        return None
    return _probe_image(path, issues) or (MediaKind.VIDEO if _count_packets(path, 1) else None)


def list_media_files(
    directory: Path, excluded_directory: Path | None, issues: IssueCollector
) -> Iterator[tuple[Path, MediaKind]]:
    """Yield the images and videos below `directory`, and report everything else to `issues`.

    Args:
        directory: The root, which is searched recursively.
        excluded_directory: A resolved path, whose files are neither yielded nor reported.
        issues: Gets a warning for each suffix of skipped files, and errors for unreadable ones.
    """

    def is_included(path: Path) -> bool:
        return not (excluded_directory and path.resolve().is_relative_to(excluded_directory))

    hidden_paths: list[Path] = []
    skipped_by_suffix: dict[str, list[Path]] = defaultdict(list)
    paths = list_files(
        directory,
        on_hidden=hidden_paths.append,
        on_error=lambda error: issues.add_error(format_error(error)),
    )
    for path in filter(is_included, paths):
        kind = None
        with issues.capture_errors():
            path.stat()  # It raises for a broken link.
            kind = classify_file(path, issues) if path.is_file() else None
            if kind is None:
                skipped_by_suffix[path.suffix.lower()].append(path)
        if kind:
            yield path, kind
    for skipped_paths in skipped_by_suffix.values():
        issues.add_warning(f"{_format_paths(skipped_paths)}: skipped, not an image or a video")
    if hidden_paths := list(filter(is_included, hidden_paths)):
        issues.add_warning(f"{_format_paths(hidden_paths)}: skipped, hidden; pass it by name")


def _format_paths(paths: Sequence[Path]) -> str:
    listed = ", ".join(map(str, paths[:_MAX_LISTED_NAMES]))
    unlisted_count = len(paths) - _MAX_LISTED_NAMES
    return f"{listed} and {unlisted_count:,} more" if unlisted_count > 0 else listed


def _probe_image(path: Path, issues: IssueCollector) -> MediaKind | None:
    try:
        with open_image(path) as image:
            image_format = image.format
            has_several_frames = getattr(image, "is_animated", False)
    except DataError:
        return None
    if has_several_frames and image_format in _ANIMATION_FORMATS:
        return MediaKind.VIDEO
    if has_several_frames and image_format == "TIFF":
        issues.add_warning(f"{path}: only its first page is analyzed; split it into files")
    count = _MIN_MJPEG_FRAME_COUNT
    is_mjpeg = image_format == "JPEG" and _count_packets(path, count) == count
    return MediaKind.VIDEO if is_mjpeg else MediaKind.IMAGE


def _count_packets(path: Path, max_count: int) -> int:
    """Count the first video packets of `path`; 0 if FFmpeg finds no video that has a size."""
    import av  # noqa: PLC0415 - loads FFmpeg

    from fedmask.vision import video_sources  # noqa: PLC0415

    with (
        suppress(video_sources.VideoError, av.FFmpegError),
        video_sources.open_container(path, str(path), video_sources.SourceOptions()) as container,
    ):
        stream = video_sources.select_video_stream(container)
        if stream and stream.cctx and stream.codec_context.width:
            return sum(packet.size > 0 for packet in islice(container.demux(stream), max_count))
    return 0
