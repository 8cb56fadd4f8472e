import numpy as np
import pytest
import torch

from fedmask.common.issues import IssueCollector
from fedmask.common.schema import to_dict
from fedmask.data.face_crops import load_face_crops
from fedmask.models.factory import build_network
from fedmask.models.state import StateMismatchError, get_state
from fedmask.training.families import create_family_handler
from tests.helpers.assertions import assert_states_equal
from tests.helpers.crops import make_colored_crops

CPU = torch.device("cpu")


@pytest.fixture
def classifier_handler(classifier_config):
    return create_family_handler(classifier_config.model, CPU)


def test_classifier_tasks_reuse_one_network(classifier_handler, classifier_config):
    networks = set()
    for seed in (1, 2):
        state = get_state(build_network(classifier_config.model, seed=seed))
        task = classifier_handler.create_task(
            state, make_colored_crops(6), classifier_config.augment, max_epoch_size=4
        )
        assert len(task) == 4
        assert_states_equal(get_state(task.network), state)
        networks.add(task.network)
    assert len(networks) == 1


def test_classifier_evaluation(classifier_handler, classifier_config):
    network = build_network(classifier_config.model)
    network[-1].weight.data.zero_()
    network[-1].bias.data = torch.tensor([0.0, 1, 0])
    state = get_state(network)
    faces = make_colored_crops(3)
    assert classifier_handler.compute_correct_mask(state, faces).tolist() == [False, True, False]
    assert classifier_handler.evaluate_state(state, faces).accuracy == pytest.approx(1 / 3)
    calibration = classifier_handler.calibrate_state(state, faces)
    assert calibration.temperature is None
    assert_states_equal(calibration.state, state)


def test_mismatched_state_is_rejected(classifier_handler):
    with pytest.raises(StateMismatchError):
        classifier_handler.compute_correct_mask({"weight": np.ones(1)}, make_colored_crops(3))


def test_locator_uses_the_source_images(locator_config, voc_image):
    handler = create_family_handler(locator_config.model, CPU)
    state = get_state(build_network(locator_config.model))
    faces = load_face_crops([voc_image, voc_image], IssueCollector())
    assert len(handler.create_task(state, faces, locator_config.augment, max_epoch_size=1)) == 2
    assert handler.calibrate_state(state, faces) is None
    # An untrained locator scores every box below the evaluation threshold.
    assert handler.compute_correct_mask(state, faces[:1]).tolist() == [False]
    report = to_dict(handler.evaluate_state(state, faces[:1]))
    assert report == {"accuracy": 0, "lamr": 1, "f1": 0, "ap": 0, "ap50": 0, "ap75": 0}
