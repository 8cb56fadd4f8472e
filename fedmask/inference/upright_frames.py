"""Applying the setting `rotate` to the frames of a video."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fedmask.common.arrays import ImageArray
from fedmask.common.progress import open_progress_bar
from fedmask.inference.detector import MaskDetector
from fedmask.inference.orientation import RotationSearch
from fedmask.inference.sources import Source
from fedmask.vision.rotation import RotateSetting, rotate_image
from fedmask.vision.video import VideoReader
from fedmask.vision.video_sources import VideoError


class UprightFrame(NamedTuple):
    """A frame after the clockwise `rotation`, and its presentation time in seconds."""

    bgr: ImageArray
    timestamp: float
    rotation: int


def read_upright_frames(
    reader: VideoReader, source: Source, detector: MaskDetector, rotate: RotateSetting
) -> Iterator[UprightFrame]:
    """Yield the rotated frames of `reader`, which has opened `source`.

    A file can be read twice, so a detected rotation applies from its first frame. A stream is
    rotated from the frame at which the evidence is clear.
    """
    search = RotationSearch(detector)
    if rotate != "auto":
        search.rotation = rotate
    elif isinstance(source.location, Path) and source.location.is_file():
        search.rotation = _find_file_rotation(source.location, detector)
    for bgr, timestamp in reader:
        if search.is_probe_due(timestamp):
            search.probe_frame(bgr, timestamp)
        rotation = search.rotation or 0
        yield UprightFrame(rotate_image(bgr, rotation), timestamp, rotation)


def _find_file_rotation(path: Path, detector: MaskDetector) -> int:
    search = RotationSearch(detector)
    with (
        suppress(VideoError),  # The caller's own reader reports it.
        VideoReader(path, str(path)) as reader,
        open_progress_bar(path.name, reader.estimated_frame_count) as update_progress,
    ):
        for frame_index, (frame, timestamp) in enumerate(reader.decode_frames()):
            if search.is_probe_due(timestamp):
                update_progress(frame_index, "(rotation)")
                search.probe_frame(reader.convert_to_bgr(frame), timestamp)
            if search.rotation is not None:
                break
    return search.rotation or 0
