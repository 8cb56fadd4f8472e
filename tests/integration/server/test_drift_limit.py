"""The limit on how far a model may move from the start while no real faces can check it."""

from dataclasses import replace

import numpy as np
import pytest

from fedmask import weights
from fedmask.data.sample import generate_sample_crops
from fedmask.models.serialization import ModelFile
from fedmask_server.federation.reference_gate import ReferenceGate
from fedmask_server.federation.reference_sets import ReferenceSet
from fedmask_server.federation.state import ServerState

HEAD_NAMES = ("11.weight", "11.bias")
START = ServerState.from_model(ModelFile.load(weights.CLASSIFIER))
REFERENCE = ReferenceSet("the set", generate_sample_crops(30), max_drift=0.01)


def scale_logits(factor):
    """Return weights that have the start's predictions, and so its accuracy, but other odds."""
    return START.published | {name: factor * START.published[name] for name in HEAD_NAMES}


def get_accepted_factor(factor, *, state=START, reference=REFERENCE, limit_drift=True):
    gate = ReferenceGate(START.published, 0, limit_drift=limit_drift)
    verdict = gate.check_candidate(state, scale_logits(factor), [reference])
    assert verdict.rejection is None
    return np.median(verdict.weights[HEAD_NAMES[0]] / START.published[HEAD_NAMES[0]])


def test_distant_candidate_is_moved_toward_the_start():
    assert 0.5 < get_accepted_factor(0.2) < 0.95
    assert get_accepted_factor(0.98) == pytest.approx(0.98)


def test_real_faces_and_adapters_have_no_limit():
    real_faces = replace(REFERENCE, max_drift=None)
    assert get_accepted_factor(0.2, reference=real_faces) == pytest.approx(0.2)
    assert get_accepted_factor(0.2, limit_drift=False) == pytest.approx(0.2)


def test_drift_of_the_published_model_is_not_undone():
    state = replace(START, published=scale_logits(0.2))
    assert get_accepted_factor(0.25, state=state) == pytest.approx(0.25)
