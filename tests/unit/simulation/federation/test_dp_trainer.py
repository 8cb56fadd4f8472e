import numpy as np
import pytest
import torch
from opacus.accountants import RDPAccountant

from fedmask.common.errors import ConfigError
from fedmask.models.factory import build_network
from fedmask.models.state import get_state
from fedmask_simulation.federation import dp_trainer
from tests.helpers.crops import make_colored_crops
from tests.helpers.federation import MODEL_CONFIG, make_train_config


def train_round(group_count, *, epsilon=4, **changes):
    trainer = dp_trainer.DpSgdTrainer(
        torch.device("cpu"), epsilon=epsilon, delta=1e-5, max_grad_norm=1, rounds=5
    )
    state = get_state(build_network(MODEL_CONFIG))
    faces = make_colored_crops(2 * group_count)
    train_config = make_train_config(**changes)
    return trainer.train(MODEL_CONFIG, state, faces, train_config, {}, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("group_count", "sample_rate", "steps_per_epoch"), [(10, 1, 1), (80, 0.25, 3)]
)
def test_noise_spends_budget_over_all_rounds(
    monkeypatch, group_count, sample_rate, steps_per_epoch
):
    monkeypatch.setattr(dp_trainer, "DpSgdTask", lambda *_, privacy: privacy)
    monkeypatch.setattr(dp_trainer, "run_local_epochs", lambda privacy, *_, weight: privacy)
    privacy = train_round(group_count, epochs=3, batch_size=20, max_examples=60)
    assert (privacy.sample_rate, privacy.steps_per_epoch) == (sample_rate, steps_per_epoch)
    accountant = RDPAccountant()
    accountant.history = [(privacy.noise_multiplier, sample_rate, steps_per_epoch * 3 * 5)]
    assert accountant.get_epsilon(1e-5) == pytest.approx(4, abs=0.02)
    assert privacy.sample_uniform(1) == np.random.default_rng(0).random(1)


def test_batch_norm_is_frozen():
    delta = train_round(4).delta
    layers = tuple(name.removesuffix("running_var") for name in delta if "running_var" in name)
    changed_names = {name for name, array in delta.items() if array.any()}
    assert changed_names == {name for name in delta if not name.startswith(layers)}


def test_unreachable_epsilon():
    with pytest.raises(ConfigError, match="too small"):
        train_round(4, epsilon=1e-9)
