"""Assertions on model weights."""

import numpy as np


def assert_states_equal(actual, expected):
    """Assert that two state dicts have the same keys and exactly the same values."""
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], name)
