from dataclasses import replace

import numpy as np
import pytest
import torch

from fedmask import weights
from fedmask.common.errors import ModelError
from fedmask.training.tasks.classification import ClassificationTask, Classifier, load_teacher
from tests.helpers.crops import make_colored_crops

CPU = torch.device("cpu")


class UniformNetwork(torch.nn.Module):
    """Returns logits of zero, and records the shape of each input."""

    def __init__(self):
        super().__init__()
        self.input_shapes = []

    def forward(self, bgr):
        self.input_shapes.append(tuple(bgr.shape))
        return torch.zeros(len(bgr), 3)


@pytest.fixture
def student(classifier_config):
    return Classifier(classifier_config.model, UniformNetwork(), CPU)


@pytest.mark.parametrize(
    ("face_count", "max_epoch_size", "batch_sizes"),
    [(11, None, [4, 4]), (11, 5, [4]), (3, None, [3]), (1, None, [2])],
)
def test_batch_sizes(student, classifier_config, face_count, max_epoch_size, batch_sizes):
    faces = make_colored_crops(face_count)
    task = ClassificationTask(
        student, faces, classifier_config.augment, max_epoch_size=max_epoch_size
    )
    list(task.iterate_losses(4, np.random.default_rng(0)))
    assert student.network.input_shapes == [(size, 3, 16, 16) for size in batch_sizes]


def test_distillation_weights_and_input_sizes(student, classifier_config):
    teacher = Classifier(replace(classifier_config.model, size=32), UniformNetwork(), CPU)
    faces = make_colored_crops(4)
    task = ClassificationTask(student, faces, classifier_config.augment, teacher=teacher)
    (losses,) = task.iterate_losses(4, np.random.default_rng(0))
    assert losses["class"].item() == pytest.approx(0.3 * np.log(3))
    assert losses["teacher"].item() == pytest.approx(0.7 * 2**2 * np.log(3))
    assert student.network.input_shapes == [(4, 3, 16, 16)]
    assert teacher.network.input_shapes == [(4, 3, 32, 32)]


@pytest.mark.parametrize("crop_count", [0, 257])
def test_logits_have_a_row_for_each_crop(student, crop_count):
    crops = np.zeros((crop_count, 16, 16, 3), np.uint8)
    assert student.compute_logits(crops).shape == (crop_count, 3)


def test_teacher_must_be_a_classifier():
    assert load_teacher(None, CPU) is None
    with pytest.raises(ModelError, match="classifier"):
        load_teacher(weights.LOCATOR, CPU)
