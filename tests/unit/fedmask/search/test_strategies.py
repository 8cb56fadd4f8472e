import numpy as np
import pytest

from fedmask.models.srnet_layout import list_conv_layers
from fedmask.search.selection import select_finalist
from fedmask.search.strategies import (
    SearchProblem,
    run_evolution,
    run_random_search,
    score_plain,
)


def count_multiplications(architecture):
    return sum(
        shape.in_channels * shape.out_channels * (shape.kernel_size * side / shape.stride) ** 2
        for _, shape, side in list_conv_layers(architecture)
    )


def count_undilated(architecture):
    return architecture.conv_dilations.count(1)


@pytest.fixture
def problem(space):
    budget = 0.66 * count_multiplications(space.reference)
    return SearchProblem(space, count_undilated, count_multiplications, budget)


def test_evolution_beats_random_search_at_equal_cost_and_within_the_budget(problem):
    plain = problem.space.get_smallest()
    evolved = run_evolution(problem, 80, plain, np.random.default_rng(0))
    sampled = run_random_search(problem, 80, np.random.default_rng(0))
    assert len(evolved) == len(sampled) == 80
    assert all(map(problem.is_feasible, evolved | sampled))
    assert min(evolved.values()) < min(sampled.values())


def test_plain_baseline_includes_the_largest_feasible_size_of_each_width(problem):
    feasible = filter(problem.is_feasible, problem.space.list_plain())
    largest = {item.stage_widths: item for item in feasible}
    assert len(largest) == 3
    assert set(largest.values()) <= score_plain(problem).keys()


def test_finalist_is_chosen_by_measured_latency(space):
    first, second, third = space.list_plain()[:3]
    scores = {third: 0.3, first: 0.1, second: 0.2}
    latencies = {first: 0.7, second: 0.6, third: 0.5}
    arm = select_finalist(scores, latencies.get, 0.66)
    assert (arm.architecture, arm.latency, arm.validation_loss) == (second, 0.6, 0.2)
    assert select_finalist(scores, latencies.get, 0.4).architecture == third
