import itertools

import pytest

from fedmask.common.schema import SchemaError
from fedmask.models.component_config import PlainBackboneConfig, compute_max_tap_distance
from tests.helpers.config import load_training_config


def compute_tap_offsets(dilations):
    """Return the input offsets that a stack of dilated 3-tap convolutions reads."""
    taps_by_layer = [(-dilation, 0, dilation) for dilation in dilations]
    return {sum(taps) for taps in itertools.product(*taps_by_layer)}


@pytest.mark.parametrize("dilations", [[1, 2, 3], [1, 2, 5]])
def test_dilations_without_gridding_are_accepted(dilations):
    assert len(compute_tap_offsets(dilations)) == 2 * sum(dilations) + 1
    config = load_training_config("model=rhf_small", f"model.backbone.dilations={dilations}")
    assert config.model.backbone.dilations == tuple(dilations)


@pytest.mark.parametrize("dilations", [[1, 2, 9], [2, 2, 2], [3, 4, 5]])
def test_dilations_with_gridding_are_rejected(dilations):
    assert len(compute_tap_offsets(dilations)) < 2 * sum(dilations) + 1
    with pytest.raises(SchemaError, match="would skip pixels"):
        load_training_config("model=rhf_small", f"model.backbone.dilations={dilations}")


def test_max_tap_distance():
    assert compute_max_tap_distance([1, 2, 3]) == 2
    assert compute_max_tap_distance([1, 2, 9]) == 5


def test_rhf_dilations_give_the_receptive_field_of_the_paper():
    dilations = load_training_config("model=rhf_small").model.backbone.dilations
    assert len(compute_tap_offsets(dilations)) == 13


@pytest.mark.parametrize(("inner", "expected"), [(None, (8, 12, 16)), ((4, 4, 8), (4, 4, 8))])
def test_inner_widths_default_to_the_stage_widths(inner, expected):
    config = PlainBackboneConfig(kind="plain", widths=(4, 8, 12, 16), depths=(1, 1, 1), inner=inner)
    assert config.inner_widths == expected
