from dataclasses import replace

import pytest

from fedmask import weights
from fedmask.common.errors import ConfigError
from fedmask_server.federation.initialization import create_starting_model
from tests.helpers.server import load_server_config


def test_start_size_resizes_a_starting_model_and_needs_one():
    config = replace(load_server_config(), start_size=80)
    model = create_starting_model(replace(config, start=str(weights.CLASSIFIER)))
    assert model.config.size == 80
    with pytest.raises(ConfigError, match="start_size needs a model"):
        create_starting_model(config)
