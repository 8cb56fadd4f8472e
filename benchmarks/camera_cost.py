"""CPU time for each analyzed frame, with decoding: the cameras' pipeline and its alternatives.

python -m benchmarks.camera_cost VIDEO... [--yunet yunet.onnx]
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import typer

from benchmarks.baseline_models import INPUT_SIDE, MobileNetV2, YuNet
from benchmarks.datasets import create_issue_logger
from benchmarks.reporting import print_row
from fedmask.common.arrays import ImageArray
from fedmask_client.camera_config import CameraConfig, load_camera_config
from fedmask_client.cameras.file_counting import count_video, read_sampled_frames
from fedmask_client.cameras.pipeline import create_camera_detector

_BASELINE_MIN_SCORE = 0.5


def measure_pipeline(video: Path, config: CameraConfig, *, exhaustive: bool) -> None:
    """Print the cost and the counts of `fedmask count` on one thread."""
    detector = create_camera_detector(config, threads=1)
    start_time = time.process_time()
    counts = count_video(video, config, detector, create_issue_logger(), exhaustive=exhaustive)
    milliseconds = 1000 * (time.process_time() - start_time) / counts.frames
    by_class = (counts.no_mask, counts.mask, counts.incorrect, counts.unsure)
    title = "fedmask --exhaustive" if exhaustive else "fedmask"
    print_row(video.name, title, f"{milliseconds:.1f}", sum(by_class), *by_class)


def measure_decoding(
    video: Path, config: CameraConfig, stride: int
) -> tuple[float, list[ImageArray]]:
    """Return the milliseconds of decoding for each sampled frame, and every `stride`th frame."""
    start_time = time.process_time()
    frames = read_sampled_frames(video, config.fps, create_issue_logger())
    images = []
    frame_count = 0
    for frame_count, frame in enumerate(frames, 1):
        if (frame_count - 1) % stride == 0:
            images.append(frame.bgr)
    return 1000 * (time.process_time() - start_time) / frame_count, images


def measure_images(process: Callable[[ImageArray], object], images: list[ImageArray]) -> float:
    """Return the mean milliseconds of `process`, after one warm-up call."""
    process(images[0])
    start_time = time.process_time()
    for bgr in images:
        process(bgr)
    return 1000 * (time.process_time() - start_time) / len(images)


def run_baseline(locator: YuNet, classifier: MobileNetV2, side: int, bgr: ImageArray) -> None:
    """Locate and classify every face, without tracking, which would add to the cost."""
    classifier.classify(bgr, locator.locate(bgr, _BASELINE_MIN_SCORE, side).xyxy)


def main(
    videos: list[Path], yunet: Path | None = None, exhaustive: bool = True, stride: int = 12
) -> None:
    """Measure each video. YuNet keeps no state, so every --stride'th frame gives its mean."""
    cv2.setNumThreads(1)
    config = load_camera_config()
    baseline = None
    if yunet:
        baseline = partial(run_baseline, YuNet(yunet, 1, pad_to_square=False), MobileNetV2(1))
    print_row("Video", "Method", "CPU ms", "People", "no_mask", "mask", "incorrect", "unsure")
    for video in videos:
        decoding_ms, images = measure_decoding(video, config, stride)
        print_row(video.name, "decoding alone", f"{decoding_ms:.1f}")
        measure_pipeline(video, config, exhaustive=False)
        if exhaustive:
            measure_pipeline(video, config, exhaustive=True)
        if baseline:
            for side in sorted({INPUT_SIDE, max(images[0].shape)}):
                milliseconds = decoding_ms + measure_images(partial(baseline, side), images)
                print_row(video.name, f"YuNet at {side} px, MobileNetV2", f"{milliseconds:.1f}")


if __name__ == "__main__":
    typer.run(main)
