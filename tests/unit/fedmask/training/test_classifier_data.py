"""The settings that select a classifier's examples and losses."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from fedmask import Label
from fedmask.common.errors import ConfigError, DataError
from fedmask.common.issues import IssueCollector
from fedmask.models.factory import build_network
from fedmask.training.classifier_data import load_classifier_data
from fedmask.training.families import create_family_handler
from fedmask.training.hard_negatives import mine_hard_negatives

START_PATH = Path("start.safetensors")


def compute_mock_logits(crops):
    """Predict `mask` from the blue channel, with equal odds at the value 100."""
    logits = np.zeros((len(crops), 3))
    logits[:, Label.mask] = (crops[:, 0, 0, 0] - 100.0) / 20
    logits[:, Label.incorrect] = -50
    return logits


def load_data(images, config, **changes):
    classifier = SimpleNamespace(compute_logits=compute_mock_logits)
    return load_classifier_data(images, replace(config, **changes), classifier, IssueCollector())


@pytest.fixture
def write_unlabeled_image(wider_image, tmp_path):
    def write_image(color_bgr):
        path = tmp_path / f"{color_bgr}.png"
        cv2.imwrite(path, np.full((150, 200, 3), color_bgr, np.uint8))
        return replace(wider_image, path=path)

    return write_image


@pytest.fixture
def two_class_image(voc_image, tmp_path):
    (tmp_path / "mafa/images").mkdir(parents=True)
    return replace(voc_image, path=Path(shutil.copy(voc_image.path, tmp_path / "mafa/images")))


def test_hardest_faces_in_color_or_monochrome_are_mined(write_unlabeled_image):
    hard_in_monochrome = (0, 255, 0)
    hard_in_color = (120, 0, 0)
    probably_masked = (250, 0, 0)
    easy = [(value, 0, 0) for value in range(5)]
    colors = [hard_in_color, *easy, probably_masked, hard_in_monochrome]
    images = [write_unlabeled_image(color) for color in colors]
    faces = mine_hard_negatives(images, compute_mock_logits, 2, IssueCollector())
    assert list(map(tuple, faces.crops[:, 0, 0])) == [hard_in_monochrome, hard_in_color]
    assert faces.label.tolist() == [Label.no_mask] * 2


def test_labeled_small_and_landmarkless_faces_are_not_mined(wider_image, voc_image):
    small = replace(wider_image, xyxy=np.float32([[0, 0, 15, 40]]))
    without_landmarks = replace(wider_image, landmarks=np.nan * wider_image.landmarks)
    images = [voc_image, small, without_landmarks]
    with pytest.raises(DataError, match="hard_negatives=5"):
        mine_hard_negatives(images, compute_mock_logits, 5, IssueCollector())


def test_held_out_images_are_not_mined(classifier_config, write_unlabeled_image):
    images = [write_unlabeled_image((value, 0, 0)) for value in range(4)]
    config = replace(classifier_config, synthetic_mask_fraction=1, holdout_fraction=0.5)
    plain = load_data(images, config)
    mined = load_data(images, config, start=START_PATH, hard_negative_count=10)
    np.testing.assert_array_equal(mined.holdout.crops, plain.holdout.crops)
    negatives = mined.faces[len(plain.faces) :]
    assert len(negatives) == 2
    assert not set(negatives.crops[:, 0, 0, 0]) & set(plain.holdout.crops[::3, 0, 0, 0])


def test_only_the_named_directories_are_two_class(
    classifier_config, voc_image, two_class_image, wider_image
):
    images = [voc_image, wider_image, two_class_image]
    assert load_data(images, classifier_config).supervision is None
    config = replace(classifier_config, start=START_PATH, hard_negative_count=1)
    data = load_data(images, config, two_class_directories=("mafa",))
    assert data.faces.label.tolist() == [Label.mask, Label.mask, Label.no_mask]
    assert data.supervision.is_two_class.tolist() == [False, True, False]


def test_job_task_uses_the_partial_label_loss(classifier_config, two_class_image):
    def compute_first_loss(names):
        config = replace(classifier_config, two_class_directories=names)
        handler = create_family_handler(config.model, torch.device("cpu"))
        task, _ = handler.create_job_task(network, [two_class_image], config)
        return next(task.iterate_losses(2, np.random.default_rng(0)))["class"]

    network = build_network(classifier_config.model)
    assert compute_first_loss(("mafa",)) < compute_first_loss(())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hard_negative_count": 1}, "pass start=FILE"),
        ({"two_class_directories": ("maf",)}, "no image is in a directory named 'maf'"),
        ({"two_class_directories": ("mafa",)}, "remove 'mafa' from two_class"),
    ],
)
def test_invalid_settings_are_rejected(classifier_config, two_class_image, changes, message):
    image = replace(two_class_image, label=np.array([Label.incorrect]))
    with pytest.raises(ConfigError, match=message):
        load_data([image], classifier_config, **changes)


def test_locator_rejects_the_settings(locator_config):
    handler = create_family_handler(locator_config.model, torch.device("cpu"))
    with pytest.raises(ConfigError, match="not a locator"):
        handler.create_job_task(None, [], replace(locator_config, hard_negative_count=1))


def test_synthetic_masks_do_not_change_the_holdout(classifier_config, voc_image, wider_image):
    real_images = [replace(voc_image, xyxy=voc_image.xyxy + shift) for shift in range(4)]
    config = replace(classifier_config, synthetic_mask_fraction=1, holdout_fraction=0.5)
    expected = load_data(real_images, config).holdout
    data = load_data(real_images + [wider_image] * 4, config)
    np.testing.assert_array_equal(data.holdout.group, expected.group)
    assert len(data.faces) == 2 + 4 * len(Label)


def test_job_task_repeats_real_incorrect_faces_and_rejects_non_faces(
    classifier_config, voc_image, wider_image
):
    images = [replace(voc_image, label=np.array([Label.incorrect]))] + [wider_image] * 20
    config = replace(
        classifier_config, synthetic_mask_fraction=1, extra_incorrect_count=4, non_face_count=1
    )
    config = replace(config, holdout_fraction=0)
    handler = create_family_handler(config.model, torch.device("cpu"))
    task, _ = handler.create_job_task(build_network(config.model), images, config)
    assert len(task) == (1 + 4) + 20 * len(Label) + 1
    assert list(next(task.iterate_losses(2, np.random.default_rng(0)))) == ["class", "face"]
