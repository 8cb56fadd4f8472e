import numpy as np
import pytest
import torch
from torch import nn

from fedmask.data.face_crops import FaceCrops
from fedmask.models.config import TimmClassifierConfig
from fedmask.training.calibration import add_logit_offsets, calibrate_classifier
from fedmask.training.tasks.classification import Classifier


def create_constant_classifier(config):
    """Create a classifier whose logits are always (4, 0, 0)."""
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
    network[-1].weight.data.zero_()
    network[-1].bias.data = torch.tensor([4.0, 0, 0])
    return Classifier(config, network, torch.device("cpu"))


def make_holdout(correct_count, error_count):
    labels = np.array([0] * correct_count + [1] * error_count)
    return FaceCrops(np.zeros((len(labels), 16, 16, 3), np.uint8), labels, np.arange(len(labels)))


def test_confidence_becomes_the_accuracy(classifier_config):
    classifier = create_constant_classifier(classifier_config.model)
    holdout = make_holdout(correct_count=30, error_count=10)
    assert calibrate_classifier(classifier, holdout) == pytest.approx(4 / np.log(6), rel=1e-3)
    probabilities = torch.tensor(classifier.compute_logits(holdout.crops)).softmax(1)
    assert probabilities[0, 0].item() == pytest.approx(0.75, abs=1e-3)
    assert classifier.compute_logits(holdout.crops)[0].sum() == pytest.approx(
        4
    )  # a face's log-odds


def test_too_few_errors_change_nothing(classifier_config):
    classifier = create_constant_classifier(classifier_config.model)
    assert calibrate_classifier(classifier, make_holdout(correct_count=30, error_count=9)) is None
    assert classifier.network[-1].bias.tolist() == [4, 0, 0]


def test_offsets_change_the_class_odds_but_not_the_face_odds(classifier_config):
    classifier = create_constant_classifier(classifier_config.model)
    add_logit_offsets(classifier, (0, 3, 0))
    assert classifier.network[-1].bias.tolist() == [3, 2, -1]


def test_only_an_srnet_is_calibrated():
    classifier = create_constant_classifier(TimmClassifierConfig(kind="timm", size=16, name="vit"))
    assert calibrate_classifier(classifier, make_holdout(correct_count=30, error_count=10)) is None
