"""Statistics over the seeds of each scenario, cell and variant."""

import statistics
from collections.abc import Iterable, Sequence
from enum import StrEnum, auto
from typing import NamedTuple, Self

from fedmask_simulation.deployment.config import Arm
from fedmask_simulation.deployment.results import Cell, RunResult, Variant, View

START = Variant(Arm.START)


class Metric(StrEnum):
    """The fields of `Scores`."""

    ACCURACY = auto()
    MACRO_F1 = auto()
    MASK_RATE_ERROR = auto()


class Estimate(NamedTuple):
    """A mean over seeds. `spread` is their sample standard deviation, or None for one seed."""

    mean: float
    spread: float | None
    seed_count: int

    @classmethod
    def from_values(cls, values: Iterable[float]) -> Self | None:
        """Summarize one value for each seed, or return None if there is none."""
        values = list(values)
        if not values:
            return None
        spread = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.fmean(values), spread, len(values))


class ScenarioResults:
    """The finished runs of one scenario. Any of them may be missing.

    Attributes:
        cells: The cells that have a run, in order.
        variants: The variants that have a run, in order of their arm and falling epsilon.
    """

    def __init__(self, results: Sequence[RunResult]) -> None:
        self._results = results
        self.cells = sorted({result.cell for result in results})
        self.variants = sort_variants(result.variant for result in results)

    def get_site_size(self, cell: Cell) -> int:
        """Return the number of labels that each site of `cell` really had."""
        return next(result.site_size for result in self._results if result.cell == cell)

    def list_site_values(
        self, cell: Cell, variant: Variant, view: View, metric: Metric = Metric.ACCURACY
    ) -> dict[int, list[float]]:
        """Return the metric of each sampled site, by seed."""
        return {
            result.seed: [getattr(scores, metric) for scores in result.scores[view]]
            for result in self._results
            if result.cell == cell and result.variant == variant and view in result.scores
        }

    def compute_values(
        self, cell: Cell, variant: Variant, view: View, metric: Metric = Metric.ACCURACY
    ) -> dict[int, float]:
        """Return the mean of the metric over the sampled sites, by seed."""
        site_values = self.list_site_values(cell, variant, view, metric)
        return {seed: statistics.fmean(values) for seed, values in site_values.items()}

    def compute_gains(
        self, cell: Cell, variant: Variant, view: View, metric: Metric = Metric.ACCURACY
    ) -> dict[int, float]:
        """Return the metric minus the starting model's, by seed."""
        start = self.compute_values(cell, START, view, metric)
        values = self.compute_values(cell, variant, view, metric)
        return {seed: value - start[seed] for seed, value in values.items() if seed in start}


def group_by_scenario(results: Sequence[RunResult]) -> dict[str, ScenarioResults]:
    """Return the results of each scenario by its name."""
    names = sorted({result.scenario for result in results})
    return {name: ScenarioResults([r for r in results if r.scenario == name]) for name in names}


def sort_variants(variants: Iterable[Variant]) -> list[Variant]:
    """Return the distinct `variants`, in order of their arm and falling epsilon."""
    return sorted(set(variants), key=lambda item: (list(Arm).index(item.arm), -(item.epsilon or 0)))
