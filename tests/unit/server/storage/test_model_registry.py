import numpy as np
import pytest

from fedmask.common.errors import ConfigError, ModelError
from fedmask.models.serialization import ModelFile
from fedmask_server.storage import model_files
from fedmask_server.storage.model_registry import ModelRegistry
from tests.helpers.federation import MODEL_CONFIG
from tests.helpers.server import make_next_state


def initialize_with(registry, value):
    model = ModelFile(MODEL_CONFIG, {"w": np.full(1, value, np.float32)})
    return registry.initialize(lambda: model).state["w"]


def commit_round(registry, *, is_published=True):
    state, generation = registry.load_state()
    assert registry.commit_round(make_next_state(state, is_published=is_published), generation, {})


@pytest.fixture
def registry(server_directory):
    registry = ModelRegistry(server_directory)
    initialize_with(registry, 0)
    return registry


def test_starting_model_is_fixed_by_the_first_round(registry):
    assert initialize_with(registry, 5) == 5
    commit_round(registry)
    assert initialize_with(registry, 9) == 5


def test_unpublished_model_is_the_candidate_but_no_version(registry, server_directory):
    commit_round(registry, is_published=False)
    state = registry.load_state().state
    assert state.candidate["w"] == 1
    assert state.published["w"] == ModelFile.load(server_directory.model_path).state["w"] == 0
    assert registry.list_versions() == [0]
    with pytest.raises(ConfigError, match="no version 1"):
        registry.roll_back(1)


def test_rollback_to_a_damaged_file_changes_nothing(registry, server_directory):
    commit_round(registry)
    (server_directory.path / "models" / "000000.safetensors").write_text("damaged")
    with pytest.raises(ModelError, match="does not match its SHA-256"):
        registry.roll_back(0)
    assert registry.load_state().state.version == 1


def test_files_are_synced_before_the_round_is_recorded(registry, server_directory, monkeypatch):
    round_counts = {}

    def record_sync(directory):
        round_counts[directory.name] = len(server_directory.rounds.list_rounds())

    monkeypatch.setattr(model_files, "sync_directory", record_sync)
    commit_round(registry)
    assert round_counts == {"models": 0, "velocity": 0}
