"""Latency and WIDER FACE accuracy of the shipped models and of published baselines, in one run.

python -m benchmarks.side_by_side BASELINES [WIDER]
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.baseline_models import (
    INPUT_SIDE,
    BaselineLocator,
    MobileNetV2,
    load_baseline_locators,
)
from benchmarks.datasets import create_issue_logger, read_images
from fedmask import Detections, MaskDetector
from fedmask.common.arrays import ImageArray
from fedmask.data.sample import read_portrait
from fedmask.evaluation.evaluator import EVALUATION_MIN_SCORE, evaluate_wider
from fedmask.vision.images import resize_image

_FACE_COUNT = 10
# The baselines' own thresholds, for detection and for WIDER evaluation.
_BASELINE_MIN_SCORE = 0.5
_BASELINE_EVALUATION_MIN_SCORE = 0.02
_BLOCK_COUNT = 10
_CALLS_PER_BLOCK = 15

type Workloads = dict[str, Callable[[], object]]


def measure_median_latencies(workloads: Workloads) -> dict[str, float]:
    """Return each workload's median latency in milliseconds.

    The workloads run in interleaved blocks, so that a change in load affects them equally.
    """
    latencies: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(_BLOCK_COUNT):
        for name, workload in workloads.items():
            workload()  # warm-up
            for _ in range(_CALLS_PER_BLOCK):
                start_time = time.perf_counter()
                workload()
                latencies[name].append(1000 * (time.perf_counter() - start_time))
    return {name: statistics.median(values) for name, values in latencies.items()}


def compare_latency(baseline_directory: Path, threads: int) -> None:
    """Print the latency of each locator, alone and with its classifier, on a 720p frame."""
    frame = np.tile(resize_image(read_portrait(), (256, 360)), (2, _FACE_COUNT // 2, 1))
    detector = MaskDetector(side=INPUT_SIDE, threads=threads)
    baseline_classifier = MobileNetV2(threads)
    assert len(detector(frame)) == _FACE_COUNT

    def run_baseline_cascade(locator: BaselineLocator) -> None:
        faces = locator.locate(frame, _BASELINE_MIN_SCORE)
        assert len(faces) >= _FACE_COUNT
        baseline_classifier.classify(frame, faces.xyxy[:_FACE_COUNT])

    locators: Workloads = {"fedmask": partial(detector.locate, frame)}
    cascades: Workloads = {"fedmask": partial(detector, frame)}
    for input_shape, pad_to_square in {"640x640": True, "640x384": False}.items():
        baselines = load_baseline_locators(baseline_directory, threads, pad_to_square=pad_to_square)
        for name, locator in baselines.items():
            title = f"{name}, {input_shape}"
            locators[title] = partial(locator.locate, frame, _BASELINE_MIN_SCORE)
            cascades[title] = partial(run_baseline_cascade, locator)

    columns = [measure_median_latencies(locators), measure_median_latencies(cascades)]
    print(f"720p, {_FACE_COUNT} faces, {threads} threads    locator           cascade")
    for title in locators:
        cells = [f"{ms[title]:7.1f} ms {ms[title] / ms['fedmask']:5.1f}x" for ms in columns]
        print(f"{title:<26}", *cells)


def compare_accuracy(baseline_directory: Path, wider_root: Path) -> None:
    """Print each locator's average precision on WIDER FACE's three subsets."""
    images = read_images(wider_root)
    detector = MaskDetector(side=INPUT_SIDE, min_score=EVALUATION_MIN_SCORE, threads=1)
    locators: dict[str, Callable[[ImageArray], Detections]] = {"fedmask": detector.locate}
    baselines = load_baseline_locators(baseline_directory, threads=1, pad_to_square=False)
    for name, baseline in baselines.items():
        locators[name] = partial(baseline.locate, min_score=_BASELINE_EVALUATION_MIN_SCORE)

    print(f"\nWIDER val, side {INPUT_SIDE}         easy medium   hard")
    for name, locate in locators.items():
        report = evaluate_wider(locate, wider_root, images, create_issue_logger())
        assert report, f"{wider_root} is not WIDER FACE's validation set with its ground truth"
        assert report.wider
        cells = [f"{average_precision:6.3f}" for average_precision in report.wider.values()]
        print(f"{name:<26}", *cells, f" ({report.image_count} images)")


def main(
    baseline_directory: Path,
    wider_root: Annotated[Path | None, typer.Argument()] = None,
    threads: int = 2,
) -> None:
    """Compare with yunet.onnx, scrfd_500m.onnx and scrfd_2.5g.onnx in BASELINE_DIRECTORY."""
    compare_latency(baseline_directory, threads)
    if wider_root:
        compare_accuracy(baseline_directory, wider_root)


if __name__ == "__main__":
    typer.run(main)
