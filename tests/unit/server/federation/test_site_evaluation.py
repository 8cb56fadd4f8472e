import numpy as np
import pytest

from fedmask.federation.evaluation import EvaluationTable
from fedmask_server.federation.site_evaluation import estimate_accuracies, find_site_regression

MARGIN = 0.005


def sample_tables(probabilities, noise_multiplier, group_count=200):
    rng = np.random.default_rng(0)
    return [
        EvaluationTable(*cells).add_noise(rng.normal(size=4), noise_multiplier)
        for cells in rng.multinomial(group_count, probabilities, 500).tolist()
    ]


def compute_veto_rate(tables, *, allow_for_uncertainty=True):
    vetoes = [
        find_site_regression(table, MARGIN, allow_for_uncertainty=allow_for_uncertainty)
        for table in tables
    ]
    return np.mean([veto is not None for veto in vetoes])


@pytest.mark.parametrize("noise_multiplier", [0, 3, 10])
def test_intervals_cover_the_true_accuracies(noise_multiplier):
    tables = sample_tables([0.8, 0.1, 0.02, 0.08], noise_multiplier)
    for model_index, accuracy in enumerate([0.9, 0.82]):
        intervals = [estimate_accuracies(table)[model_index].interval for table in tables]
        assert 0.92 < np.mean([low <= accuracy <= high for low, high in intervals]) < 0.995


def test_noise_rarely_vetoes_an_equally_good_model():
    tables = sample_tables([0.93, 0.01, 0.01, 0.05], 3)
    assert compute_veto_rate(tables) < 0.06
    assert compute_veto_rate(tables, allow_for_uncertainty=False) > 0.3


def test_clear_loss_is_vetoed_despite_noise():
    assert compute_veto_rate(sample_tables([0.8, 0.01, 0.14, 0.05], 3)) > 0.95


def test_noised_accuracies_are_clipped():
    candidate, published = estimate_accuracies(EvaluationTable(-2, 30, -1, -2, noise_variance=4))
    assert (candidate.accuracy, published.accuracy) == (1, 0)
    assert candidate.interval.low < 0.9
