import numpy as np
import pytest

from fedmask.common.schema import to_dict
from fedmask.evaluation.classification import (
    compute_average_precision,
    compute_calibration_error,
    compute_classification_report,
)


def test_report_values_and_json_keys():
    probabilities = np.array([[0.9, 0.1, 0], [0.4, 0.6, 0], [0.2, 0.8, 0], [0.45, 0.55, 0]])
    report = compute_classification_report(np.array([0, 0, 1, 1]), probabilities)
    assert to_dict(report) == {
        "faces": 4,
        "accuracy": 0.75,
        "macro_f1": pytest.approx((2 / 3 + 4 / 5) / 2),
        "map": pytest.approx((1 + 2 / 3) / 2),
        "map_mask_vs_no_mask": pytest.approx((1 + 2 / 3) / 2),
        "calibration_error": pytest.approx((0.1 + 0.6 + 0.2 + 0.45) / 4),
        "loss": pytest.approx(-np.log([0.9, 0.4, 0.8, 0.55]).mean()),
        "confusion": [[1, 1, 0], [0, 2, 0], [0, 0, 0]],
    }


def test_binary_map_ignores_incorrect_class():
    probabilities = np.array([[0.2, 0.1, 0.7], [0.3, 0.7, 0], [1, 0, 0]])
    report = compute_classification_report(np.array([0, 1, 2]), probabilities)
    assert report.binary_mean_ap == 1
    assert report.mean_ap < 1
    assert compute_classification_report(np.array([2]), probabilities[:1]).binary_mean_ap is None


def test_tied_scores_give_base_rate():
    assert compute_average_precision(np.array([True, False, False, False]), np.ones(4)) == 0.25


def test_calibrated_bin_has_no_error():
    probabilities = np.tile([0.75, 0.25, 0], (4, 1))
    assert compute_calibration_error(np.array([0, 0, 0, 1]), probabilities) == 0
