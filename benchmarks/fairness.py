"""The locator's recall and the classifier's false "mask" rate, by perceived demographic group.

python -m benchmarks.fairness WIDER DEMOGRAPHICS

WIDER holds WIDER FACE's validation images and `ground_truth`. DEMOGRAPHICS is
`demographics_val.csv` of amazon-science/widerface-demographics (Yang et al. 2022).
"""

import csv
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.datasets import create_issue_logger, read_images
from benchmarks.group_rates import Estimate, compare_group_rates
from benchmarks.reporting import print_row
from fedmask import MaskDetector
from fedmask.common.arrays import ImageArray
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.decoding import map_images
from fedmask.evaluation.classification import MIN_EVALUATED_SIDE
from fedmask.evaluation.wider import read_wider_subset
from fedmask.vision.boxes import get_shorter_sides, match_boxes
from fedmask.vision.labels import Label

_MIN_MATCH_IOU = 0.5
_SIZE_BAND_EDGES = (24, 32, 48, 64, 128)  # of a face's shorter side, in pixels

# For each attribute: its CSV column, and the values in each group. "Not Sure" is in no group.
_ATTRIBUTES: dict[str, tuple[str, dict[str, tuple[str, ...]]]] = {
    "Skin tone": (
        "perceived_skin",
        {"I-II": ("I", "II"), "III-IV": ("III", "IV"), "V-VI": ("V", "VI")},
    ),
    "Age": (
        "perceived_age",
        {name: (name,) for name in ("Young Adult", "Adult", "Middle age", "Senior")},
    ),
    "Gender": ("perceived_gender", {name: (name,) for name in ("Female", "Male")}),
}


class FaceOutcome(NamedTuple):
    """What the models make of one annotated face. `attributes` is its row of the CSV file."""

    attributes: Mapping[str, str]
    shorter_side: float
    is_located: bool
    is_classified_as_mask: bool


def evaluate_faces(
    detector: MaskDetector, wider_root: Path, demographics_path: Path
) -> list[FaceOutcome]:
    """Return the outcome of each face of at least `MIN_EVALUATED_SIDE` pixels."""
    # The `face` column is an index into all of an image's boxes, also the invalid ones.
    ground_truth = read_wider_subset(wider_root / "ground_truth/wider_hard_val.mat")
    rows_by_stem = _read_demographics(demographics_path)

    def evaluate_image(image: AnnotatedImage, bgr: ImageArray) -> list[FaceOutcome]:
        all_xyxy = ground_truth[image.path.stem].xyxy
        sides = get_shorter_sides(all_xyxy)
        rows = rows_by_stem[image.path.stem]
        rows = [row for row in rows if sides[int(row["face"])] >= MIN_EVALUATED_SIDE]
        indices = [int(row["face"]) for row in rows]
        located, _ = match_boxes(all_xyxy, detector.locate(bgr).xyxy, _MIN_MATCH_IOU)
        labels = detector.classify(bgr, all_xyxy[indices]).label
        return [
            FaceOutcome(row, sides[index], index in located, label == Label.mask)
            for row, index, label in zip(rows, indices, labels, strict=True)
        ]

    images = [image for image in read_images(wider_root) if image.path.stem in rows_by_stem]
    results = map_images(evaluate_image, images, "Evaluating", create_issue_logger())
    return [outcome for _, outcomes in results for outcome in outcomes]


def _read_demographics(path: Path) -> dict[str, list[dict[str, str]]]:
    rows_by_stem = defaultdict(list)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            rows_by_stem[Path(row["file"]).stem].append(row)
    return rows_by_stem


def _format_estimate(estimate: Estimate, sign: str = "") -> str:
    value, low, high = (f"{100 * fraction:{sign}.1f}" for fraction in estimate)
    return f"{value} ({low} to {high})"


def print_group_table(outcomes: Sequence[FaceOutcome]) -> None:
    """Print each group's rates in percent, and their differences from the other groups' rates."""
    columns = ("Group", "Faces", "Recall", "Gap", 'False "mask"', "Gap")
    print_row(*columns)
    print("|---" * len(columns) + "|")
    for attribute, (column, values_by_group) in _ATTRIBUTES.items():
        group_by_value = {
            value: index
            for index, values in enumerate(values_by_group.values())
            for value in values
        }
        faces = [face for face in outcomes if face.attributes[column] in group_by_value]
        groups = np.array([group_by_value[face.attributes[column]] for face in faces])
        strata = np.digitize([face.shorter_side for face in faces], _SIZE_BAND_EDGES)
        _, clusters = np.unique([face.attributes["file"] for face in faces], return_inverse=True)
        recalls, false_mask_rates = (
            compare_group_rates(np.array(is_event), groups=groups, strata=strata, clusters=clusters)
            for is_event in (
                [face.is_located for face in faces],
                [face.is_classified_as_mask for face in faces],
            )
        )
        for index, name in enumerate(values_by_group):
            cells = []
            for rate, gap in (recalls[index], false_mask_rates[index]):
                cells += [_format_estimate(rate), _format_estimate(gap, "+")]
            print_row(f"{attribute}: {name}", f"{(groups == index).sum():,}", *cells)


def main(
    wider_root: Path,
    demographics_path: Path,
    side: int | None = None,
    model_paths: Annotated[list[Path] | None, typer.Option("--model")] = None,
) -> None:
    """Print a Markdown table of rates at matched face sizes, with 95% intervals."""
    detector = MaskDetector(side=side, model=model_paths or (), threads=1)
    print_group_table(evaluate_faces(detector, wider_root, demographics_path))


if __name__ == "__main__":
    typer.run(main)
