import numpy as np
import pytest

from fedmask.evaluation.detection import compute_miss_rate_and_f1


def test_true_positives_after_a_false_positive_count_at_the_later_reference_points():
    """One false positive is 0.05 per image. The three reference points below miss 3 of 4 faces."""
    scores = np.array([0.4, 0.9, 0.8, 0.7])
    is_true_positive = np.array([True, True, False, True])
    rates = compute_miss_rate_and_f1(scores, is_true_positive, face_count=4, image_count=20)
    assert rates.log_average_miss_rate == pytest.approx(0.75 ** (3 / 9) * 0.25 ** (6 / 9))
    assert rates.f1 == pytest.approx(2 * 2 / (3 + 4))


def test_miss_rate_and_f1_without_detections():
    rates = compute_miss_rate_and_f1(np.empty(0), np.empty(0, bool), face_count=4, image_count=20)
    assert rates.log_average_miss_rate == 1
    assert rates.f1 == 0
