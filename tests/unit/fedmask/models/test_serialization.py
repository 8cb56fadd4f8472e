import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from fedmask.common.errors import ModelError
from fedmask.common.schema import to_json
from fedmask.models.config import SrnetConfig
from fedmask.models.serialization import ModelFile, is_state_finite, select_prefixed
from tests.helpers.assertions import assert_states_equal

CONFIG = SrnetConfig(kind="srnet", size=16, width=4, kernels=(3,) * 16)
METADATA = {
    "format_version": "1",
    "architecture": to_json(CONFIG),
    "input_size": "16",
    "training": "{}",
}


def test_round_trip_of_non_contiguous_arrays(tmp_path):
    state = {"weight": np.arange(24, dtype=np.float32).reshape(2, 3, 4).transpose(2, 0, 1)}
    ModelFile(CONFIG, state, {"note": 1}).save(tmp_path / "model")

    loaded = ModelFile.load(tmp_path / "model")

    assert_states_equal(loaded.state, state)
    assert loaded.config == CONFIG
    assert loaded.provenance == {"note": 1}


def test_stored_metadata(tmp_path):
    ModelFile(CONFIG, {"weight": np.zeros(1)}).save(tmp_path / "model")
    with safe_open(tmp_path / "model", "numpy") as file:
        assert file.metadata() == METADATA


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": "2"}, "upgrade fedmask"),
        ({"architecture": "{"}, "damaged"),
        ({"architecture": '{"kind": "timm", "size": 32, "name": "hf-hub:a/b"}'}, "pattern"),
    ],
)
def test_invalid_metadata_is_rejected_with_the_path(tmp_path, changes, message):
    save_file({"weight": np.zeros(1)}, tmp_path / "invalid", METADATA | changes)
    with pytest.raises(ModelError, match=f"invalid: .*{message}"):
        ModelFile.load(tmp_path / "invalid")


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(ModelError, match="no such model file"):
        ModelFile.load(tmp_path / "missing")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_weights_are_rejected(tmp_path, value):
    state = {"finite": np.zeros(1), "other": np.array([0, value])}
    assert not is_state_finite(state)
    ModelFile(CONFIG, state).save(tmp_path / "model")
    with pytest.raises(ModelError, match="not finite"):
        ModelFile.load(tmp_path / "model")


def test_select_prefixed_matches_whole_path_segments():
    state = {"model/a": np.zeros(1), "model_average/a": np.ones(1), "model": np.ones(1)}
    assert_states_equal(select_prefixed(state, "model"), {"a": np.zeros(1)})
