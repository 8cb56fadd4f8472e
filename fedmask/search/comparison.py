"""The comparison of the searched architecture with its baselines, over several seeds."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fedmask.common.schema import schema
from fedmask.models.config import SrnetConfig

ArmName = Literal["searched", "random", "plain", "reference"]

MAX_MATCHING_LATENCY = 2 / 3


@schema
class Trial:
    """The holdout metrics of one architecture after training with `seed`."""

    seed: int
    accuracy: float
    macro_f1: float


@schema
class Arm:
    """One architecture of the comparison.

    Attributes:
        latency: Measured in int8, relative to the reference.
        validation_loss: With the supernet's weights.
        candidate_losses: The validation loss of every candidate of its strategy, in order.
    """

    architecture: SrnetConfig
    latency: float
    validation_loss: float
    candidate_losses: tuple[float, ...]
    trials: tuple[Trial, ...] = ()


@dataclass(frozen=True)
class ArmSummary:
    """An arm's means over its trials, and the sample standard deviation of its accuracy."""

    name: ArmName
    latency: float
    accuracy: float
    accuracy_std: float
    macro_f1: float


@dataclass(frozen=True)
class Verdict:
    """The result of the search. If the first two fields are false, it is a null result.

    A difference in mean accuracy counts if it exceeds the larger standard deviation of its arms.

    Attributes:
        beats_plain: It is more accurate than the plain layout within the same latency budget.
        matches_reference: It is no less accurate than the reference, at up to 2/3 of its latency.
        beats_random: It is more accurate than the result of random search.
    """

    beats_plain: bool
    matches_reference: bool
    beats_random: bool


def summarize_arms(arms: Mapping[ArmName, Arm]) -> list[ArmSummary]:
    """Summarize arms that have at least two trials each."""
    return [
        ArmSummary(
            name=name,
            latency=arm.latency,
            accuracy=statistics.mean(trial.accuracy for trial in arm.trials),
            accuracy_std=statistics.stdev(trial.accuracy for trial in arm.trials),
            macro_f1=statistics.mean(trial.macro_f1 for trial in arm.trials),
        )
        for name, arm in arms.items()
    ]


def compute_verdict(summaries: Sequence[ArmSummary]) -> Verdict:
    """Compare the arm `searched` with the three others."""
    by_name = {summary.name: summary for summary in summaries}
    searched = by_name["searched"]
    is_fast = searched.latency <= MAX_MATCHING_LATENCY
    return Verdict(
        beats_plain=_is_more_accurate(searched, by_name["plain"]),
        matches_reference=is_fast and not _is_more_accurate(by_name["reference"], searched),
        beats_random=_is_more_accurate(searched, by_name["random"]),
    )


def _is_more_accurate(first: ArmSummary, second: ArmSummary) -> bool:
    return first.accuracy - second.accuracy > max(first.accuracy_std, second.accuracy_std)
