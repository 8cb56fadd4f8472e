from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from fedmask.models.factory import build_network, restore_network
from fedmask.models.state import get_state
from fedmask_client.privacy.sampling import sample_system_uniform
from fedmask_simulation.federation.dp_sgd import (
    DpSgdParameters,
    DpSgdTask,
    sample_one_face_per_group,
)
from tests.helpers.config import TINY_CLASSIFIER, load_training_config
from tests.helpers.crops import make_colored_crops

CONFIG = load_training_config(*TINY_CLASSIFIER)
NO_AUGMENTATION = replace(CONFIG.augment, zoom=(1, 1), shift=0, rotation=0, camera=0)
FACES = make_colored_crops(40)  # more than one microbatch


@pytest.fixture(scope="module")
def state():
    """Untrained weights, with batch normalization statistics that suit `FACES`."""
    network = build_network(CONFIG.model)
    size = CONFIG.model.size
    bgr = torch.tensor(FACES.crops[:, :size, :size]).permute(0, 3, 1, 2).float()
    with torch.no_grad():
        for _ in range(40):
            network(bgr)
    return get_state(network)


def create_task(state, faces, **parameters):
    privacy = DpSgdParameters(steps_per_epoch=1, sample_uniform=sample_system_uniform, **parameters)
    device = torch.device("cpu")
    return DpSgdTask(CONFIG.model, state, faces, NO_AUGMENTATION, device, privacy=privacy)


@pytest.mark.parametrize("max_grad_norm", [0.01, 1e6])
def test_sum_matches_individually_clipped_gradients(state, max_grad_norm):
    # Uniform crops are invariant to the random flip.
    faces = replace(FACES, crops=np.broadcast_to(FACES.crops[:, :1, :1], FACES.crops.shape).copy())
    task = create_task(state, faces, noise_multiplier=0, max_grad_norm=max_grad_norm, sample_rate=1)
    actual = task.sum_clipped_gradients(np.arange(len(faces)), np.random.default_rng(0))

    reference = restore_network(CONFIG.model, state).eval()
    parameters = [
        reference.get_parameter(name)
        for name, parameter in task.network.named_parameters()
        if parameter.requires_grad
    ]
    size = CONFIG.model.size
    expected = torch.zeros_like(actual)
    for crop, label in zip(faces.crops, faces.label, strict=True):
        bgr = torch.tensor(crop[None, :size, :size]).permute(0, 3, 1, 2).float()
        loss = cross_entropy(reference(bgr), torch.tensor([label]))
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters)])
        expected += gradient * min(1, max_grad_norm / gradient.norm())
    assert (actual - expected).norm() < 0.01 * expected.norm()


def test_empty_batch_has_unseeded_noise(state):
    def compute_gradient():
        torch.manual_seed(0)
        task = create_task(state, FACES, noise_multiplier=2, max_grad_norm=3, sample_rate=0)
        (losses,) = task.iterate_losses(batch_size=10, rng=np.random.default_rng(0))
        losses["private"].backward()
        parameters = [value for value in task.network.parameters() if value.requires_grad]
        return torch.cat([parameter.grad.flatten() for parameter in parameters])

    first = compute_gradient()
    second = compute_gradient()
    assert first.std() == pytest.approx(2 * 3 / 10, rel=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.04


def test_groups_are_poisson_sampled_with_one_face_each():
    groups = np.repeat(np.arange(200), np.arange(200) % 7 + 1)
    samples = [
        sample_one_face_per_group(groups, sample_rate=0.2, sample_uniform=np.random.random)
        for _ in range(400)
    ]
    assert all(len(set(groups[indices])) == len(indices) for indices in samples)
    sizes = [len(indices) for indices in samples]
    assert np.mean(sizes) == pytest.approx(200 * 0.2, abs=2)
    assert np.var(sizes) == pytest.approx(200 * 0.2 * 0.8, rel=0.45)
    assert len(np.unique(np.concatenate(samples))) > 0.99 * len(groups)
