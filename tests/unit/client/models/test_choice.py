import numpy as np
import pytest

from fedmask import Label
from fedmask.vision.labels import UNLABELED
from fedmask_client.models.choice import CameraEvidence, choose_model
from fedmask_client.storage.live_model import SHIPPED_MODEL, LiveModel, Selection

FACE_COUNT = 1000
INITIAL_SELECTION = Selection(model=SHIPPED_MODEL, reason="")


def make_model(error_count, version=1, tuning_inputs=None):
    """Build a model that `make_evidence` lets misclassify the first `error_count` faces."""
    return LiveModel(str(error_count), version, tuning_inputs)


def make_evidence(label, shipped_error_count=0):
    def predict_probabilities(model):
        error_count = shipped_error_count if model == SHIPPED_MODEL else int(model.sha256)
        is_wrong = np.arange(FACE_COUNT) < error_count
        return np.eye(3)[np.where(is_wrong, Label.incorrect, Label.no_mask)]

    return CameraEvidence(np.full(FACE_COUNT, label), np.arange(FACE_COUNT), predict_probabilities)


@pytest.mark.parametrize(("label", "shipped_error_count"), [(UNLABELED, 0), (Label.no_mask, 200)])
def test_small_losses_do_not_accumulate(label, shipped_error_count):
    evidence = make_evidence(label, shipped_error_count)
    selection = INITIAL_SELECTION
    for version in range(20):
        selection = choose_model(selection, [make_model(version, version)], evidence)
        assert selection.model.version == min(version, 2)


def test_model_is_reverted_when_new_evidence_shows_harm():
    selection = Selection(model=make_model(50), reason="")
    selection = choose_model(selection, [], make_evidence(UNLABELED))
    assert selection.model == SHIPPED_MODEL
    assert selection.reason == "'version 1' changes too many confident predictions of 'shipped'"


def test_only_labels_revert_a_model_that_labels_proved():
    selection = choose_model(INITIAL_SELECTION, [make_model(50)], make_evidence(Label.no_mask, 200))
    assert choose_model(selection, [], make_evidence(UNLABELED, 200)).model == make_model(50)
    assert choose_model(selection, [], make_evidence(Label.no_mask, 0)).model == SHIPPED_MODEL


def test_tie_suffices_only_for_a_published_model():
    evidence = make_evidence(Label.no_mask, 5)
    candidates = [make_model(5), make_model(5, tuning_inputs="")]
    assert choose_model(INITIAL_SELECTION, candidates, evidence).model.name == "version 1"
    candidates[1] = make_model(4, tuning_inputs="")
    assert choose_model(INITIAL_SELECTION, candidates, evidence).model.is_tuned
