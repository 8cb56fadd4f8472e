"""Loading the benchmarks' datasets. Skipped files are logged, and do not stop a benchmark."""

from functools import partial
from pathlib import Path

from fedmask.common.issues import IssueCollector, log_issue
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.face_crops import FaceCrops, extract_labeled_crops, load_face_crops
from fedmask.data.loader import read_dataset
from fedmask.evaluation.classification import MIN_EVALUATED_SIDE


def create_issue_logger() -> IssueCollector:
    """Return a collector that logs each issue."""
    return IssueCollector(on_issue=log_issue)


def read_images(root: Path) -> list[AnnotatedImage]:
    """Read the annotations of the dataset below `root`."""
    dataset = read_dataset(root)
    create_issue_logger().extend(dataset.issues)
    return dataset.images


def load_training_crops(root: Path) -> FaceCrops:
    """Load the labeled faces below `root` that are large enough for training."""
    return load_face_crops(read_images(root), create_issue_logger())


def load_evaluation_crops(root: Path) -> FaceCrops:
    """Load the labeled faces below `root` that classifier metrics count."""
    extract = partial(extract_labeled_crops, min_side=MIN_EVALUATED_SIDE)
    return load_face_crops(read_images(root), create_issue_logger(), extract)
