from dataclasses import replace

import pytest
import torch

from fedmask.common.errors import ConfigError
from fedmask.config.loader import load_config
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.federation.engines import LocalEngine, get_actor_device_name
from tests.helpers.simulation import load_simulation_config

CORE_COUNT = 8


@pytest.fixture
def get_concurrency(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: CORE_COUNT)
    datasets = dict.fromkeys("abcdefghij")

    def create_workers(config):
        return LocalEngine().create_workers(replace(config, device="cpu"), datasets, {}).concurrency

    return create_workers


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, CORE_COUNT),
        ({"participant_count": 3}, 3),
        ({"worker_count": 2}, 2),
        ({"worker_count": 100}, 10),
        ({"compile": True}, 1),
    ],
)
def test_local_concurrency(get_concurrency, changes, expected):
    assert get_concurrency(replace(load_simulation_config(), **changes)) == expected


def test_detection_models_train_one_at_a_time(get_concurrency):
    assert get_concurrency(load_config(SimulationConfig, "simulate", ["model=drfl"])) == 1


def test_actor_uses_only_its_reserved_gpu():
    config = load_simulation_config("device=cuda:1", "ray.gpus=0.5")
    assert get_actor_device_name(config) == "cuda"
    assert get_actor_device_name(replace(config, device="auto")) == "auto"
    with pytest.raises(ConfigError, match=r"ray\.gpus=0,"):
        get_actor_device_name(replace(config, ray=replace(config.ray, gpus=0)))
