from dataclasses import replace

import numpy as np
import pytest

from fedmask.common.issues import IssueCollector
from fedmask.training.augmentation.mosaic import MosaicSampler
from fedmask.training.augmentation.renderers import OpenCvRenderer

SIZE = 96


def sample_layout(images, augmentation, sample_count=50):
    sampler = MosaicSampler(images, SIZE, augmentation)
    return sampler.sample_layout(sample_count, np.random.default_rng(0))


def test_boxes_and_landmarks_follow_the_pixels(wider_image, mosaic_augmentation):
    augmentation = replace(mosaic_augmentation, mosaic_probability=0, zoom_range=(0.6, 0.8))
    layout = sample_layout([wider_image], augmentation)
    faces = layout.faces
    assert faces.sample_index.tolist() == list(range(50))
    samples = OpenCvRenderer([wider_image], SIZE, IssueCollector()).render_layout(layout)
    for sample, xyxy, landmarks in zip(samples, faces.xyxy, faces.landmarks, strict=True):
        rows, columns = np.nonzero(sample[0].numpy() > 147)
        expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(xyxy, expected, atol=1.2)
        eye_to_eye = landmarks[1] - landmarks[0]
        eye_to_mouth = landmarks[3] - landmarks[0]
        assert np.linalg.det([eye_to_eye, eye_to_mouth]) > 0, "mirroring must swap the eyes"


def test_mask_dataset_alone_counts_as_fully_labeled(voc_image, mosaic_augmentation):
    assert sample_layout([voc_image], mosaic_augmentation).is_fully_labeled.all()


def test_only_wider_samples_count_as_fully_labeled(voc_image, wider_image, mosaic_augmentation):
    layout = sample_layout([voc_image, wider_image], mosaic_augmentation)
    assert 10 < layout.is_fully_labeled.sum() < 40
    assert (layout.image_index[layout.is_fully_labeled] == 1).all()
    assert (layout.image_index[~layout.is_fully_labeled] == 0).all()


def test_image_with_nine_faces_is_sampled_three_times_as_often(wider_image, mosaic_augmentation):
    group_image = replace(
        wider_image,
        xyxy=wider_image.xyxy.repeat(9, 0),
        label=wider_image.label.repeat(9, 0),
        landmarks=wider_image.landmarks.repeat(9, 0),
    )
    layout = sample_layout([wider_image, group_image], mosaic_augmentation, sample_count=1000)
    assert layout.image_index.mean() == pytest.approx(0.75, rel=0.03)
