"""Which model goes live at a camera, by the deployed gate."""

from collections.abc import Sequence

import numpy as np

from fedmask.common.arrays import FloatArray
from fedmask_client.models.choice import CameraEvidence, choose_model
from fedmask_client.storage.live_model import SHIPPED_MODEL, LiveModel, Selection
from fedmask_simulation.deployment.predictions import CachedFaces, Model


def select_live_model(
    start: Model,
    candidates: Sequence[Model],
    evidence_sets: Sequence[CachedFaces],
    *,
    is_tuned: bool = False,
) -> Model:
    """Offer `candidates` one after another to a camera that uses `start`, and return its choice.

    Args:
        start: It takes the role of the shipped classifier.
        candidates: The published versions, or a tuned model.
        evidence_sets: The camera's held-out and unlabeled faces, with distinct group IDs.
        is_tuned: Whether the site has tuned the candidates itself.
    """
    offered = {
        LiveModel(model.digest, version, tuning_inputs="" if is_tuned else None): model
        for version, model in enumerate(candidates, 1)
    }
    models = {SHIPPED_MODEL: start} | offered

    def predict_probabilities(model: LiveModel) -> FloatArray:
        return np.concatenate([part.predict_probabilities(models[model]) for part in evidence_sets])

    evidence = CameraEvidence(
        np.concatenate([part.faces.label for part in evidence_sets]),
        np.concatenate([part.faces.group for part in evidence_sets]),
        predict_probabilities,
    )
    selection = Selection(model=SHIPPED_MODEL, reason="")
    for candidate in offered:
        selection = choose_model(selection, [candidate], evidence)
    return models[selection.model]
