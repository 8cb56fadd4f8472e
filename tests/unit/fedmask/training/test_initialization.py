from dataclasses import replace

import numpy as np
import pytest

from fedmask import weights
from fedmask.common.errors import ConfigError, ModelError
from fedmask.models.config import TimmClassifierConfig
from fedmask.models.serialization import ModelFile
from fedmask.models.state import get_state
from fedmask.training.initialization import (
    ModelFamilyMismatchError,
    create_initial_model,
    create_initial_network,
)
from tests.helpers.assertions import assert_states_equal


@pytest.fixture(scope="module")
def shipped():
    return ModelFile.load(weights.CLASSIFIER)


@pytest.fixture
def create_model(classifier_config):
    def create(model_config=classifier_config.model, **overrides):
        defaults = {"start": None, "start_size": None, "seed": 0}
        options = defaults | overrides
        return create_initial_model(model_config, augment=classifier_config.augment, **options)

    return create


def test_federation_starts_from_the_shipped_classifier_unless_scratch(create_model, shipped):
    assert_states_equal(create_model(shipped.config).state, shipped.state)
    scratch = create_model(shipped.config, start="scratch")
    assert scratch.provenance == {}
    assert not np.array_equal(scratch.state["0.0.weight"], shipped.state["0.0.weight"])


def test_other_architectures_start_from_seeded_weights(create_model, classifier_config):
    model = create_model()
    assert model.config == classifier_config.model
    _, network = create_initial_network(classifier_config, [])
    assert_states_equal(model.state, get_state(network))
    assert not np.array_equal(model.state["0.0.weight"], create_model(seed=1).state["0.0.weight"])


def test_start_file_replaces_the_architecture(create_model, classifier_config, shipped):
    expected_config = replace(shipped.config, size=32)
    assert create_model(start=str(weights.CLASSIFIER), start_size=32).config == expected_config
    job_config = replace(classifier_config, start=weights.CLASSIFIER, start_size=32)
    model_config, network = create_initial_network(job_config, [])
    assert model_config == expected_config
    assert_states_equal(get_state(network), shipped.state)


def test_start_file_of_another_family_is_rejected(create_model, classifier_config):
    with pytest.raises(ModelFamilyMismatchError):
        create_model(start=str(weights.LOCATOR))
    with pytest.raises(ModelFamilyMismatchError):
        create_initial_network(replace(classifier_config, start=weights.LOCATOR), [])


def test_start_size_and_prune_need_a_start_model(create_model, classifier_config):
    with pytest.raises(ConfigError, match="start_size"):
        create_model(start_size=32)
    with pytest.raises(ConfigError, match="prune"):
        create_initial_network(replace(classifier_config, prune=(8, 8, 8)), [])


def test_federation_rejects_a_timm_classifier(create_model, tmp_path):
    ModelFile(TimmClassifierConfig(kind="timm", size=32, name="test_vit"), {}).save(tmp_path / "m")
    with pytest.raises(ModelError, match="timm"):
        create_model(start=str(tmp_path / "m"))
