import json

import numpy as np
import onnx
import pytest

from fedmask import weights
from fedmask.common.hashing import compute_sha256
from fedmask.models.serialization import ModelFile
from tests.helpers.config import load_training_config


@pytest.mark.parametrize("path", [weights.LOCATOR, weights.CLASSIFIER], ids=lambda path: path.stem)
def test_shipped_onnx_is_derived_from_the_shipped_weights(path):
    model = onnx.load(path.with_suffix(".onnx"))
    properties = {entry.key: entry.value for entry in model.metadata_props}
    assert properties["source_sha256"] == compute_sha256(path.read_bytes())


def test_shipped_classifier_has_the_searched_kernels_and_ten_clients():
    model = ModelFile.load(weights.CLASSIFIER)
    search = json.loads(weights.CLASSIFIER.with_name("srnet20-search.json").read_text())
    best_kernels = [search["branches"][index] for index in np.argmax(search["weights"], 1)]
    assert list(model.config.kernels) == best_kernels
    assert model.config == load_training_config().model
    assert len(model.provenance["clients"]) == 10
