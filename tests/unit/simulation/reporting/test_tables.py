import numpy as np

from fedmask.common.schema import to_dict
from fedmask_simulation.experiments.records import EvaluationSet
from fedmask_simulation.reporting.curves import Curve, RunResult
from fedmask_simulation.reporting.tables import SummaryRow, build_round_rows, format_csv
from tests.helpers.simulation import make_run, make_run_record


def test_round_rows_have_the_columns_of_all_arms():
    results = [
        RunResult(make_run("Baseline"), make_run_record([0.5], macro_f1=0.4)),
        RunResult(make_run("Swept", {"lr": "0.1"}, seed=7), make_run_record([0.6, 0.7], ap=0.2)),
    ]
    assert format_csv(build_round_rows(results)).splitlines() == [
        "arm,lr,seed,round,sites,seconds,uploaded_bytes,"
        "val_accuracy,dev_accuracy,clients_accuracy,dev_macro_f1,local_loss,dev_ap",
        "Baseline,,0,1,3,0.5,1000,,0.5,,0.4,,",
        "Swept,0.1,7,1,3,0.5,1000,,0.6,,,,0.2",
        "Swept,0.1,7,2,3,0.5,1000,,0.7,,,,0.2",
    ]


def test_summary_row_has_only_what_the_run_had_and_measured():
    record = make_run_record([0.25, 0.5], ap50=0.75, confusion=[[1, 3, 0], [0, 2, 0], [0, 0, 0]])
    curve = Curve(make_run("Swept", {"lr": "0.1"}), np.array([[0.25, 0.5]]), [record])
    assert to_dict(SummaryRow.from_curve(curve, EvaluationSet.DEV)) == {
        "arm": "Swept",
        "variant": "lr=0.1",
        "seeds": 1,
        "accuracy": 0.5,
        "interval": None,
        "ap50": 0.75,
        "min_accuracy": 0.5,
        "max_accuracy": 0.5,
        "recall_no_mask": 0.25,
        "recall_mask": 1,
        "rounds": 2,
        "clients": 4,
        "sites": 3,
    }


def test_csv_escapes_formulas_but_not_negative_numbers():
    assert format_csv([{"arm": "=1+1", "delta": -1}]).splitlines() == ["arm,delta", "'=1+1,-1"]
