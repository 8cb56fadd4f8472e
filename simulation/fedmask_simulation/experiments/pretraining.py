"""The optional centralized steps before the first round: kernel search and pretraining."""

from dataclasses import replace
from typing import Any

import torch

from fedmask.config.loader import load_config
from fedmask.data.face_crops import FaceCrops
from fedmask.models.config import SrnetConfig
from fedmask.models.serialization import ModelFile
from fedmask.models.state import get_state
from fedmask.training.config import TrainingJobConfig
from fedmask.training.families import create_family_handler
from fedmask.training.tasks.base import Task
from fedmask.training.tasks.classification import ClassificationTask, Classifier
from fedmask.training.tasks.search import SearchTask, build_search_network
from fedmask.training.trainer import Trainer
from fedmask_server.federation.initialization import create_starting_model
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.experiments.datasets import DataSplits


def prepare_initial_model(
    config: SimulationConfig, splits: DataSplits, device: torch.device
) -> ModelFile:
    """Create the starting model, and train it on the public split if there is one.

    Kernel sizes and anchors may be fitted to the clients' faces, but no weights are.
    """
    if config.search_epochs:
        config = replace(config, model=_search_kernel_sizes(config, splits.clients, device))
    model = create_starting_model(config, splits.clients.get_source_images())
    if not len(splits.public):
        return model
    handler = create_family_handler(model.config, device)
    task = handler.create_task(model.state, splits.public, config.augment)
    _fit_with_default_recipe(task, epochs=config.public_epochs, seed=config.seed)
    return replace(model, state=get_state(task.network))


def _search_kernel_sizes(
    config: SimulationConfig, faces: FaceCrops, device: torch.device
) -> SrnetConfig:
    """Return `config.model` with searched kernel sizes. As in the paper, latency has no weight."""
    model_config = config.model
    assert isinstance(model_config, SrnetConfig)
    network = build_search_network(model_config, seed=config.seed)
    classifier = Classifier(model_config, network, device)
    task = SearchTask(ClassificationTask(classifier, faces, config.augment), latency_weight=0)
    _fit_with_default_recipe(task, epochs=config.search_epochs, seed=config.seed)
    kernels: Any = tuple(task.select_kernel_sizes())  # `replace` validates the values.
    return replace(model_config, kernels=kernels)


def _fit_with_default_recipe(task: Task, *, epochs: int, seed: int) -> None:
    recipe = load_config(TrainingJobConfig, "train", [f"epochs={epochs}"])
    Trainer(task, recipe, seed).fit()
