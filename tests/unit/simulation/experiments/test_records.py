from fedmask.common.schema import to_dict
from fedmask_simulation.experiments.records import EvaluationSet, FinalMetrics
from tests.helpers.simulation import make_round_metrics

METRICS = make_round_metrics(2, holdout_accuracy=0.25, dev={"accuracy": 0.5, "macro_f1": 0.4})


def test_get_metric():
    assert METRICS.get_metric(EvaluationSet.CLIENTS) == 0.25
    assert METRICS.get_metric(EvaluationSet.DEV) == 0.5
    assert METRICS.get_metric(EvaluationSet.DEV, "macro_f1") == 0.4
    assert METRICS.get_metric(EvaluationSet.DEV, "ap50") is None
    assert METRICS.get_metric(EvaluationSet.VAL) is None


def test_missing_report_is_absent_from_the_history_and_null_in_the_final_metrics():
    assert to_dict(METRICS) == {
        "round": 2,
        "absent": {},
        "accuracy": 0.25,
        "uploaded_bytes": 1000,
        "seconds": 0.5,
        "sites": 3,
        "dev": METRICS.dev,
    }
    final_metrics = to_dict(FinalMetrics.from_round(METRICS))
    assert final_metrics == {"rounds": 2, "accuracy": 0.25, "dev": METRICS.dev, "val": None}
