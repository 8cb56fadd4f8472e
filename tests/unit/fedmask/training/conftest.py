from dataclasses import replace

import cv2
import numpy as np
import pytest

from fedmask.data.annotations import AnnotatedImage, AnnotationFormat
from fedmask.training.augmentation.parameters import MosaicAugmentation
from fedmask.vision.labels import UNLABELED, Label
from tests.helpers.config import TINY_CLASSIFIER, TINY_LOCATOR, load_training_config


@pytest.fixture(scope="session")
def classifier_config():
    return load_training_config(*TINY_CLASSIFIER)


@pytest.fixture(scope="session")
def locator_config():
    return load_training_config(*TINY_LOCATOR)


@pytest.fixture
def mosaic_augmentation(locator_config):
    return MosaicAugmentation.from_config(locator_config.augment)


@pytest.fixture
def wider_image(tmp_path):
    """A gray image with one white, elliptical, unlabeled face, whose first landmark is left."""
    bgr = np.full((150, 200, 3), 40, np.uint8)
    cv2.ellipse(bgr, (120, 60), (24, 30), 0, 0, 360, (255, 255, 255), cv2.FILLED)
    cv2.imwrite(tmp_path / "face.png", bgr)
    return AnnotatedImage(
        path=tmp_path / "face.png",
        format=AnnotationFormat.WIDER,
        size_wh=(200, 150),
        xyxy=np.array([[96, 30, 145, 91]], np.float32),
        label=np.array([UNLABELED]),
        landmarks=np.array([[[110, 50], [130, 50], [120, 60], [112, 72], [128, 72]]], np.float32),
    )


@pytest.fixture
def voc_image(wider_image):
    """The same image from a mask dataset, with the label `mask`."""
    return replace(wider_image, format=AnnotationFormat.VOC, label=np.array([Label.mask]))
