import json
from unittest.mock import Mock

import numpy as np
import pytest
from safetensors.numpy import save_file

from fedmask.common.errors import StorageError
from fedmask.models.serialization import ModelFile
from fedmask.training.checkpoint import (
    ArrayCheckpointer,
    CheckpointMismatchError,
    ModelCheckpointer,
    ResultExistsError,
    compute_run_identity,
    prepare_result_path,
)
from tests.helpers.assertions import assert_states_equal

IDENTITY = compute_run_identity("data", {"seed": 0})
OTHER_IDENTITY = compute_run_identity("data", {"seed": 1})
ARRAYS = {"weight": np.arange(3.0)}


def test_identity_ignores_key_order():
    assert compute_run_identity({"a": 1, "b": 2}) == compute_run_identity({"b": 2, "a": 1})
    assert IDENTITY != OTHER_IDENTITY


def test_array_checkpoint_round_trip(tmp_path):
    checkpointer = ArrayCheckpointer(tmp_path, IDENTITY, interval_seconds=60)
    assert checkpointer.load() is None
    checkpointer.save(ARRAYS)
    assert_states_equal(checkpointer.load(), ARRAYS)
    with pytest.raises(CheckpointMismatchError):
        ArrayCheckpointer(tmp_path, OTHER_IDENTITY, interval_seconds=60).load()


def test_array_checkpoint_stores_its_identity_in_the_run_array(tmp_path):
    checkpointer = ArrayCheckpointer(tmp_path, IDENTITY, interval_seconds=60)
    save_file(ARRAYS, tmp_path / "checkpoint.safetensors")
    with pytest.raises(CheckpointMismatchError):
        checkpointer.load()
    digest = np.frombuffer(bytes.fromhex(IDENTITY), np.uint8)
    save_file(ARRAYS | {"run": digest}, tmp_path / "checkpoint.safetensors")
    assert_states_equal(checkpointer.load(), ARRAYS)


def test_model_checkpoint_round_trip(tmp_path, classifier_config):
    checkpointer = ModelCheckpointer(tmp_path, IDENTITY, interval_seconds=60)
    checkpointer.save(ModelFile(classifier_config.model, ARRAYS, {"version": 3}))
    assert ModelFile.load(checkpointer.path).provenance == {"identity": IDENTITY, "version": 3}
    loaded = checkpointer.load()
    assert loaded.config == classifier_config.model
    assert loaded.provenance == {"version": 3}
    assert_states_equal(loaded.state, ARRAYS)
    with pytest.raises(CheckpointMismatchError):
        ModelCheckpointer(tmp_path, OTHER_IDENTITY, interval_seconds=60).load()


def test_damaged_checkpoint_is_reported(tmp_path):
    checkpointer = ArrayCheckpointer(tmp_path, IDENTITY, interval_seconds=60)
    checkpointer.path.write_bytes(b"truncated")
    with pytest.raises(StorageError, match="damaged"):
        checkpointer.load()


def test_saving_restarts_the_interval(tmp_path, monkeypatch):
    now = 1000
    monkeypatch.setattr("fedmask.training.checkpoint.time", Mock(monotonic=lambda: now))
    checkpointer = ArrayCheckpointer(tmp_path, IDENTITY, interval_seconds=30)
    assert not checkpointer.is_due
    now += 31
    assert checkpointer.is_due
    checkpointer.save(ARRAYS)
    assert not checkpointer.is_due


def test_finished_run_has_no_checkpoint_and_is_not_overwritten(tmp_path):
    result_path = tmp_path / "run/metrics.json"
    prepare_result_path(result_path)
    assert result_path.parent.is_dir()
    checkpointer = ArrayCheckpointer(result_path.parent, IDENTITY, interval_seconds=60)
    checkpointer.save(ARRAYS)
    checkpointer.finish_run(result_path, {"epochs": 2})
    assert json.loads(result_path.read_text()) == {"epochs": 2}
    assert not checkpointer.path.exists()
    with pytest.raises(ResultExistsError):
        prepare_result_path(result_path)
