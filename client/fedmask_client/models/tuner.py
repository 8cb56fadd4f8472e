"""When and on which data a site fine-tunes its classifier."""

import json
from dataclasses import replace

from fedmask.common.errors import FedmaskError, format_error
from fedmask.common.gpu_memory import convert_gpu_memory_errors
from fedmask.common.logging import logger
from fedmask.data.face_crops import FaceCrops
from fedmask.models.serialization import ModelFile
from fedmask_client.config import SiteConfig
from fedmask_client.models.fine_tuning import fine_tune_classifier
from fedmask_client.models.gate import MIN_LABELED_GROUPS
from fedmask_client.models.importing import compute_model_digest, export_classifier
from fedmask_client.models.local_trainer import LocalTrainer
from fedmask_client.storage.crops import CropStore
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.live_model import LiveModel

_MAX_LABELED_GROUPS = 2000  # bounds time and memory
_MAX_HELD_OUT_GROUPS = 500
MIN_SELF_TRAINING_GROUPS = 200
MAX_SELF_TRAINING_GROUPS = 500


class ModelTuner:
    """Keeps a tuned classifier in the model store. The gate decides whether a camera uses it."""

    def __init__(
        self, directory: SiteDirectory, config: SiteConfig, store: CropStore, trainer: LocalTrainer
    ) -> None:
        self._directory = directory
        self._config = config
        self._crop_store = store
        self._model_store = directory.open_model_store()
        self._trainer = trainer

    def update_tuned_model(self, base: LiveModel, base_file: ModelFile) -> None:
        """Tune `base_file`, unless the stored model is current or there is too little data."""
        revision = self._directory.revisions.get_revision()
        if self._directory.erasures.list_erasures():
            return  # It would learn the crops that remain. The erasure's end changes the revision.
        # Unlabeled tracks arrive constantly, so only each doubling of their number counts.
        track_count = self._directory.review.count_pending_tracks()
        track_level = (track_count // MIN_SELF_TRAINING_GROUPS).bit_length()
        tuning_inputs = json.dumps([base.sha256, revision.labels_changed_time, track_level])
        tuned = self._model_store.get_tuned_model()
        if tuned is not None and tuned.tuning_inputs == tuning_inputs:
            return
        try:
            with convert_gpu_memory_errors():
                model_file = self._tune_model(base_file)
        except FedmaskError as error:
            logger.warning("No model was tuned: %s", format_error(error))
            return
        if model_file is None:
            return
        model = LiveModel(compute_model_digest(model_file), base.version, tuning_inputs)
        onnx = export_classifier(model_file)
        with self._directory.database.open_transaction():
            # After a change, it may have memorized faces that `forget` has erased.
            if self._directory.revisions.get_revision() == revision:
                self._model_store.add_model(model, onnx, model_file.serialize())

    def _tune_model(self, base_file: ModelFile) -> ModelFile | None:
        labeled = self._crop_store.load_training_faces(_MAX_LABELED_GROUPS)
        held_out = self._crop_store.load_evaluation_faces(_MAX_HELD_OUT_GROUPS)
        pseudo_labeled = self._load_pseudo_labeled_faces(labeled, held_out)
        if pseudo_labeled is None:
            return None
        state = fine_tune_classifier(
            self._trainer, base_file, labeled, pseudo_labeled, held_out=held_out
        )
        logger.info(
            "Tuned a model on this site's %d training faces and %d unlabeled ones",
            len(labeled),
            len(pseudo_labeled),
        )
        return replace(base_file, state=state, provenance={"data": "this site's own faces"})

    def _load_pseudo_labeled_faces(
        self, labeled: FaceCrops, held_out: FaceCrops
    ) -> FaceCrops | None:
        """Return the confident tracks to train on with `labeled`, or None if both are too few."""
        if (
            held_out.count_groups() >= MIN_LABELED_GROUPS
            and len(labeled) >= self._config.min_labels
        ):
            return self._crop_store.load_pseudo_labeled_faces(labeled.count_groups())
        if not self._config.self_training:
            return None
        faces = self._crop_store.load_pseudo_labeled_faces(MAX_SELF_TRAINING_GROUPS)
        return faces if faces.count_groups() >= MIN_SELF_TRAINING_GROUPS else None
