import json

import numpy as np
import onnx
import pytest

from fedmask.common.hashing import compute_sha256
from fedmask.export.onnx import export_onnx
from fedmask.inference.metadata import METADATA_KEY, NetworkMetadata
from fedmask.inference.runtime import InMemoryModel, OnnxNetwork
from fedmask.models.factory import build_network
from fedmask.models.serialization import ModelFile
from fedmask.models.state import get_state
from tests.helpers.config import TINY_CLASSIFIER, TINY_LOCATOR, load_training_config


@pytest.mark.parametrize(
    ("overrides", "input_names", "output_names"),
    [
        (TINY_CLASSIFIER, ["bgr"], ["probabilities"]),
        (TINY_LOCATOR, ["bgr", "min_score"], ["score", "xyxy", "landmarks"]),
    ],
)
def test_exported_interface_and_metadata(tmp_path, overrides, input_names, output_names):
    config = load_training_config(*overrides).model
    path = tmp_path / "model.safetensors"
    ModelFile(config, get_state(build_network(config))).save(path)

    model = onnx.load_from_string(export_onnx(path))

    assert [value.name for value in model.graph.input] == input_names
    assert [value.name for value in model.graph.output] == output_names
    properties = {entry.key: entry.value for entry in model.metadata_props}
    assert NetworkMetadata.from_json(properties[METADATA_KEY]).family is config.family
    assert properties["source_sha256"] == compute_sha256(path.read_bytes())


@pytest.mark.parametrize(
    ("steps", "settings", "has_face_output"),
    [
        (9, {"non_faces": 100}, True),
        (9, {"start": {"settings": {"non_faces": 100}}}, False),
        (0, {"start": {"settings": {"non_faces": 100}}}, True),
        (0, {"start": None, "non_faces": 100}, False),
        (9, "free-form", False),
    ],
)
def test_face_output_needs_non_faces_in_the_last_run(tmp_path, steps, settings, has_face_output):
    config = load_training_config(*TINY_CLASSIFIER).model
    path = tmp_path / "model.safetensors"
    provenance = {"steps": steps, "settings": settings}
    ModelFile(config, get_state(build_network(config)), provenance).save(path)

    network = OnnxNetwork(InMemoryModel("model", export_onnx(path)), 1)

    outputs = network(np.zeros((2, config.size, config.size, 3), np.uint8))
    assert network.metadata.verifies_faces is has_face_output
    assert [output.shape for output in outputs] == [(2, 3)] + has_face_output * [(2,)]
    assert json.loads(network.metadata.to_json())["format_version"] == 1 + has_face_output
