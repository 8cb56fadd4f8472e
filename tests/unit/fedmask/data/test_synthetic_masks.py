import numpy as np
import pytest

from fedmask.data.synthetic_masks import draw_mask, extract_crops_with_synthetic_masks
from fedmask.vision.crops import extract_crops
from fedmask.vision.labels import UNLABELED, Label
from tests.helpers.datasets import make_annotated_image

FACE_BOX = np.array([20.0, 10, 80, 90])
LANDMARKS = np.array([[37.0, 38], [63, 38], [50, 54], [40, 70], [60, 70]])
# Row and column indices.
FOREHEAD = (20, 50)
NOSE = (53, 50)
CHIN = (89, 50)


def draw_white_mask(label, seed):
    black = np.zeros((110, 100, 3), np.uint8)
    rng = np.random.default_rng(seed)
    result = draw_mask(black, FACE_BOX, LANDMARKS, label, rng, texture=np.full_like(black, 255))
    assert not black.any()
    return result[..., 0] > 127


@pytest.mark.parametrize(("label", "covers_nose"), [(Label.mask, True), (Label.incorrect, False)])
def test_only_correct_mask_covers_nose(label, covers_nose):
    coverage = np.array([draw_white_mask(label, seed) for seed in range(20)])
    assert (coverage[:, *NOSE] == covers_nose).all()
    assert coverage[:, *CHIN].mean() > 0.7
    assert not coverage[:, *FOREHEAD].any()


def test_no_mask_draws_nothing():
    assert not draw_white_mask(Label.no_mask, seed=0).any()


def extract_examples(*, fraction, seed=0):
    """Extract from a labeled face, an eligible one, a small one and one without landmarks."""
    image = make_annotated_image(
        [[100, 10, 160, 90], FACE_BOX, [0, 0, 15, 15], FACE_BOX],
        [Label.incorrect, UNLABELED, UNLABELED, UNLABELED],
        landmarks=[LANDMARKS, LANDMARKS, LANDMARKS, LANDMARKS * np.nan],
    )
    bgr = np.random.default_rng(0).integers(0, 256, (100, 200, 3), np.uint8)
    rng = np.random.default_rng(seed)
    crops, labels = extract_crops_with_synthetic_masks(image, bgr, fraction=fraction, rng=rng)
    return crops, labels.tolist(), extract_crops(bgr, image.xyxy[:2])


def test_eligible_face_yields_one_crop_for_each_label():
    crops, labels, original_crops = extract_examples(fraction=1)
    assert labels == [Label.incorrect, *Label]
    np.testing.assert_array_equal(crops[:2], original_crops)
    for masked_crop in crops[2:]:
        assert 0.02 < (masked_crop != original_crops[1]).mean() < 0.6


def test_fraction_zero_yields_only_labeled_faces():
    crops, labels, original_crops = extract_examples(fraction=0)
    assert labels == [Label.incorrect]
    np.testing.assert_array_equal(crops, original_crops[:1])


def test_examples_are_seeded():
    first, repeated, other = (extract_examples(fraction=1, seed=seed)[0] for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, repeated)
    assert (first != other).any()
