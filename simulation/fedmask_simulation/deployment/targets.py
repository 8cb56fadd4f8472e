"""The targets that a deployment should meet, and whether the results meet them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import partial
from typing import Annotated, NamedTuple

from pydantic import Field

from fedmask_simulation.deployment.aggregation import (
    START,
    Estimate,
    Metric,
    ScenarioResults,
    sort_variants,
)
from fedmask_simulation.deployment.config import Arm, ScenarioKind
from fedmask_simulation.deployment.results import Cell, Variant, View

MIN_SEED_COUNT = 3
MIN_REFERENCE_GAIN = 0.005
"""A share of a smaller gain would be mostly noise, so it is not judged."""

_FEW_LARGE_SITES = Cell(3, 400)
_MANY_LARGE_SITES = Cell(10, 400)
_MANY_SMALL_SITES = Cell(10, 50)
_TARGET_CELLS = (Cell(3, 50), _FEW_LARGE_SITES, _MANY_SMALL_SITES, _MANY_LARGE_SITES)
_MIN_INFRARED_GAIN = 0.02
_MAX_ACCURACY_LOSS = 0.005
_MAX_RATE_ERROR_INCREASE = 0.01


class Unit(StrEnum):
    """How a value is shown. Both are stored as fractions."""

    SHARE = auto()
    POINTS = auto()


class _Finding(NamedTuple):
    estimate: Estimate
    is_met: bool | None
    has_all_cells: bool = True


class _Target(NamedTuple):
    title: str
    requirement: str
    unit: Unit
    measure: Callable[[ScenarioResults, Variant], _Finding | None]
    scenario: str | None = None


@dataclass(frozen=True, kw_only=True)
class TargetResult:
    """One target in one scenario.

    Attributes:
        variant: The name of the variant that it is measured for.
        value: The mean over seeds; for "never", the worst single site of any run.
        spread: The standard deviation over seeds; None if there is only one.
        is_met: None if the gain that `value` is a share of is below `MIN_REFERENCE_GAIN`.
        is_complete: Whether all its cells have `MIN_SEED_COUNT` seeds.
    """

    variant: str
    scenario: str
    target: str
    requirement: str
    unit: Unit
    value: float | None
    spread: float | None
    seed_count: Annotated[int, Field(serialization_alias="seeds")]
    is_met: Annotated[bool | None, Field(serialization_alias="met")]
    is_complete: Annotated[bool, Field(serialization_alias="complete")]


def check_targets(scenarios: Mapping[str, ScenarioResults]) -> list[TargetResult]:
    """Check each target that there are results for, in order of variant, target and scenario."""
    variants = sort_variants(item for results in scenarios.values() for item in results.variants)
    return [
        _create_result(variant, name, target, finding)
        for variant in variants
        for target in _TARGETS.get(variant.arm, [])
        for name, results in scenarios.items()
        if target.scenario in (None, name) and (finding := target.measure(results, variant))
    ]


def _create_result(
    variant: Variant, scenario: str, target: _Target, finding: _Finding
) -> TargetResult:
    estimate = finding.estimate
    result = TargetResult(
        variant=variant.name,
        scenario=scenario,
        target=target.title,
        requirement=target.requirement,
        unit=target.unit,
        value=estimate.mean,
        spread=estimate.spread,
        seed_count=estimate.seed_count,
        is_met=finding.is_met,
        is_complete=finding.has_all_cells and estimate.seed_count >= MIN_SEED_COUNT,
    )
    return replace(result, value=None, spread=None) if finding.is_met is None else result


def _create_share_target(
    cell: Cell, metric: Metric, min_share: float, reference_arm: Arm, view: View = View.MODEL
) -> _Target:
    """Require a fraction of the gain of `reference_arm`'s model, over the seeds that both have."""

    def measure(results: ScenarioResults, variant: Variant) -> _Finding | None:
        reference = Variant(
            reference_arm, variant.epsilon if reference_arm is Arm.PRIVATE else None
        )
        gains = results.compute_gains(cell, variant, view, metric)
        reference_gains = results.compute_gains(cell, reference, View.MODEL, metric)
        seeds = gains.keys() & reference_gains.keys()
        reference_gain = Estimate.from_values(reference_gains[seed] for seed in seeds)
        if reference_gain is None:
            return None
        if reference_gain.mean < MIN_REFERENCE_GAIN:
            return _Finding(reference_gain, is_met=None)
        share = Estimate.from_values(gains[seed] / reference_gain.mean for seed in seeds)
        # A share is a ratio of face counts, so it can equal its target up to rounding.
        return share and _Finding(share, round(share.mean, 9) >= min_share)

    owner = "central training's" if reference_arm is Arm.CENTRAL else "the labeled federation's"
    metric_name = "accuracy" if metric is Metric.ACCURACY else "macro-F1"
    title = f"Share of {owner} gain in {metric_name}, {_format_cell(cell)}{_format_view(view)}"
    return _Target(title, f"at least {min_share:.0%}", Unit.SHARE, measure)


def _measure_gain(results: ScenarioResults, variant: Variant, *, view: View) -> _Finding | None:
    gain = Estimate.from_values(results.compute_gains(_FEW_LARGE_SITES, variant, view).values())
    return gain and _Finding(gain, gain.mean >= _MIN_INFRARED_GAIN)


def _measure_lead(results: ScenarioResults, variant: Variant, *, view: View) -> _Finding | None:
    """Compare with a lone site's live model. The spread is the larger of the two arms'."""
    joined = results.compute_values(_MANY_SMALL_SITES, variant, view)
    alone = results.compute_values(_MANY_SMALL_SITES, Variant(Arm.ALONE), View.LABELED_SITE)
    seeds = joined.keys() & alone.keys()
    first, second = (Estimate.from_values(arm[seed] for seed in seeds) for arm in (joined, alone))
    if first is None or second is None:
        return None
    spread = max(first.spread or 0, second.spread or 0)
    lead = Estimate(first.mean - second.mean, spread if len(seeds) > 1 else None, len(seeds))
    return _Finding(lead, lead.mean > spread)


def _measure_worst_cell(
    results: ScenarioResults, variant: Variant, *, view: View, metric: Metric
) -> _Finding | None:
    estimates = {
        cell: estimate
        for cell in results.cells
        if (
            estimate := Estimate.from_values(
                results.compute_gains(cell, variant, view, metric).values()
            )
        )
    }
    if not estimates:
        return None
    if metric is Metric.MASK_RATE_ERROR:
        worst = max(estimates.values(), key=lambda estimate: estimate.mean)
        is_met = worst.mean <= _MAX_RATE_ERROR_INCREASE
    else:
        worst = min(estimates.values(), key=lambda estimate: estimate.mean)
        is_met = worst.mean >= -_MAX_ACCURACY_LOSS
    return _Finding(worst, is_met, _has_all_cells(results, variant, view))


def _measure_worst_site(
    results: ScenarioResults, variant: Variant, *, view: View
) -> _Finding | None:
    gains = []
    seeds = set()
    for cell in results.cells:
        start = results.compute_values(cell, START, view)
        for seed, accuracies in results.list_site_values(cell, variant, view).items():
            if seed in start:
                gains.append(min(accuracies) - start[seed])
                seeds.add(seed)
    if not gains:
        return None
    worst = Estimate(min(gains), None, len(seeds))
    return _Finding(
        worst, worst.mean >= -_MAX_ACCURACY_LOSS, _has_all_cells(results, variant, view)
    )


def _has_all_cells(results: ScenarioResults, variant: Variant, view: View) -> bool:
    seed_counts = (len(results.compute_gains(cell, variant, view)) for cell in _TARGET_CELLS)
    return min(seed_counts) >= MIN_SEED_COUNT


def _format_cell(cell: Cell) -> str:
    return f"{cell.site_count} sites of {cell.label_count}"


def _format_view(view: View) -> str:
    return "" if view is View.MODEL else ", live"


def _list_gain_targets(view: View) -> list[_Target]:
    return [
        _create_share_target(_MANY_LARGE_SITES, Metric.ACCURACY, 0.8, Arm.CENTRAL, view),
        _create_share_target(_MANY_LARGE_SITES, Metric.MACRO_F1, 0.6, Arm.CENTRAL, view),
        _create_share_target(_FEW_LARGE_SITES, Metric.ACCURACY, 0.6, Arm.CENTRAL, view),
        _Target(
            f"Gain in accuracy, {_format_cell(_FEW_LARGE_SITES)}{_format_view(view)}",
            f"at least {100 * _MIN_INFRARED_GAIN:+g}",
            Unit.POINTS,
            partial(_measure_gain, view=view),
            ScenarioKind.INFRARED,
        ),
        _Target(
            f"Lead over a site alone, {_format_cell(_MANY_SMALL_SITES)}{_format_view(view)}",
            "above the spread",
            Unit.POINTS,
            partial(_measure_lead, view=view),
        ),
    ]


def _create_loss_target(
    title: str, measure: Callable[[ScenarioResults, Variant], _Finding | None]
) -> _Target:
    return _Target(title, f"at least {-100 * _MAX_ACCURACY_LOSS:+g}", Unit.POINTS, measure)


def _create_rate_target(view: View) -> _Target:
    return _Target(
        f"Error of the mask rate, worst cell{_format_view(view)}",
        f"at most {100 * _MAX_RATE_ERROR_INCREASE:+g}",
        Unit.POINTS,
        partial(_measure_worst_cell, view=view, metric=Metric.MASK_RATE_ERROR),
    )


_UNLABELED_SITE_TARGET = _create_loss_target(
    "A site with no labels, worst run", partial(_measure_worst_site, view=View.UNLABELED_SITE)
)
_NEVER_WORSE_TARGETS = [
    _create_loss_target(
        "Accuracy on undegraded faces, worst cell",
        partial(_measure_worst_cell, view=View.UNDEGRADED, metric=Metric.ACCURACY),
    ),
    _create_rate_target(View.MODEL),
    _UNLABELED_SITE_TARGET,
    _create_loss_target(
        "A site with no labels in daylight, worst run",
        partial(_measure_worst_site, view=View.DAYLIGHT_SITE),
    ),
]
_LABELED_FEDERATION_TARGETS = [
    *_list_gain_targets(View.MODEL),
    *_NEVER_WORSE_TARGETS,
    *_list_gain_targets(View.LABELED_SITE),
    _create_rate_target(View.LABELED_SITE),
]
_TARGETS = {
    Arm.PRIVATE: _LABELED_FEDERATION_TARGETS,
    Arm.FULL_MODEL: _LABELED_FEDERATION_TARGETS,
    Arm.NO_LABELS: [
        _create_share_target(_MANY_LARGE_SITES, Metric.ACCURACY, 1 / 3, Arm.PRIVATE),
        _create_share_target(_FEW_LARGE_SITES, Metric.ACCURACY, 1 / 3, Arm.PRIVATE),
        *_NEVER_WORSE_TARGETS,
    ],
    Arm.ALONE_NO_LABELS: [_UNLABELED_SITE_TARGET, _create_rate_target(View.UNLABELED_SITE)],
}
