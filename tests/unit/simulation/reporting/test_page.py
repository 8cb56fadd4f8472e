import re

import yaml

from fedmask_simulation.experiments.records import EvaluationSet
from fedmask_simulation.experiments.sweeps import plan_sweep
from fedmask_simulation.reporting.curves import RunResult, compute_curves
from fedmask_simulation.reporting.page import render_page
from fedmask_simulation.reporting.tables import SummaryRow
from tests.helpers.simulation import make_run, make_run_record


def render_results(results):
    curves = compute_curves(results, EvaluationSet.DEV)
    rows = [SummaryRow.from_curve(curve, EvaluationSet.DEV) for curve in curves]
    return render_page(plan_sweep([]), results, rows, EvaluationSet.DEV, [b"png"])


def test_page_separates_common_settings_from_those_of_each_run():
    results = [
        RunResult(make_run(seed=seed), make_run_record([value], settings={"lr": 1, "seed": seed}))
        for seed, value in enumerate([0.5, 0.52])
    ]
    page = render_results(results)
    common, by_run = map(yaml.safe_load, re.findall("<pre>(.*?)</pre>", page, re.DOTALL))
    assert common == {"lr": 1, "model": {"kind": "srnet"}, "clients": 4}
    assert by_run == {"Federated, seed 0": {"seed": 0}, "Federated, seed 1": {"seed": 1}}
    assert "<td>51.0% ± 12.7</td>" in page
    assert "<td>50.0 to 52.0%</td>" in page
    assert "AP50" not in page


def test_page_has_detection_columns_and_escapes_names():
    record = make_run_record([0.5], ap50=0.75, ap75=0.5, ap=0.25)
    page = render_results([RunResult(make_run("<b>"), record)])
    assert re.findall("<t[dh]>(.*?)</t[dh]>", page)[:20] == [
        *["Arm", "Variant", "Accuracy", "AP50", "AP75", "mAP", "Seeds"],
        *["Rounds", "Clients", "In a round"],
        *["&lt;b&gt;", "", "50.0%", "0.750", "0.500", "0.250", "1", "1", "4", "3"],
    ]
    assert "There is one seed" in page
