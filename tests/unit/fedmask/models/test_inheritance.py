from dataclasses import replace

import numpy as np
import pytest
import torch

from fedmask.common.errors import ConfigError
from fedmask.models.config import SrnetConfig
from fedmask.models.factory import build_network, restore_network
from fedmask.models.inheritance import inherit_state
from fedmask.models.state import get_state

SOURCE = SrnetConfig(kind="srnet", size=16, width=4, kernels=(3,) * 16)


@pytest.fixture
def state():
    rng = np.random.default_rng(0)
    return {
        name: rng.uniform(0.2, 1.5, array.shape).astype(np.float32) if array.ndim == 1 else array
        for name, array in get_state(build_network(SOURCE)).items()
    }


def assert_same_outputs(state, target):
    bgr = 255 * torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    expected = restore_network(SOURCE, state).eval()(bgr)
    actual = restore_network(target, inherit_state(SOURCE, state, target)).eval()(bgr)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_larger_kernels_keep_the_outputs(state):
    assert_same_outputs(state, replace(SOURCE, kernels=(3, 5, 7, 5) * 4))


def test_narrower_stages_drop_the_unused_channels(state):
    for name, array in state.items():
        if name.endswith((".1.weight", ".1.bias")):
            array[::2] = 0
    assert_same_outputs(state, replace(SOURCE, widths=(2, 4, 8, 16)))


def test_smaller_kernel_keeps_the_sum_of_the_taps(state):
    inherited = inherit_state(SOURCE, state, replace(SOURCE, kernels=(1,) * 16))
    key = "1.body.0.0.weight"
    expected = np.sort(state[key].sum((2, 3)), axis=None)
    np.testing.assert_allclose(np.sort(inherited[key], axis=None), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"width": 8}, r"at most \[4, 8, 16, 32\]"), ({"bottleneck": True}, "ResNet18's layout")],
)
def test_incompatible_target_is_rejected(state, change, message):
    with pytest.raises(ConfigError, match=message):
        inherit_state(SOURCE, state, replace(SOURCE, **change))
