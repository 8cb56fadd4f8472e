"""Reading the datasets that a command's `DATA` arguments and `--map` options name."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedmask.common.issues import IssueCollector

if TYPE_CHECKING:
    from fedmask.data.annotations import AnnotatedImage


def load_images(
    root: Path, class_map_arguments: Sequence[str] | None, issues: IssueCollector
) -> "list[AnnotatedImage]":
    """Read the images of `root` without its training split, and add its issues to `issues`."""
    from fedmask.data.class_mapping import parse_class_map
    from fedmask.data.loader import read_evaluation_dataset

    dataset = read_evaluation_dataset(root, parse_class_map(class_map_arguments or []))
    issues.extend(dataset.issues)
    return dataset.images


def load_training_images(
    roots: Sequence[str | Path],
    class_map_arguments: Sequence[str] | None,
    issues: IssueCollector,
    *,
    keep_exported_crops: bool = False,
) -> "list[AnnotatedImage]":
    """Read the datasets in `roots` without their held-out splits, and add their issues."""
    from fedmask.data.class_mapping import parse_class_map
    from fedmask.data.loader import read_training_datasets

    class_map = parse_class_map(class_map_arguments or [])
    dataset = read_training_datasets(
        [Path(root) for root in roots], class_map, keep_exported_crops=keep_exported_crops
    )
    issues.extend(dataset.issues)
    return dataset.images
