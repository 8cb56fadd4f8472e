"""Counting the people in a video file with the cameras' pipeline, on the file's own clock."""

import math
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path

from fedmask.common.issues import IssueCollector
from fedmask.common.prefetch import submit_bounded
from fedmask.common.progress import track_progress
from fedmask.inference.detector import MaskDetector
from fedmask.vision.labels import Label
from fedmask.vision.video import VideoFrame, VideoReader
from fedmask.vision.video_display import RawFrame
from fedmask_client.camera_config import CameraConfig
from fedmask_client.cameras.pipeline import FramePipeline
from fedmask_client.storage.tracks import TrackResult

_MAX_GAP_SECONDS = 5
_PREFETCH_FRAME_COUNT = 4
_TIMESTAMP_TOLERANCE_SECONDS = 0.002  # Some containers round timestamps to milliseconds.


@dataclass(frozen=True)
class VideoCounts:
    """The people in a video, by class.

    Attributes:
        mask_rate: `mask` divided by all but the `unsure` people; None if there are none.
        frames: The number of analyzed frames.
        rotation: The clockwise angle that was applied at the end.
    """

    no_mask: int
    mask: int
    incorrect: int
    unsure: int
    mask_rate: float | None
    frames: int
    rotation: int


def count_video(
    path: Path,
    config: CameraConfig,
    detector: MaskDetector,
    issues: IssueCollector,
    *,
    exhaustive: bool = False,
) -> VideoCounts:
    """Count the people in `path`. Damaged parts are skipped, and reported to `issues`.

    A file can be read twice, so a rotation that is detected applies from the first frame.
    """
    config = replace(config, collect=False)
    pipeline = FramePipeline(config, exhaustive=exhaustive)
    initial_rotation = pipeline.rotation
    has_restarted = False
    while True:
        label_counts = Counter[Label | None]()
        frame_count = 0
        with closing(read_sampled_frames(path, config.fps, issues)) as frames:
            for bgr, timestamp in frames:
                pipeline.process_frame(bgr, timestamp, detector)
                frame_count += 1
                label_counts.update(_get_labels(pipeline.finalize_tracks(timestamp)))
                is_turned = pipeline.rotation != initial_rotation
                if is_turned and not (pipeline.was_rotation_confirmed or has_restarted):
                    break
            else:
                label_counts.update(_get_labels(pipeline.finalize_tracks(math.inf)))
                return _summarize_counts(label_counts, frame_count, pipeline.rotation)
        pipeline = FramePipeline(config, exhaustive=exhaustive, initial_rotation=pipeline.rotation)
        has_restarted = True


def read_sampled_frames(path: Path, fps: float, issues: IssueCollector) -> Generator[VideoFrame]:
    """Yield at most `fps` frames per second, with timestamps that start at 0 and increase.

    Another thread decodes a few frames ahead.
    """
    with (
        VideoReader(path, str(path)) as reader,
        ThreadPoolExecutor(1) as pool,
        issues.capture_errors(),
    ):
        decoded = track_progress(reader.decode_frames(), path.name, reader.estimated_frame_count)
        sampled = _sample_frames(decoded, fps)
        frames = (VideoFrame(reader.convert_to_bgr(frame), now) for frame, now in sampled)
        pending = submit_bounded(
            pool, lambda _: next(frames, None), repeat(None), max_pending=_PREFETCH_FRAME_COUNT
        )
        for _, future in pending:
            if (frame := future.result()) is None:
                return
            yield frame


def _sample_frames(
    frames: Iterable[tuple[RawFrame, float]], fps: float
) -> Iterator[tuple[RawFrame, float]]:
    now = 0.0
    due_time = 0.0
    previous_timestamp: float | None = None
    for frame, timestamp in frames:
        if previous_timestamp is not None:
            now += min(timestamp - previous_timestamp, _MAX_GAP_SECONDS)
        previous_timestamp = timestamp
        if now >= due_time - _TIMESTAMP_TOLERANCE_SECONDS:
            due_time = max(due_time + 1 / fps, now)
            yield frame, now


def _get_labels(results: Iterable[TrackResult]) -> list[Label | None]:
    return [result.label for result in results]


def _summarize_counts(
    counts: Counter[Label | None], frame_count: int, rotation: int
) -> VideoCounts:
    classified_count = counts.total() - counts[None]
    return VideoCounts(
        no_mask=counts[Label.no_mask],
        mask=counts[Label.mask],
        incorrect=counts[Label.incorrect],
        unsure=counts[None],
        mask_rate=counts[Label.mask] / classified_count if classified_count else None,
        frames=frame_count,
        rotation=rotation,
    )
