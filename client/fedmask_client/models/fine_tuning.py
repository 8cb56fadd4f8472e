"""Fine-tuning a classifier on one site's labels. The result is never uploaded."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from fedmask.common.arrays import FloatArray, StateDict
from fedmask.data.face_crops import FaceCrops
from fedmask.models.config import SrnetConfig
from fedmask.models.interpolation import interpolate_weights
from fedmask.models.serialization import ModelFile
from fedmask.models.state import get_state
from fedmask.training.config import AugmentationConfig, Recipe
from fedmask.training.families import ClassifierHandler
from fedmask.training.tasks.base import count_batches
from fedmask.training.tasks.frozen_statistics import FrozenStatisticsTask
from fedmask.training.trainer import Trainer
from fedmask_client.models.local_trainer import LocalTrainer

_MAX_EPOCH_SIZE = 1024
_MAX_STEPS = 80
_MIN_HELD_OUT_FACES = 20
_RECIPE = Recipe(
    epochs=10,
    batch_size=32,
    learning_rate=0.00025,
    weight_decay=0,
    schedule="cosine",
    augment=AugmentationConfig(zoom=(0.9, 1.15), shift=0.05, rotation=10, mosaic=0, camera=0),
)


def fine_tune_classifier(
    trainer: LocalTrainer,
    model: ModelFile,
    labeled: FaceCrops,
    pseudo_labeled: FaceCrops,
    seed: int = 0,
    *,
    held_out: FaceCrops | None = None,
) -> StateDict:
    """Fine-tune `model` on `labeled` and `pseudo_labeled`, and return the new weights.

    Uncertainty sampling biases `labeled` toward hard examples; confident pseudo-labels offset that.
    To preserve the accuracy in other conditions, the batch normalization statistics are frozen,
    and the result is interpolated halfway back to `model` (Wortsman et al. 2022), unless that
    raises the loss on `held_out` by more than a standard error.
    """
    faces = FaceCrops.concatenate(
        [(labeled.crops, labeled.label), (pseudo_labeled.crops, pseudo_labeled.label)]
    )
    handler = trainer.get_family_handler(cast("SrnetConfig", model.config))
    assert isinstance(handler, ClassifierHandler)
    task = handler.create_task(model.state, faces, _RECIPE.augment, max_epoch_size=_MAX_EPOCH_SIZE)
    epochs = min(_RECIPE.epochs, _MAX_STEPS // count_batches(len(task), _RECIPE.batch_size))
    Trainer(FrozenStatisticsTask(task), replace(_RECIPE, epochs=epochs), seed).fit()
    tuned = get_state(task.network)
    halfway = interpolate_weights(model.state, tuned, 0.5)
    if held_out is None or len(held_out) < _MIN_HELD_OUT_FACES:
        return halfway
    gains = _compute_losses(handler, halfway, held_out) - _compute_losses(handler, tuned, held_out)
    standard_error = gains.std(ddof=1) / np.sqrt(held_out.count_groups())
    return tuned if gains.mean() > standard_error else halfway


def _compute_losses(handler: ClassifierHandler, state: StateDict, faces: FaceCrops) -> FloatArray:
    """Return the (n,) cross entropy of `state` on each face."""
    logits = torch.from_numpy(handler.load_classifier(state).compute_logits(faces.crops))
    return cross_entropy(logits, torch.from_numpy(faces.label), reduction="none").numpy()
