"""Evolution, and its baselines: each scores architectures within a latency budget."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedmask.common.progress import track_progress
from fedmask.models.config import SrnetConfig
from fedmask.search.space import SearchSpace, choose_item

type Scores = dict[SrnetConfig, float]
"""The validation loss of each architecture, in the order of scoring."""

# A random candidate is the slowest of this many samples that fit, so it uses most of the budget.
_SAMPLES_PER_CANDIDATE = 8
_MAX_DRAW_COUNT = 200
_RANDOM_FRACTION = 0.15  # of evolution's candidates, which form its first population
_PARENT_COUNT = 4
_PLAIN_SIZES_PER_WIDTH = 5
_PLAIN_LATENCY_TOLERANCE = 1.1


@dataclass(frozen=True)
class SearchProblem:
    """Minimize `compute_loss` in `space`, subject to `predict_latency` <= `latency_budget`."""

    space: SearchSpace
    compute_loss: Callable[[SrnetConfig], float]
    predict_latency: Callable[[SrnetConfig], float]
    latency_budget: float

    def is_feasible(self, architecture: SrnetConfig) -> bool:
        """Return whether the predicted latency is within the budget."""
        return self.predict_latency(architecture) <= self.latency_budget


def score_plain(problem: SearchProblem) -> Scores:
    """Score the plain layout at each width, with the largest input sizes that may fit the budget.

    Some exceed it, so that no error of `predict_latency` excludes the best baseline.
    """
    max_latency = _PLAIN_LATENCY_TOLERANCE * problem.latency_budget
    by_widths: dict[tuple[int, ...], list[SrnetConfig]] = {}
    for architecture in problem.space.list_plain():
        if problem.predict_latency(architecture) <= max_latency:
            by_widths.setdefault(architecture.stage_widths, []).append(architecture)
    candidates = [item for row in by_widths.values() for item in row[-_PLAIN_SIZES_PER_WIDTH:]]
    return _score_architectures(problem, [problem.space.get_smallest(), *candidates])


def run_random_search(problem: SearchProblem, count: int, rng: np.random.Generator) -> Scores:
    """Score `count` independent samples, or fewer if the budget admits too few."""
    scores: Scores = {}
    draw = partial(problem.space.sample, rng)
    for _ in track_progress(range(count), "Random search", count):
        if samples := _draw_new_feasible(draw, problem, scores, _SAMPLES_PER_CANDIDATE):
            candidate = max(samples, key=problem.predict_latency)
            scores[candidate] = problem.compute_loss(candidate)
    return scores or _score_architectures(problem, [problem.space.get_smallest()])


def run_evolution(
    problem: SearchProblem, count: int, plain: SrnetConfig, rng: np.random.Generator
) -> Scores:
    """Start from the architecture `plain` and random ones, and mutate the best few.

    The result has at most `count` scores, as that of `run_random_search`.
    """
    scores = _score_architectures(problem, [plain])
    scores |= run_random_search(problem, max(int(_RANDOM_FRACTION * count), 1), rng)

    def draw_child() -> SrnetConfig:
        parent = choose_item(rank_architectures(scores)[:_PARENT_COUNT], rng)
        return problem.space.mutate(parent, rng)

    child_count = count - len(scores)
    for _ in track_progress(range(child_count), "Evolution", child_count):
        for child in _draw_new_feasible(draw_child, problem, scores, 1):
            scores[child] = problem.compute_loss(child)
    return scores


def rank_architectures(scores: Scores) -> list[SrnetConfig]:
    """Return the architectures by increasing loss."""
    return sorted(scores, key=scores.__getitem__)


def _score_architectures(problem: SearchProblem, architectures: list[SrnetConfig]) -> Scores:
    return {architecture: problem.compute_loss(architecture) for architecture in architectures}


def _draw_new_feasible(
    draw: Callable[[], SrnetConfig], problem: SearchProblem, scores: Scores, count: int
) -> list[SrnetConfig]:
    """Return up to `count` results of `draw` that fit the budget and have no score yet."""
    architectures = []
    for _ in range(_MAX_DRAW_COUNT):
        architecture = draw()
        if architecture not in scores and problem.is_feasible(architecture):
            architectures.append(architecture)
            if len(architectures) == count:
                break
    return architectures
