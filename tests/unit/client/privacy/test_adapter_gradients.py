from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from fedmask.federation.adapter import list_adapter_names
from fedmask.models.config import SrnetConfig
from fedmask.models.factory import build_network, restore_network
from fedmask.models.state import get_state
from fedmask.vision.labels import UNLABELED
from fedmask_client.privacy.adapter_gradients import AdapterNetwork, compute_gradient_sum
from tests.helpers.crops import make_colored_crops
from tests.helpers.torch import DEVICES

CONFIG = SrnetConfig(kind="srnet", size=16, width=4, kernels=[3] * 16)


@pytest.fixture(scope="module")
def state():
    network = build_network(CONFIG)
    bgr = torch.rand(8, 3, 16, 16, generator=torch.Generator().manual_seed(0)) * 255
    for _ in range(30):
        network(bgr)  # updates the running statistics
    return get_state(network)


def sum_gradients(state, faces, max_grad_norm=1):
    return compute_gradient_sum(
        CONFIG,
        state,
        faces,
        max_grad_norm=max_grad_norm,
        device=torch.device("cpu"),
        rng=np.random.default_rng(0),
    )


@pytest.mark.parametrize("device", DEVICES)
def test_face_gradients_match_separate_backward_passes(state, device):
    bgr = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(1)) * 255
    labels = torch.arange(3)
    network = restore_network(CONFIG, state).eval()
    parameters = [network.get_parameter(name) for name in list_adapter_names(state)]

    actual = AdapterNetwork(CONFIG, state, torch.device(device)).compute_face_gradients(
        bgr.to(device), labels.to(device)
    )

    for face, label, gradient in zip(bgr, labels, actual.cpu().float(), strict=True):
        logits = network(face[None])[0]
        expected = torch.cat(torch.autograd.grad(cross_entropy(logits, label), parameters))
        error = (logits.softmax(0) - torch.eye(3)[label]).norm().item() / 2**0.5
        assert (gradient - error * expected / expected.norm()).norm() < 0.01


def test_repeated_crops_count_once(state):
    face = make_colored_crops(1)
    symmetric_face = replace(face, crops=np.maximum(face.crops, face.crops[:, :, ::-1]))

    single = sum_gradients(state, symmetric_face)
    repeated = sum_gradients(state, symmetric_face[np.zeros(20, int)])

    assert np.linalg.norm(single.gradient) > 0.1
    assert repeated.gradient == pytest.approx(single.gradient, abs=1e-5)
    assert repeated.group_count == 1


def test_clipped_group_has_unit_norm(state):
    total = sum_gradients(state, make_colored_crops(2), max_grad_norm=0.01)

    assert np.linalg.norm(total.gradient) == pytest.approx(1)


def test_unlabeled_group_contributes_nothing(state):
    faces = make_colored_crops(6)
    is_kept = faces.group != faces.group[-1]

    total = sum_gradients(state, replace(faces, label=np.where(is_kept, faces.label, UNLABELED)))

    expected = sum_gradients(state, faces[is_kept])
    assert total.gradient == pytest.approx(expected.gradient)
    assert total.group_count == expected.group_count == 2


def test_overflow_contributes_zero(state):
    overflowing_state = state | {"0.0.weight": np.full_like(state["0.0.weight"], 3e38)}

    total = sum_gradients(overflowing_state, make_colored_crops(4))

    assert not total.gradient.any()
    assert total.group_count == 2
