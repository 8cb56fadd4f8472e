import numpy as np
import pytest

from fedmask.common.errors import FedmaskError
from fedmask.common.schema import to_dict
from fedmask.config.loader import load_config
from fedmask.search.config import SearchJobConfig, format_model_overrides
from tests.helpers.config import load_training_config


def test_samples_and_mutations_cover_exactly_the_choices(space):
    rng = np.random.default_rng(0)
    samples = [space.sample(rng) for _ in range(60)]
    mutations = [space.mutate(space.reference, rng) for _ in range(200)]
    for group in (samples, mutations):
        operations = {
            pair for item in group for pair in zip(item.kernels, item.conv_dilations, strict=True)
        }
        assert operations == {(1, 1), (3, 1), (3, 2), (5, 1), (7, 1)}
        assert {item.size for item in group} == {20, 24, 28, 32}
        assert {item.stage_widths[3] for item in group} == {16, 24, 32}


def test_printed_setting_reproduces_the_architecture(space):
    rng = np.random.default_rng(0)
    samples = (space.sample(rng) for _ in range(100))
    architecture = next(item for item in samples if item.dilations and item.widths)
    for expected in (architecture, space.reference):
        overrides = format_model_overrides(to_dict(expected)).split()
        assert load_training_config(*overrides).model == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("holdout=0", "set holdout above 0"),
        ("minutes=5", "does not support minutes"),
        ("two_class=[mafa]", "does not support two_class"),
        ("trials.seeds=1", r"trials\.seeds"),
        ("choices.kernels=[4]", r"choices\.kernels"),
        ("choices.width_ratios=[1.5]", r"choices\.width_ratios"),
    ],
)
def test_invalid_setting_is_named(override, message):
    with pytest.raises(FedmaskError, match=message):
        load_config(SearchJobConfig, "search", ["space=full", override])
