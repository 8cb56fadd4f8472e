from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from fedmask_simulation.federation.sampling import SimulatedClientSampler, sample_participation
from tests.helpers.simulation import load_simulation_config

CLIENT_NAMES = list("abcdefghij")
CONFIG = load_simulation_config()


def sample_rounds(config, round_count, retry_count=0):
    return [
        sample_participation(CLIENT_NAMES, config, completed_rounds=index, retry_count=retry_count)
        for index in range(round_count)
    ]


def test_all_clients_participate_by_default():
    assert sample_rounds(CONFIG, 3) == [(CLIENT_NAMES, set())] * 3


def test_fixed_participants_are_the_first_clients():
    assert sample_rounds(replace(CONFIG, participant_count=2), 3) == [(["a", "b"], set())] * 3


def test_resampling_reaches_every_client():
    rounds = sample_rounds(replace(CONFIG, participant_count=2, resample_participants=True), 50)
    assert {len(set(participants)) for participants, _ in rounds} == {2}
    assert {name for participants, _ in rounds for name in participants} == set(CLIENT_NAMES)


def test_dropouts_are_a_fraction_of_the_participants():
    rounds = sample_rounds(replace(CONFIG, participant_count=5, dropout_probability=0.3), 200)
    assert all(dropouts <= set(participants) for participants, dropouts in rounds)
    assert np.mean([len(dropouts) for _, dropouts in rounds]) == pytest.approx(1.5, abs=0.2)


def test_sampling_depends_only_on_seed_round_and_retry():
    config = replace(CONFIG, dropout_probability=0.5)
    expected = sample_rounds(config, 3)
    assert sample_rounds(config, 3) == expected
    assert sample_rounds(config, 3, retry_count=1) != expected
    assert sample_rounds(replace(config, seed=1), 3) != expected


def test_sampler_passes_the_dropouts_to_the_grid():
    config = replace(CONFIG, participant_count=8, dropout_probability=0.5)
    grid = SimpleNamespace(dropouts=set())
    sampler = SimulatedClientSampler(config, grid)
    participants = sampler.sample_clients(CLIENT_NAMES, completed_rounds=0, retry_count=0)
    assert grid.dropouts
    assert [(participants, grid.dropouts)] == sample_rounds(config, 1)
