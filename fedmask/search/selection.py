"""Choosing the four architectures that the search compares."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fedmask.common.logging import logger
from fedmask.common.schema import schema
from fedmask.models.config import SrnetConfig
from fedmask.search.comparison import Arm, ArmName
from fedmask.search.config import SearchJobConfig
from fedmask.search.latency import LatencyMeter, LatencyTable
from fedmask.search.space import SearchSpace
from fedmask.search.strategies import (
    Scores,
    SearchProblem,
    rank_architectures,
    run_evolution,
    run_random_search,
    score_plain,
)

_RANDOM_PROBE_COUNT = 8
_MAX_FINALIST_COUNT = 20


@schema
class Selection:
    """The arms of the comparison.

    Attributes:
        reference_milliseconds: The int8 time for one crop at a relative latency of 1.
        latency_table_error: The mean relative error of the table on the networks it is fitted to.
    """

    reference_milliseconds: float
    latency_table_error: float
    arms: dict[ArmName, Arm]


def select_architectures(
    space: SearchSpace,
    compute_loss: Callable[[SrnetConfig], float],
    meter: LatencyMeter,
    config: SearchJobConfig,
) -> Selection:
    """Run each strategy, and keep its best candidate whose measured latency is in the budget."""
    probe_rng, evolution_rng, random_rng = np.random.default_rng(config.seed).spawn(3)
    count = config.candidate_count
    probes = [space.sample(probe_rng) for _ in range(min(_RANDOM_PROBE_COUNT, count))]
    table = LatencyTable(meter, [space.reference, space.get_smallest(), *probes])
    logger.info("The latency table has a mean error of %.1f%%", 100 * table.mean_relative_error)

    problem = SearchProblem(space, compute_loss, table.predict, config.latency_budget)
    select = partial(
        select_finalist, measure_latency=meter.measure, latency_budget=config.latency_budget
    )
    plain = select(score_plain(problem))
    arms: dict[ArmName, Arm] = {
        "searched": select(run_evolution(problem, count, plain.architecture, evolution_rng)),
        "random": select(run_random_search(problem, count, random_rng)),
        "plain": plain,
        "reference": select({space.reference: compute_loss(space.reference)}),
    }
    return Selection(
        reference_milliseconds=meter.measure_reference_milliseconds(),
        latency_table_error=table.mean_relative_error,
        arms=arms,
    )


def select_finalist(
    scores: Scores, measure_latency: Callable[[SrnetConfig], float], latency_budget: float
) -> Arm:
    """Return the best of the top candidates that is within `latency_budget`, or the fastest."""
    finalists = rank_architectures(scores)[:_MAX_FINALIST_COUNT]
    feasible = (item for item in finalists if measure_latency(item) <= latency_budget)
    architecture = next(feasible, None) or min(finalists, key=measure_latency)
    return Arm(
        architecture=architecture,
        latency=measure_latency(architecture),
        validation_loss=scores[architecture],
        candidate_losses=tuple(round(loss, 4) for loss in scores.values()),
    )
