import pytest

from fedmask_simulation.deployment.aggregation import group_by_scenario
from fedmask_simulation.deployment.config import Arm
from fedmask_simulation.deployment.results import RunResult, Scores, View
from fedmask_simulation.deployment.targets import check_targets

START_ACCURACY = 0.8
START_RATE_ERROR = 0.05
CELLS = [(3, 50), (3, 400), (10, 50), (10, 400)]
SHARE_TITLE = "Share of central training's gain in accuracy, 10 sites of 400"


def make_results(arm, gains_by_seed, cell=(10, 400), *, rate_error=START_RATE_ERROR):
    """Build a run for each seed, with the same gains in all views. A list has one for each site."""
    results = []
    for seed, gains in enumerate(gains_by_seed):
        scores = [
            Scores(accuracy=START_ACCURACY + gain, macro_f1=0.7, mask_rate_error=rate_error)
            for gain in (gains if isinstance(gains, list) else [gains])
        ]
        results.append(
            RunResult(
                scenario="infrared",
                site_count=cell[0],
                label_count=cell[1],
                seed=seed,
                arm=arm,
                epsilon=8 if arm in (Arm.PRIVATE, Arm.NO_LABELS) else None,
                site_size=cell[1],
                version_count=1,
                duration_seconds=1,
                scores=dict.fromkeys(View, scores),
            )
        )
    return results


def find_target(title, *result_lists):
    results = [result for cell in CELLS for result in make_results(Arm.START, [0, 0, 0], cell)]
    results += [result for result_list in result_lists for result in result_list]
    (target,) = (item for item in check_targets(group_by_scenario(results)) if item.target == title)
    return target


@pytest.mark.parametrize(("gain", "is_met"), [(0.033, True), (0.031, False)])
def test_share_is_the_ratio_of_the_mean_gains(gain, is_met):
    private = make_results(Arm.PRIVATE, [gain - 0.004, gain, gain + 0.004])
    target = find_target(SHARE_TITLE, private, make_results(Arm.CENTRAL, [0.02, 0.04, 0.06]))
    assert (target.value, target.spread) == pytest.approx((gain / 0.04, 0.1))
    assert (target.is_met, target.is_complete) == (is_met, True)


def test_share_uses_only_the_seeds_that_both_arms_have():
    central = make_results(Arm.CENTRAL, [0.02, 0.1, 0.1])
    target = find_target(SHARE_TITLE, make_results(Arm.PRIVATE, [0.01]), central)
    assert (target.value, target.spread, target.is_complete) == (pytest.approx(0.5), None, False)


def test_share_of_a_loss_is_not_judged():
    central = make_results(Arm.CENTRAL, [-0.01] * 3)
    target = find_target(SHARE_TITLE, make_results(Arm.PRIVATE, [-0.02] * 3), central)
    assert (target.value, target.is_met) == (None, None)


def test_federation_without_labels_is_compared_with_the_labeled_one():
    target = find_target(
        "Share of the labeled federation's gain in accuracy, 10 sites of 400",
        make_results(Arm.NO_LABELS, [0.01] * 3),
        make_results(Arm.PRIVATE, [0.02] * 3),
        make_results(Arm.CENTRAL, [0.1] * 3),
    )
    assert (target.value, target.is_met) == (pytest.approx(0.5), True)


@pytest.mark.parametrize(("alone_spread", "is_met"), [(0.005, True), (0.015, False)])
def test_lead_must_exceed_the_spread_of_both_arms(alone_spread, is_met):
    private = make_results(Arm.PRIVATE, [0.01] * 3, (10, 50))
    alone = make_results(Arm.ALONE, [-alone_spread, 0, alone_spread], (10, 50))
    assert find_target("Lead over a site alone, 10 sites of 50", private, alone).is_met is is_met


def test_one_cell_decides_a_target_for_every_cell():
    good = [result for cell in CELLS[1:] for result in make_results(Arm.PRIVATE, [0] * 3, cell)]
    bad = make_results(Arm.PRIVATE, [-0.006] * 3, CELLS[0], rate_error=START_RATE_ERROR + 0.011)
    for title in ("Accuracy on undegraded faces, worst cell", "Error of the mask rate, worst cell"):
        partial = find_target(title, good)
        complete = find_target(title, good, bad)
        assert (partial.is_met, partial.is_complete) == (True, False)
        assert (complete.is_met, complete.is_complete) == (False, True)


def test_one_site_of_one_run_decides_never_worse():
    private = make_results(Arm.PRIVATE, [[0.05, 0.05], [0.05, -0.006], [0.05, 0.05]])
    target = find_target("A site with no labels, worst run", private)
    assert (target.value, target.is_met) == (pytest.approx(-0.006), False)
