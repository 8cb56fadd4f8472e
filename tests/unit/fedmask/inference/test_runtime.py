import json

import onnx
import pytest

from fedmask import weights
from fedmask.common.errors import ConfigError, ModelError
from fedmask.inference.metadata import METADATA_KEY, NewerFormatError
from fedmask.inference.runtime import OnnxNetwork, load_inference_networks
from fedmask.models.family import ModelFamily


@pytest.fixture
def write_onnx(tmp_path):
    """A function that copies the shipped classifier with other metadata, and returns the path."""

    def write_with_metadata(**changes):
        model = onnx.load(weights.CLASSIFIER.with_suffix(".onnx"))
        fields = {"role": "classifier", "size": 64, "format_version": 1} | changes
        onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(fields)})
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return write_with_metadata


def test_shipped_model_fills_the_missing_family(write_onnx):
    networks = load_inference_networks([write_onnx(size=48)], 1, "cpu")
    assert networks[ModelFamily.CLASSIFIER].metadata.size == 48
    assert networks[ModelFamily.LOCATOR].metadata.family is ModelFamily.LOCATOR


def test_two_models_of_one_family_are_rejected(write_onnx):
    path = write_onnx()
    with pytest.raises(ConfigError, match="a second classifier"):
        load_inference_networks([path, path], 1, "cpu")


def test_detector_must_be_the_only_model(write_onnx):
    path = write_onnx(role="detector")
    assert list(load_inference_networks([path], 1, "cpu")) == [ModelFamily.DETECTOR]
    with pytest.raises(ConfigError, match="pass it alone"):
        load_inference_networks([path, weights.LOCATOR.with_suffix(".onnx")], 1, "cpu")


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(ModelError, match="no such model file"):
        load_inference_networks([tmp_path / "missing.onnx"], 1, "cpu")


def test_newer_format_is_rejected(write_onnx):
    with pytest.raises(NewerFormatError, match=r"model\.onnx: .*upgrade fedmask"):
        OnnxNetwork(write_onnx(format_version=3), 1)


@pytest.mark.parametrize("changes", [{"role": "other"}, {"unknown": 1}, {"format_version": "1"}])
def test_malformed_metadata_is_rejected(write_onnx, changes):
    with pytest.raises(ModelError, match="damaged"):
        OnnxNetwork(write_onnx(**changes), 1)


def test_truncated_file_is_rejected(write_onnx):
    path = write_onnx()
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ModelError, match="damaged"):
        OnnxNetwork(path, 1)
