"""Accuracy and throughput of one-network detectors and the shipped cascade, on the same images.

python -m benchmarks.detectors VAL MODEL...
"""

import time
from collections.abc import Sequence
from pathlib import Path

import typer

from benchmarks.datasets import create_issue_logger, read_images
from benchmarks.reporting import print_row
from fedmask import MaskDetector
from fedmask.common.arrays import ImageArray
from fedmask.data.decoding import decode_images
from fedmask.evaluation.detection import DetectionReport
from fedmask.evaluation.evaluator import EVALUATION_MIN_SCORE, evaluate_detector

_COLUMNS = ("Model", "AP50", "AP75", "mAP", "Miss rate", "F1", "Frames/s")


def evaluate_model(model_paths: Sequence[Path], validation_root: Path) -> DetectionReport:
    """Evaluate the detector in `model_paths`, or the shipped cascade if that is empty."""
    detector = MaskDetector(model=model_paths, min_score=EVALUATION_MIN_SCORE, threads=1)
    evaluation = evaluate_detector(detector, validation_root, create_issue_logger())
    report = evaluation.detector if model_paths else evaluation.cascade
    assert report, f"{validation_root} has no labeled boxes, or {model_paths} is not a detector"
    return report


def measure_frame_rate(detector: MaskDetector, frames: Sequence[ImageArray]) -> float:
    """Return the frames per second at which `detector` processes decoded frames."""
    start_time = time.perf_counter()
    for bgr in frames:
        detector(bgr)
    return len(frames) / (time.perf_counter() - start_time)


def main(validation_root: Path, models: list[Path], threads: int = 2) -> None:
    """Print a Markdown table with one row for the cascade, and one for each of MODELS."""
    decoded = decode_images(read_images(validation_root), "Reading images", create_issue_logger())
    frames = [bgr for _, bgr in decoded]
    print_row(*_COLUMNS)
    print("|---" * len(_COLUMNS) + "|")
    paths_by_name = {"Cascade": [], **{str(path): [path] for path in models}}
    for name, model_paths in paths_by_name.items():
        report = evaluate_model(model_paths, validation_root)
        metrics = (report.ap50, report.ap75, report.ap, report.log_average_miss_rate, report.f1)
        frame_rate = measure_frame_rate(MaskDetector(model=model_paths, threads=threads), frames)
        print_row(name, *(f"{metric:.3f}" for metric in metrics), f"{frame_rate:.0f}")


if __name__ == "__main__":
    typer.run(main)
