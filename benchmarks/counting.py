"""The error of `fedmask count` on generated clips whose true counts are known.

python -m benchmarks.counting CLIP_DIRECTORY DATASET...

The faces come from the DATASETs. Clips are kept in CLIP_DIRECTORY, and are reused. Seeds below 100
are for tuning, and the others only for reporting.
"""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import cv2
import typer

from benchmarks.counting_clips import write_clip
from benchmarks.counting_scenes import SCENE_FACTORIES
from benchmarks.counting_sprites import list_source_faces
from benchmarks.datasets import create_issue_logger
from benchmarks.reporting import print_row
from fedmask.vision.labels import Label
from fedmask_client.camera_config import load_camera_config
from fedmask_client.cameras.file_counting import count_video
from fedmask_client.cameras.pipeline import create_camera_detector


def format_mask_rate(counts: Counter[Label | None]) -> str:
    """Format the fraction of masks among the people who are not unsure."""
    classified_count = counts.total() - counts[None]
    return f"{counts[Label.mask] / classified_count:.1%}" if classified_count else "-"


def main(
    clip_directory: Path,
    datasets: list[Path],
    first_seed: int = 100,
    seed_count: int = 3,
    scene: Annotated[list[str] | None, typer.Option(help="By default, all scenes.")] = None,
) -> None:
    """Print the true and the counted people of each kind of scene, summed over the seeds."""
    cv2.setNumThreads(1)
    clip_directory.mkdir(parents=True, exist_ok=True)
    faces = list_source_faces(datasets)
    config = load_camera_config([])
    detector = create_camera_detector(config, threads=1)
    print_row("Scene", "People", "Counted", "Error by clip", "Unsure", "True rate", "Counted rate")
    for scene_name in scene or SCENE_FACTORIES:
        expected = Counter[Label | None]()
        actual = Counter[Label | None]()
        errors = []
        for seed in range(first_seed, first_seed + seed_count):
            clip_path = clip_directory / f"{scene_name}-{seed}.mp4"
            truth_path = clip_directory / f"{clip_path.name}.json"
            if not truth_path.exists():
                truth = write_clip(clip_path, scene_name, seed, faces)
                truth_path.write_text(json.dumps([truth[label] for label in Label]))
            true_counts = json.loads(truth_path.read_text())
            result = count_video(clip_path, config, detector, create_issue_logger())
            counts = [result.no_mask, result.mask, result.incorrect, result.unsure]
            expected.update(dict(zip(Label, true_counts, strict=False)))
            actual.update(dict(zip([*Label, None], counts, strict=True)))
            errors.append(f"{sum(counts) - sum(true_counts):+}")
        totals = (expected.total(), actual.total(), ", ".join(errors), actual[None])
        print_row(scene_name, *totals, format_mask_rate(expected), format_mask_rate(actual))


if __name__ == "__main__":
    typer.run(main)
