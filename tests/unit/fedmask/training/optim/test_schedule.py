from dataclasses import replace

import pytest

from fedmask.training.optim.schedule import compute_learning_rates
from tests.helpers.config import load_training_config


@pytest.mark.parametrize(
    ("epoch", "optimizer", "factor"),
    [(5, "adam", 1), (9.9, "adam", 1), (10, "sgd", 10), (20, "sgd", 1), (40, "sgd", 0.1)],
)
def test_paper_schedule(epoch, optimizer, factor):
    recipe = load_training_config("model=drfl", "recipe=paper")
    rates = compute_learning_rates(recipe, epoch / recipe.epochs)
    assert rates.keys() == {optimizer, "muon"}
    assert rates[optimizer] == pytest.approx(factor * recipe.learning_rate)
    assert recipe.augment.zoom == (1, 1 / 0.8)


def test_rhf_rate_falls_by_a_third_every_three_epochs():
    recipe = load_training_config("model=rhf")
    rates = [compute_learning_rates(recipe, epoch / 20)["sgd"] for epoch in (2, 4, 7)]
    assert rates == pytest.approx([0.005, 0.005 * 0.67, 0.005 * 0.67**2])


@pytest.mark.parametrize(
    ("schedule", "expected"), [("cosine", [0.02, 0.505, 0.01]), ("constant", [1, 1, 1])]
)
def test_rate_at_start_middle_and_end(classifier_config, schedule, expected):
    recipe = replace(classifier_config, schedule=schedule, learning_rate=1)
    rates = [compute_learning_rates(recipe, progress)["adam"] for progress in (0, 0.5, 1)]
    assert rates == pytest.approx(expected)
