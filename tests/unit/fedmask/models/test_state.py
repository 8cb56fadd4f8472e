import numpy as np
import pytest
from torch import nn

from fedmask.models.state import StateMismatchError, get_state, get_state_tensors, set_state
from tests.helpers.assertions import assert_states_equal


def test_state_omits_integer_buffers():
    assert list(get_state(nn.BatchNorm1d(2))) == ["weight", "bias", "running_mean", "running_var"]


def test_state_is_a_copy_and_state_tensors_are_views():
    network = nn.BatchNorm1d(2)
    state = get_state(network)
    get_state_tensors(network)["weight"].fill_(5)
    assert network.weight.tolist() == [5, 5]
    assert state["weight"].tolist() == [1, 1]


def test_set_state_copies_every_array():
    network = nn.BatchNorm1d(2)
    state = {name: array + 3 for name, array in get_state(network).items()}
    set_state(network, state)
    assert_states_equal(get_state(network), state)


@pytest.mark.parametrize(
    "shapes",
    [
        {"weight": (1, 2)},
        {"weight": (1, 2), "bias": (2,)},
        {"weight": (1, 2), "bias": (1,), "extra": (1,)},
    ],
)
def test_mismatched_state_leaves_the_network_unchanged(shapes):
    network = nn.Linear(2, 1)
    initial_state = get_state(network)
    with pytest.raises(StateMismatchError):
        set_state(network, {name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    assert_states_equal(get_state(network), initial_state)
