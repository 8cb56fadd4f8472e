"""The examples of a classifier's job: labeled crops, synthetic masks and mined crops."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import BoolArray
from fedmask.common.errors import ConfigError
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.face_crops import FaceCrops, append_crops, load_face_crops, sample_holdout_mask
from fedmask.data.synthetic_masks import extract_crops_with_synthetic_masks
from fedmask.training.config import TrainingJobConfig
from fedmask.training.hard_negatives import mine_hard_negatives
from fedmask.training.tasks.classification import Classifier, Supervision
from fedmask.vision.labels import UNLABELED, Label

_HOLDOUT_SEED = 0  # Independent of the run's seed, so that all runs hold out the same images.


class ClassifierData(NamedTuple):
    """A job's training crops, and its held-out faces, which include no mined crop.

    `supervision` is None if the job's settings need only cross entropy, on each crop once.
    """

    faces: FaceCrops
    supervision: Supervision | None
    holdout: FaceCrops


def load_classifier_data(
    images: Sequence[AnnotatedImage],
    config: TrainingJobConfig,
    classifier: Classifier,
    issues: IssueCollector,
) -> ClassifierData:
    """Extract and split the crops of `images`. `classifier` ranks the hard negatives."""
    if config.hard_negative_count and not config.start:
        raise ConfigError(
            f"hard_negatives={config.hard_negative_count} needs a trained model to rank the faces",
            "pass start=FILE",
        )
    for name in config.two_class_directories:
        _check_two_class_directory(name, images)

    rng = np.random.default_rng(config.seed)
    extract_crops = partial(
        extract_crops_with_synthetic_masks, fraction=config.synthetic_mask_fraction, rng=rng
    )
    box_count = sum(len(image.label) for image in images)
    # The counts are limits, which may be far above what the images have.
    mined_count = min(config.hard_negative_count + config.non_face_count, 10 * box_count)
    faces = load_face_crops(images, issues, extract_crops, spare_count=mined_count)
    is_held_out = _sample_holdout_mask(faces, config.holdout_fraction)
    holdout = faces[is_held_out]
    faces = faces.filter_in_place(~is_held_out)
    is_two_class = _compute_two_class_mask(faces, config.two_class_directories)
    is_real_incorrect = _compute_real_mask(faces) & (faces.label == Label.incorrect)

    held_out_paths = {image.path for image in holdout.get_source_images()}
    candidates = [image for image in images if image.path not in held_out_paths]
    if count := config.hard_negative_count:
        negatives = mine_hard_negatives(candidates, classifier.compute_logits, count, issues)
        faces = _append_faces(faces, negatives)
    if count := config.non_face_count:
        # This module loads ONNX Runtime, which training does not otherwise need.
        from fedmask.training.non_faces import mine_non_faces  # noqa: PLC0415

        faces = _append_faces(faces, mine_non_faces(candidates, count, rng, issues))

    padding = (0, len(faces) - len(is_two_class))
    supervision = Supervision(
        is_two_class=np.pad(is_two_class, padding),
        repeat_counts=1 + config.extra_incorrect_count * np.pad(is_real_incorrect, padding),
        label_error_rate=config.label_error_rate,
    )
    return ClassifierData(faces, supervision if config.needs_supervision else None, holdout)


def _sample_holdout_mask(faces: FaceCrops, fraction: float) -> BoolArray:
    """Hold out `fraction` of the images with mask labels, or of all images if none has any.

    Synthetic masks would distort the calibration, and change which real faces are held out.
    """
    is_real = _compute_real_mask(faces)
    groups = faces.group[is_real] if is_real.any() else faces.group
    return np.isin(faces.group, groups[sample_holdout_mask(groups, fraction, _HOLDOUT_SEED)])


def _compute_real_mask(faces: FaceCrops) -> BoolArray:
    """Return whether each face is from an image with mask labels."""
    assert faces.source_image is not None
    return np.array([(image.label != UNLABELED).any() for image in faces.source_image], bool)


def _is_in_directory(image: AnnotatedImage, name: str) -> bool:
    return name in image.path.absolute().parent.parts


def _check_two_class_directory(name: str, images: Sequence[AnnotatedImage]) -> None:
    matches = [image for image in images if _is_in_directory(image, name)]
    if not matches:
        raise ConfigError(
            f"two_class: no image is in a directory named '{name}'", "pass names, not paths"
        )
    for image in matches:
        if np.isin(image.label, [Label.incorrect, UNLABELED]).any():
            raise ConfigError(
                f"two_class: {image.path} has a face that is labeled neither mask nor no_mask",
                f"remove '{name}' from two_class",
            )


def _compute_two_class_mask(faces: FaceCrops, names: Sequence[str]) -> BoolArray:
    assert faces.source_image is not None
    return np.array(
        [any(_is_in_directory(image, name) for name in names) for image in faces.source_image], bool
    )


def _append_faces(first: FaceCrops, second: FaceCrops) -> FaceCrops:
    return FaceCrops(
        crops=append_crops(first.crops, second.crops),
        label=np.concatenate([first.label, second.label]),
        group=np.concatenate([first.group, first.group.max(initial=-1) + 1 + second.group]),
    )
