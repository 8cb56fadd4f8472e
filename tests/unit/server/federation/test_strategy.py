import numpy as np
import pytest

from fedmask.common.errors import ConfigError
from fedmask.federation.messages import AggregationMode
from fedmask_server.federation.strategy import ClientUpdate, ServerStrategy


def create_strategy(class_name, mode=AggregationMode.MASKED, **settings):
    target = f"flwr.serverapp.strategy.{class_name}"
    return ServerStrategy({"target": target, "single_deltas": False} | settings, mode)


@pytest.mark.parametrize(("class_name", "single_deltas"), [("FedMedian", False), ("FedAvg", True)])
def test_individual_updates_need_clear_aggregation(class_name, single_deltas):
    strategy = create_strategy(class_name, AggregationMode.CLEAR, single_deltas=single_deltas)
    assert strategy.needs_individual_updates
    with pytest.raises(ConfigError, match="own delta"):
        create_strategy(class_name, single_deltas=single_deltas)


@pytest.mark.parametrize(
    ("class_name", "settings", "message"),
    [
        ("Missing", {}, "Missing"),
        ("FedAvg", {"unknown": 1}, "unknown"),
        ("FedAvg", {"target": "collections.Counter"}, "not part of fedmask"),
    ],
)
def test_invalid_settings_are_config_errors(class_name, settings, message):
    with pytest.raises(ConfigError, match=message):
        create_strategy(class_name, **settings)


def test_proximal_mu_comes_from_the_strategy():
    assert create_strategy("FedProx", proximal_mu=0.01).proximal_mu == 0.01
    assert create_strategy("FedAvg").proximal_mu == 0


def test_only_variances_are_clipped_at_zero():
    names = ("w", "running_mean", "running_var")
    weights = {name: np.zeros(1, np.float32) for name in names}
    delta = {name: np.full(1, -1, np.float32) for name in names}
    step = create_strategy("FedAvg").apply_update(1, weights, ClientUpdate(2, delta, 1))
    assert [step.weights[name].item() for name in names] == [-1, -1, 0]
