"""A deployed site's training in `full_model` mode, in which all sites have the same influence."""

from dataclasses import replace
from typing import override

import numpy as np

from fedmask.common.arrays import StateDict
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.messages import TrainConfig
from fedmask.federation.weighting import MAX_SITE_EPOCH_SIZE
from fedmask.models.config import FederatedModelConfig
from fedmask_client.models.local_trainer import LocalTrainer, LocalUpdate


def get_epoch_size(train_config: TrainConfig) -> int:
    """Return the number of faces in an epoch, which does not depend on the site's data."""
    return min(train_config.max_examples, MAX_SITE_EPOCH_SIZE)


class FixedStepsTrainer(LocalTrainer):
    """Takes the same number of steps and has weight 1, whatever the number of faces.

    The norm of an Adam or Muon delta grows with its steps. With epochs of the sites' own sizes,
    the sum would be almost exactly the largest site's delta, even with equal weights.
    """

    @override
    def get_max_groups(self, train_config: TrainConfig) -> int:
        return get_epoch_size(train_config) * max(train_config.epochs, 1)

    @override
    def train(
        self,
        model_config: FederatedModelConfig,
        state: StateDict,
        faces: FaceCrops,
        train_config: TrainConfig,
        optimizer_state: StateDict,
        rng: np.random.Generator,
    ) -> LocalUpdate:
        epoch_size = get_epoch_size(train_config)
        if len(faces) < epoch_size:
            faces = faces[np.resize(rng.permutation(len(faces)), epoch_size)]
        train_config = replace(train_config, max_examples=epoch_size)
        update = super().train(model_config, state, faces, train_config, optimizer_state, rng)
        return update._replace(weight=1)
