from dataclasses import replace

import numpy as np
import pytest
import torch

from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.quantization import is_running_statistic
from fedmask.models.factory import build_network
from fedmask.models.state import get_state
from fedmask_client.models.local_trainer import LocalTrainer
from tests.helpers.config import TINY_CLASSIFIER, load_training_config
from tests.helpers.crops import make_colored_crops
from tests.helpers.federation import make_train_config

MODEL_CONFIG = load_training_config(*TINY_CLASSIFIER).model
STATE = get_state(build_network(MODEL_CONFIG))
FACES = make_colored_crops(14)


@pytest.fixture(scope="module")
def trainer():
    return LocalTrainer(torch.device("cpu"))


def train_round(trainer, state=STATE, optimizer_state=None, **changes):
    config = make_train_config(**changes)
    rng = np.random.default_rng(0)
    return trainer.train(MODEL_CONFIG, state, FACES, config, optimizer_state or {}, rng)


def test_update_does_not_depend_on_previous_call(trainer):
    first = train_round(trainer, max_examples=100)
    second = train_round(trainer, max_examples=100)
    assert first.weight == 0.12  # 14 faces are rounded down to 12.
    assert first.optimizer_state == {}
    assert first.delta.keys() == STATE.keys()
    assert any(array.any() for array in first.delta.values())
    np.testing.assert_equal(first.delta, second.delta)


def test_optimizer_state_continues(trainer):
    first = train_round(trainer, keep_optimizer_state=True)
    second = train_round(trainer, optimizer_state=first.optimizer_state, keep_optimizer_state=True)
    assert second.optimizer_state["adam/0/step"] == 2 * first.optimizer_state["adam/0/step"] > 0


@pytest.mark.parametrize(
    ("state", "expected_code"),
    [
        ({}, RejectionCode.MODEL_STATE_MISMATCH),
        ({name: array * np.nan for name, array in STATE.items()}, RejectionCode.TRAINING_FAILED),
    ],
)
def test_failure_becomes_rejection(trainer, state, expected_code):
    with pytest.raises(RequestRejectedError) as raised:
        train_round(trainer, state)
    assert raised.value.code is expected_code


@pytest.mark.parametrize("freeze_statistics", [False, True])
def test_statistics_change_unless_frozen(trainer, freeze_statistics):
    delta = train_round(trainer, epochs=2, freeze_statistics=freeze_statistics).delta
    changed_names = [name for name, array in delta.items() if array.any()]
    assert changed_names
    assert any(map(is_running_statistic, changed_names)) != freeze_statistics


def test_handler_is_reused_until_architecture_changes(trainer):
    handler = trainer.get_family_handler(MODEL_CONFIG)
    assert trainer.get_family_handler(replace(MODEL_CONFIG)) is handler
    assert trainer.get_family_handler(replace(MODEL_CONFIG, width=8)).config.width == 8
