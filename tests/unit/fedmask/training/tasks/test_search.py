import numpy as np
import pytest
import torch

from fedmask.models.srnet import MixedKernelConv
from fedmask.training.tasks.classification import ClassificationTask, Classifier
from fedmask.training.tasks.search import SearchTask, build_search_network
from tests.helpers.crops import make_colored_crops


def test_latency_penalty_and_kernel_selection(classifier_config):
    network = build_search_network(classifier_config.model, seed=0)
    student = Classifier(classifier_config.model, network, torch.device("cpu"))
    classification = ClassificationTask(student, make_colored_crops(2), classifier_config.augment)
    task = SearchTask(classification, latency_weight=2)
    for layer in network.modules():
        if isinstance(layer, MixedKernelConv):
            layer.logits.data = torch.tensor([0.0, 50, 0])
    assert task.select_kernel_sizes() == [5] * 16
    (losses,) = task.iterate_losses(2, np.random.default_rng(0))
    assert losses["latency"].item() == pytest.approx(2 * (25 / 9 - 1))
