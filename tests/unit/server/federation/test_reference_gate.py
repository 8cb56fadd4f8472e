import numpy as np
import pytest

from fedmask.data.face_crops import FaceCrops
from fedmask.vision.labels import Label
from fedmask_server.federation.reference_gate import find_reference_regression
from fedmask_server.federation.reference_sets import ReferenceSet

LABELS = np.arange(1000) % 2


def make_predictions(false_masks=0, missed_masks=0):
    predictions = LABELS.copy()
    predictions[np.flatnonzero(Label.no_mask == LABELS)[:false_masks]] = Label.mask
    predictions[np.flatnonzero(Label.mask == LABELS)[:missed_masks]] = Label.no_mask
    return predictions


def find_regression(candidate, published, start, face_count=1000):
    """Compare models that are given as their counts of false and missed masks."""
    faces = FaceCrops(np.empty((face_count, 0)), LABELS[:face_count], np.arange(face_count))
    errors = {"candidate": candidate, "published": published, "start": start}
    predictions = {name: make_predictions(*counts)[:face_count] for name, counts in errors.items()}
    return find_reference_regression(ReferenceSet("the set", faces), 0.005, **predictions)


@pytest.mark.parametrize(
    ("candidate", "published", "start", "expected"),
    [
        ((30, 30), (20, 20), (40, 40), "accuracy is 2.0 points lower than the published model's"),
        ((26, 26), (23, 23), (20, 20), "accuracy is 1.2 points lower than the starting model's"),
        ((40, 0), (20, 20), (20, 20), "mask rate is 4.0 points higher than the published model's"),
        ((51, 51), (50, 50), (20, 20), "than the starting model's"),
    ],
    ids=["loss", "accumulated_loss", "mask_rate_shift", "further_loss"],
)
def test_regression_is_described(candidate, published, start, expected):
    assert find_regression(candidate, published, start).endswith(expected)


@pytest.mark.parametrize(
    ("candidate", "published", "start"),
    [
        ((23, 23), (20, 20), (20, 20)),
        ((20, 20), (40, 0), (40, 0)),
        ((45, 45), (50, 50), (20, 20)),
    ],
    ids=["within_the_margin", "corrected_mask_rate", "recovery"],
)
def test_harmless_candidate_passes(candidate, published, start):
    assert find_regression(candidate, published, start) is None


def test_small_set_allows_one_error_and_not_three():
    assert find_regression((1, 0), (0, 0), (0, 0), face_count=30) is None
    assert find_regression((2, 1), (0, 0), (0, 0), face_count=30)


def test_models_near_chance_are_not_compared(caplog):
    assert find_regression((300, 300), (500, 0), (240, 240)) is None
    assert "near chance on the set" in caplog.text
