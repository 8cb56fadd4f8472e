import numpy as np
import pytest

from fedmask import Label
from fedmask.vision.labels import UNLABELED
from fedmask_client.models.gate import Verdict, compare_models

NO_MASK, MASK, INCORRECT = Label
CONFIDENT = 0.99
UNCERTAIN = 0.6


def compare_rows(*rows, crops_per_track=1):
    """Apply the gate to rows of (count, label, baseline class, candidate class, confidence)."""
    table = np.repeat([row[1:] for row in rows], [row[0] * crops_per_track for row in rows], axis=0)
    labels, old, new = table[:, :3].astype(int).T
    confidences = table[:, 3:]
    old_one_hot, new_one_hot = np.eye(3)[old], np.eye(3)[new]
    return compare_models(
        baseline=confidences * old_one_hot + (1 - confidences) * new_one_hot,
        candidate=new_one_hot,
        labels=labels,
        groups=np.arange(len(labels)) // crops_per_track,
    )


def make_unchanged_row(count, label=UNLABELED):
    return (count, label, MASK, MASK, CONFIDENT)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([make_unchanged_row(99)], Verdict.NO_EVIDENCE),
        ([make_unchanged_row(7, MASK)], Verdict.NO_EVIDENCE),
        ([make_unchanged_row(100)], Verdict.AGREES),
        ([make_unchanged_row(8, MASK)], Verdict.NOT_WORSE),
    ],
)
def test_minimum_evidence_counts_tracks(rows, expected):
    assert compare_rows(*rows, crops_per_track=3).verdict is expected


@pytest.mark.parametrize(
    ("changed_count", "confidence", "is_accepted"),
    [(2, CONFIDENT, True), (5, CONFIDENT, False), (2, UNCERTAIN, True), (5, UNCERTAIN, False)],
)
def test_every_change_counts_as_a_loss_on_an_easy_camera_without_labels(
    changed_count, confidence, is_accepted
):
    changed = (changed_count, UNLABELED, NO_MASK, MASK, confidence)
    assert compare_rows(make_unchanged_row(1000), changed).is_accepted is is_accepted


@pytest.mark.parametrize(("shift", "is_accepted"), [(0.001, True), (0.01, False)])
def test_easy_camera_rejects_a_shift_that_changes_no_sampled_prediction(shift, is_accepted):
    baseline = np.tile([0.02, 0.98, 0], (100, 1))
    decision = compare_models(
        baseline=baseline,
        candidate=baseline + np.array([shift, -shift, 0]),
        labels=np.full(100, UNLABELED),
        groups=np.arange(100),
    )
    assert decision.is_accepted is is_accepted


def test_domain_shift_allows_more_uncertain_changes():
    changed = (40, UNLABELED, NO_MASK, MASK, UNCERTAIN)
    assert not compare_rows(make_unchanged_row(1000), changed).is_accepted
    probabilities = np.tile([0.7, 0.3, 0], (1000, 1))
    candidate = probabilities.copy()
    candidate[:40] = [0, 1, 0]
    labels = np.full(1000, UNLABELED)
    decision = compare_models(
        baseline=probabilities, candidate=candidate, labels=labels, groups=np.arange(1000)
    )
    assert decision.verdict is Verdict.AGREES


def test_labels_override_confident_predictions():
    corrected = (10, NO_MASK, INCORRECT, NO_MASK, CONFIDENT)
    unlabeled = (50, UNLABELED, INCORRECT, NO_MASK, CONFIDENT)
    decision = compare_rows(make_unchanged_row(70, MASK), corrected, unlabeled)
    assert decision.verdict is Verdict.BETTER
    assert decision.measured_gain == pytest.approx(10 / 80)


def test_gain_on_hard_labels_does_not_excuse_confident_changes():
    hard_labels = [(20, NO_MASK, INCORRECT, NO_MASK, UNCERTAIN), make_unchanged_row(20, MASK)]
    assert compare_rows(*hard_labels, make_unchanged_row(600)).is_accepted
    changed = (40, UNLABELED, NO_MASK, INCORRECT, CONFIDENT)
    assert compare_rows(*hard_labels, make_unchanged_row(560), changed).verdict is Verdict.DISAGREES


def test_significant_loss_on_labels_is_harmful():
    decision = compare_rows(make_unchanged_row(70, MASK), (6, NO_MASK, NO_MASK, INCORRECT, 0.51))
    assert decision.verdict is Verdict.WORSE
    assert decision.is_harmful


def test_more_accurate_model_that_inflates_mask_rate_is_rejected():
    def compare_with_errors(wrong_class):
        corrected = (16, NO_MASK, INCORRECT, NO_MASK, UNCERTAIN)
        regressed = (8, NO_MASK, NO_MASK, wrong_class, UNCERTAIN)
        return compare_rows(make_unchanged_row(56, MASK), corrected, regressed)

    assert compare_with_errors(INCORRECT).is_accepted
    assert compare_with_errors(MASK).verdict is Verdict.RATE_ERROR


@pytest.mark.parametrize("label_count", [0, 10])
def test_large_rate_shift_needs_confirmation_by_labels(label_count):
    rows = [make_unchanged_row(label_count, MASK), make_unchanged_row(500)]
    shifted = (100, UNLABELED, NO_MASK, MASK, 0.501)
    assert compare_rows(*rows, shifted).verdict is Verdict.SHIFTS_RATE
    assert compare_rows(*rows, shifted, (8, MASK, NO_MASK, MASK, 0.501)).is_accepted


def test_candidate_with_nan_outputs_is_rejected():
    baseline = np.tile([1.0, 0, 0], (10, 1))
    decision = compare_models(
        baseline=baseline,
        candidate=baseline * np.nan,
        labels=np.zeros(10, int),
        groups=np.arange(10),
    )
    assert not decision.is_accepted


def test_few_significant_labels_outweigh_an_overconfident_baseline():
    rows = [make_unchanged_row(17, MASK), make_unchanged_row(60)]
    unlabeled = (20, UNLABELED, INCORRECT, NO_MASK, 0.85)
    assert not compare_rows(*rows, unlabeled).is_accepted
    assert compare_rows(*rows, unlabeled, (3, NO_MASK, INCORRECT, NO_MASK, 0.85)).is_accepted
