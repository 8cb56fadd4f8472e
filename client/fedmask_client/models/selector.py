"""Selecting each camera's classifier: the shipped, a published or a locally fine-tuned one."""

import math
import time
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from fedmask import weights
from fedmask.common.logging import logger
from fedmask.common.memory import release_freed_memory
from fedmask.federation.checkpoint import is_abandoned
from fedmask.models.serialization import ModelFile
from fedmask.models.state import StateMismatchError
from fedmask.vision.labels import UNLABELED
from fedmask_client.config import SiteConfig
from fedmask_client.models.choice import CameraEvidence, adopt_model, choose_model
from fedmask_client.models.importing import import_published_model
from fedmask_client.models.label_check import update_label_conflicts
from fedmask_client.models.local_trainer import LocalTrainer
from fedmask_client.models.pinning import follow_pin
from fedmask_client.models.prediction import CropPredictor
from fedmask_client.models.tuner import ModelTuner
from fedmask_client.storage.crops import CameraSample, CropStore
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.live_model import SHIPPED_MODEL, SITE_DEFAULT, LiveModel, Selection
from fedmask_client.storage.model_store import DamagedModelError
from fedmask_client.storage.published_model import load_published_model, quarantine_published_model

# These bound the time and memory for one camera.
_MAX_EVALUATION_GROUPS = 2000
MAX_UNLABELED_GROUPS = 600

_TRACK_GROWTH_FACTOR = 1.25
_MAX_SELECTION_AGE_SECONDS = 3600
_NO_CANDIDATE_REASON = "there is no other model"


class _SelectionInputs(NamedTuple):
    """Everything whose change requires a new selection, besides the selections themselves."""

    labels_changed_time: float
    erasure_time: float | None
    published_mtime_ns: int | None
    abandoned_rounds: list[tuple[int, int]]
    is_tuning_due: bool
    track_count_level: int
    period_index: int


@dataclass(frozen=True, kw_only=True)
class _Candidates:
    """The models that a camera may change to.

    Attributes:
        published: The latest published model.
        published_version: Its version, which a rollback lowers.
        abandoned_rounds: The versions that rollbacks removed, also while the site was offline.
        tuned: The latest tuned model.
        conflicting_cameras: The sources whose labels appear to be wrong; None is `add-data`.
        is_tuning_enabled: Whether `tune_after` is set.
    """

    published: LiveModel | None
    published_version: float
    abandoned_rounds: list[tuple[int, int]]
    tuned: LiveModel | None
    conflicting_cameras: frozenset[str | None]
    is_tuning_enabled: bool

    def list_allowed(self) -> list[LiveModel]:
        models = [self.published, self.tuned]
        return [model for model in models if model and not self.get_exclusion_reason(model)]

    def is_rolled_back(self, model: LiveModel) -> bool:
        if model.version is None:
            return False
        is_newer = model.version > self.published_version
        return is_newer or is_abandoned(model.version, self.abandoned_rounds)

    def get_exclusion_reason(self, model: LiveModel) -> str | None:
        if self.is_rolled_back(model):
            return f"the operator rolled back version {model.version}"
        if model.is_tuned and self.conflicting_cameras:
            return "the tuned model's labels appear to be wrong"
        if model.is_tuned and not self.is_tuning_enabled:
            return "tune_after is null"
        return None

    def withdraw_excluded(self, selection: Selection) -> Selection:
        if self.get_exclusion_reason(selection.anchor):
            selection = replace(selection, anchor=SHIPPED_MODEL)
        if reason := self.get_exclusion_reason(selection.model):
            return replace(selection, model=selection.anchor, reason=reason)
        if selection.model == SHIPPED_MODEL and set(self.list_allowed()) <= {SHIPPED_MODEL}:
            return replace(selection, reason=_NO_CANDIDATE_REASON)
        return selection


class ModelSelector:
    """Changes a camera's classifier only on that camera's evidence, and fine-tunes one."""

    def __init__(
        self, directory: SiteDirectory, config: SiteConfig, store: CropStore, trainer: LocalTrainer
    ) -> None:
        self._directory = directory
        self._config = config
        self._crop_store = store
        self._model_store = directory.open_model_store()
        self._predictor = CropPredictor(self._model_store)
        self._tuner = ModelTuner(directory, config, store, trainer)
        self._last_inputs: _SelectionInputs | None = None
        self._last_selections: dict[str, Selection] = {}

    def update_live_model(self) -> None:
        """Select again if the labels, tracks, cameras, pins or published model have changed."""
        inputs = self._read_inputs()
        selections = self._model_store.get_selections()
        if inputs == self._last_inputs and selections == self._last_selections:
            return
        self._last_inputs = None
        try:
            if self._select_and_tune(is_tuning_due=inputs.is_tuning_due):
                self._last_inputs = inputs
        except DamagedModelError as error:
            self._model_store.quarantine_model(error.model)
        self._predictor.evict_unused_results()
        release_freed_memory()

    def _read_inputs(self) -> _SelectionInputs:
        now = time.time()
        revision = self._directory.revisions.get_revision()
        path = self._directory.model_path
        published_mtime_ns = path.stat().st_mtime_ns if path.exists() else None
        # Tuning waits for a pause in both labeling and publishing.
        change_times = [revision.labels_changed_time, (published_mtime_ns or 0) / 1e9]
        idle_seconds = min(abs(now - change_time) for change_time in change_times)
        delay_seconds = self._config.tune_after
        track_count = self._directory.review.count_pending_tracks()
        return _SelectionInputs(
            revision.labels_changed_time,
            revision.erasure_time,
            published_mtime_ns,
            self._directory.server_history.list_abandoned_rounds(),
            is_tuning_due=delay_seconds is not None and idle_seconds >= delay_seconds,
            track_count_level=int(math.log(1 + track_count, _TRACK_GROWTH_FACTOR)),
            period_index=int(time.monotonic() // _MAX_SELECTION_AGE_SECONDS),
        )

    def _select_and_tune(self, *, is_tuning_due: bool) -> bool:
        """Return False if another command has changed the selections meanwhile."""
        conflicts = update_label_conflicts(self._directory, self._crop_store, self._predictor)
        published_file = load_published_model(self._directory)
        published = None
        if published_file:
            try:
                published = import_published_model(self._model_store, published_file)
            except StateMismatchError:  # The digest does not cover the architecture.
                quarantine_published_model(self._directory)
                return False
        candidates = _Candidates(
            published=published,
            published_version=published_file.provenance["version"] if published_file else math.inf,
            abandoned_rounds=self._directory.server_history.list_abandoned_rounds(),
            tuned=self._model_store.get_tuned_model(),
            conflicting_cameras=frozenset(conflict.camera for conflict in conflicts),
            is_tuning_enabled=self._config.tune_after is not None,
        )
        # Cameras change first, because tuning takes longer, and starts from their choice.
        if not self._select_models(candidates):
            return False
        for model in self._model_store.list_models():
            if model.is_tuned and candidates.is_rolled_back(model):
                self._model_store.delete_model(model)  # The next version must not readmit it.
        if not is_tuning_due or conflicts:
            return True
        self._tuner.update_tuned_model(*self._get_tuning_base(candidates, published_file))
        tuned = self._model_store.get_tuned_model()
        return tuned == candidates.tuned or self._select_models(replace(candidates, tuned=tuned))

    def _get_tuning_base(
        self, candidates: _Candidates, published_file: ModelFile | None
    ) -> tuple[LiveModel, ModelFile]:
        """Return the published model if any source's evidence accepts it, or else the shipped."""
        published = candidates.published
        if published and published_file:
            for name in self._last_selections:
                evidence = self._load_evidence(name, candidates)
                if evidence.compare_models(baseline=SHIPPED_MODEL, candidate=published).is_accepted:
                    return published, published_file
        return SHIPPED_MODEL, ModelFile.load(weights.CLASSIFIER)

    def _select_models(self, candidates: _Candidates) -> bool:
        """Store a new selection for each camera, unless the stored ones change meanwhile."""
        previous = self._model_store.get_selections()
        selections: dict[str, Selection] = {}
        imported_choice = None  # `SITE_DEFAULT` comes first, and decides on add-data's faces.
        for name, selection in previous.items():
            evidence = self._load_evidence(name, candidates)
            selected = _select_model(selection, candidates, evidence, imported_choice)
            selections[name] = evidence.measure_accuracy(selected)
            if name == SITE_DEFAULT and evidence.has_enough_labels and selected.pin is None:
                imported_choice = selected.model
        with self._directory.database.open_transaction():
            stored_models = {SHIPPED_MODEL, *self._model_store.list_models()}
            is_erased = any(item.model not in stored_models for item in selections.values())
            if is_erased or self._model_store.get_selections() != previous:
                return False
            self._model_store.set_selections(selections)
        self._last_selections = selections
        self._model_store.update_onnx_file()
        _log_changes(previous, selections)
        return True

    def _load_evidence(self, name: str, candidates: _Candidates) -> CameraEvidence:
        camera = None if name == SITE_DEFAULT else name
        load_faces = partial(self._crop_store.load_camera_faces, camera)
        held_out = load_faces(CameraSample.EVALUATION, _MAX_EVALUATION_GROUPS)
        # Models have been trained on the other imported images, so only their pixels are evidence.
        sample = CameraSample.TRAINING if camera is None else CameraSample.UNLABELED
        unlabeled = load_faces(sample, MAX_UNLABELED_GROUPS)
        labels = np.concatenate([held_out.label, np.full(len(unlabeled), UNLABELED)])
        if camera in candidates.conflicting_cameras:
            labels[:] = UNLABELED  # Wrong labels would approve a model that has learned them.
        crops = np.concatenate([held_out.crops, unlabeled.crops])
        return CameraEvidence(
            labels,
            np.concatenate([held_out.group, _MAX_EVALUATION_GROUPS + unlabeled.group]),
            cache(partial(self._predictor.predict_probabilities, crops=crops)),
        )


def _select_model(
    selection: Selection,
    candidates: _Candidates,
    evidence: CameraEvidence,
    imported_choice: LiveModel | None,
) -> Selection:
    if selection.pin is not None:
        return follow_pin(selection, published=candidates.published, tuned=candidates.tuned)
    allowed = candidates.withdraw_excluded(selection)
    if imported_choice is not None and not evidence.has_enough_labels:
        chosen = adopt_model(allowed, imported_choice, candidates.list_allowed(), evidence)
    else:
        chosen = choose_model(allowed, candidates.list_allowed(), evidence)
    if selection.model != allowed.model == chosen.model:
        # The withdrawal explains this change, and the rejection of another candidate does not.
        return replace(chosen, reason=allowed.reason)
    return chosen


def _log_changes(previous: dict[str, Selection], selections: dict[str, Selection]) -> None:
    for name, selection in selections.items():
        is_used = name != SITE_DEFAULT or len(selections) == 1
        if is_used and selection.model != previous[name].model:
            prefix = f"{name}: " if name else ""
            logger.info(
                "%sThe live model is now: %s (%s)", prefix, selection.model.name, selection.reason
            )
