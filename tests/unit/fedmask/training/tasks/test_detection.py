from dataclasses import replace

import numpy as np
import pytest
import torch

from fedmask.common.errors import DataError, ModelError
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotationFormat
from fedmask.models.factory import build_network
from fedmask.training.tasks.detection import DetectionTask
from tests.helpers.config import load_training_config


@pytest.fixture
def create_task(locator_config):
    def create(images, model_config=locator_config.model, teacher=None):
        return DetectionTask(
            model_config,
            build_network(locator_config.model),
            images,
            locator_config.augment,
            torch.device("cpu"),
            IssueCollector(),
            teacher=teacher,
        )

    return create


def test_teacher_adds_distillation_losses(create_task, wider_image, locator_config):
    task = create_task([wider_image], teacher=build_network(locator_config.model, seed=1))
    (losses,) = task.iterate_losses(2, np.random.default_rng(0))
    assert list(losses) == ["score", "box", "landmarks", "taught_score", "taught_box"]


def test_teacher_needs_the_same_head_and_the_dynamic_loss(create_task, wider_image, locator_config):
    config = locator_config.model
    other_head = replace(config, head=replace(config.head, variances=(0.3, 0.3)))
    with pytest.raises(ModelError, match="teacher"):
        create_task([wider_image], teacher=build_network(other_head))
    retinaface = replace(config, loss=replace(config.loss, kind="retinaface"))
    with pytest.raises(ModelError, match="teacher"):
        create_task([wider_image], retinaface, teacher=build_network(config))


def test_crop_dataset_is_rejected(create_task, voc_image):
    with pytest.raises(DataError, match="needs boxes"):
        create_task([replace(voc_image, format=AnnotationFormat.CROPS)])


def test_detector_rejects_unlabeled_faces(create_task, wider_image):
    with pytest.raises(DataError, match="mask label"):
        create_task([wider_image], load_training_config("model=am_nfpn_small").model)
