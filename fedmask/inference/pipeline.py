"""The work of `fedmask detect`: from sources to `detections.jsonl` and annotated copies."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from fedmask.common.issues import IssueCollector
from fedmask.common.prefetch import prefetch_map
from fedmask.common.progress import track_progress
from fedmask.inference.detector import MaskDetector
from fedmask.inference.sources import Source
from fedmask.vision.detections import Detections
from fedmask.vision.drawing import draw_detections
from fedmask.vision.images import is_image_path, read_image, write_image
from fedmask.vision.labels import Label
from fedmask.vision.rotation import RotateSetting, rotate_image

DETECTIONS_FILE_NAME = "detections.jsonl"


@dataclass(frozen=True)
class DetectionSummary:
    """The number of processed images and video frames, and of faces by label name."""

    frames: int
    faces: dict[str, int]


class _FrameResult(NamedTuple):
    source: Source
    frame_index: int
    faces: Detections
    rotation: int


def run_detection(
    detector: MaskDetector,
    sources: Sequence[Source],
    output_directory: Path,
    issues: IssueCollector,
    *,
    rotate: RotateSetting = 0,
) -> DetectionSummary:
    """Write an annotated copy of each source, and one line of JSON for each frame.

    Each line is flushed, so an interrupted run keeps its results. Bad sources go to `issues`.
    `rotate="auto"` applies only to video.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    frame_count = 0
    label_counts = Counter[int]()
    with (output_directory / DETECTIONS_FILE_NAME).open("w", encoding="utf-8") as file:
        results = _process_sources(detector, sources, rotate, issues)
        for source, frame_index, faces, rotation in results:
            record = {"source": source.name, "frame": frame_index, "faces": faces.to_records()}
            if rotation:
                record["rotation"] = rotation
            print(json.dumps(record), file=file, flush=True)
            frame_count += 1
            label_counts.update(faces.label.tolist())
    return DetectionSummary(frame_count, {label.name: label_counts[label] for label in Label})


def _process_sources(
    detector: MaskDetector, sources: Sequence[Source], rotate: RotateSetting, issues: IssueCollector
) -> Iterator[_FrameResult]:
    """Yield the results in order. Consecutive images are processed in parallel."""
    for are_images, group in groupby(sources, lambda source: is_image_path(source.output_path)):
        if are_images:
            yield from _process_images(
                detector, list(group), 0 if rotate == "auto" else rotate, issues
            )
            continue
        for source in group:
            with issues.capture_errors():
                yield from _process_video(detector, source, rotate, issues)


def _process_images(
    detector: MaskDetector, sources: list[Source], rotation: int, issues: IssueCollector
) -> Iterator[_FrameResult]:
    futures = prefetch_map(partial(_annotate_image, detector, rotation), sources)
    for source, future in track_progress(futures, "Images", len(sources)):
        with issues.capture_errors():
            yield _FrameResult(source, 0, future.result(), rotation)


def _annotate_image(detector: MaskDetector, rotation: int, source: Source) -> Detections:
    bgr = rotate_image(read_image(Path(source.location)), rotation)
    faces = detector(bgr)
    draw_detections(bgr, faces)
    write_image(source.output_path, bgr)
    return faces


def _process_video(
    detector: MaskDetector, source: Source, rotate: RotateSetting, issues: IssueCollector
) -> Iterator[_FrameResult]:
    # These modules load FFmpeg.
    from fedmask.inference.upright_frames import read_upright_frames  # noqa: PLC0415
    from fedmask.vision.video import VideoFrame, VideoReader, VideoWriter  # noqa: PLC0415

    with (
        VideoReader(source.location, source.name) as reader,
        VideoWriter(source.output_path, reader.frame_rate) as writer,
    ):
        frames = read_upright_frames(reader, source, detector, rotate)
        futures = prefetch_map(lambda frame: detector(frame.bgr), frames)
        tracked = track_progress(futures, source.output_path.name, reader.estimated_frame_count)
        for frame_index, (frame, future) in enumerate(tracked):
            if frame.rotation and rotate == "auto":
                issues.add_warning(
                    f"{source.name}: rotated clockwise by {frame.rotation} degrees, to make its "
                    "faces upright; rotate=0 prevents that"
                )
            faces = future.result()
            draw_detections(frame.bgr, faces)
            writer.write(VideoFrame(frame.bgr, frame.timestamp))
            yield _FrameResult(source, frame_index, faces, frame.rotation)
