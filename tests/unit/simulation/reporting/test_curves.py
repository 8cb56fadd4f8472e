from dataclasses import replace

import numpy as np
import pytest

from fedmask_simulation.experiments.records import EvaluationSet
from fedmask_simulation.reporting.curves import (
    Curve,
    RunResult,
    compute_curves,
    select_evaluation_set,
)
from tests.helpers.simulation import make_round_metrics, make_run, make_run_record


def test_margin_is_students_interval():
    curve = Curve(make_run(), np.array([[0.4], [0.5], [0.6]]))
    assert curve.mean == pytest.approx([0.5])
    assert curve.margin == pytest.approx([4.303 * 0.1 / 3**0.5], abs=1e-4)


@pytest.mark.parametrize("accuracy", [[[0.8]], [[0.692], [1.0]]], ids=["one seed", "± 195.5"])
def test_too_few_seeds_have_no_margin(accuracy):
    assert np.isnan(Curve(make_run(), np.array(accuracy)).margin).all()


def test_seeds_are_grouped_and_a_shorter_run_repeats_its_last_accuracy():
    results = [
        RunResult(make_run("A", seed=0), make_run_record([0.1, 0.2, 0.3])),
        RunResult(make_run("B", seed=0), make_run_record([None])),
        RunResult(make_run("A", seed=1), make_run_record([0.5, 0.9])),
    ]
    first, second = compute_curves(results, EvaluationSet.DEV)
    assert first.run is results[0].run
    assert first.accuracy.tolist() == [[0.1, 0.2, 0.3], [0.5, 0.9, 0.9]]
    assert first.records == [results[0].record, results[2].record]
    assert np.isnan(second.accuracy).all()


def test_evaluation_set_is_the_most_common_and_then_the_preferred():
    def make_result(**values):
        record = replace(make_run_record([]), history=[make_round_metrics(**values)])
        return RunResult(make_run(), record)

    with_both = make_result(holdout_accuracy=0.5, val={"accuracy": 0.5})
    with_holdout = make_result(holdout_accuracy=0)
    assert select_evaluation_set([with_both]) is EvaluationSet.VAL
    assert select_evaluation_set([with_both, with_holdout]) is EvaluationSet.CLIENTS
