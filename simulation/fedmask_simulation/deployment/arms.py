"""Running one arm at some sites, and scoring its models."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from fedmask.data.face_crops import FaceCrops
from fedmask.evaluation.classification import compute_confusion_matrix, compute_macro_f1
from fedmask.vision.labels import Label
from fedmask_client.models.selector import MAX_UNLABELED_GROUPS
from fedmask_client.models.tuner import MAX_SELF_TRAINING_GROUPS, MIN_SELF_TRAINING_GROUPS
from fedmask_client.privacy.budget import MIN_UNLABELED_GENERATION_SIZE
from fedmask_client.storage.tracks import TrackResult
from fedmask_simulation.deployment.cameras import select_live_model
from fedmask_simulation.deployment.config import Arm, DeploymentPlan
from fedmask_simulation.deployment.face_pools import FacePool
from fedmask_simulation.deployment.predictions import CachedFaces, Model
from fedmask_simulation.deployment.results import Scores, Variant, View
from fedmask_simulation.deployment.scenarios import Scenario, ValidationSet
from fedmask_simulation.deployment.sites import SiteData, select_evaluation_split, split_site
from fedmask_simulation.deployment.tracks import (
    TrackImitator,
    collect_pseudo_labeled_faces,
    collect_unlabeled_faces,
)
from fedmask_simulation.deployment.training import (
    run_full_model_federation,
    run_private_federation,
    train_centrally,
    tune_alone,
)
from fedmask_simulation.federation.partitioning import ClientPartition

_NO_FACES = FaceCrops.concatenate([])


class Measurement(NamedTuple):
    """The number of models that an arm produced, and the scores of each view that it has."""

    version_count: int
    scores: dict[View, list[Scores]]


@dataclass(frozen=True, kw_only=True)
class ArmRunner:
    """Runs the arms of one scenario and seed."""

    plan: DeploymentPlan
    scenario: Scenario
    data: SiteData
    imitator: TrackImitator
    seed: int
    _measurements: dict[tuple[Variant, int, int], Measurement] = field(
        default_factory=dict, init=False
    )

    def measure_arm(self, variant: Variant, site_count: int, site_size: int) -> Measurement:
        """Train and score. Cells that have the same sites reuse the result."""
        if variant.arm in (Arm.ALONE, Arm.ALONE_NO_LABELS):
            site_count = min(site_count, self.plan.config.sample_site_count)
        key = (variant, site_count, site_size)
        if key not in self._measurements:
            sites = self.data.list_sites(site_count, site_size)
            self._measurements[key] = self._run_arm(variant, sites)
        return self._measurements[key]

    @cached_property
    def _validation(self) -> ValidationSet:
        return self.scenario.load_validation(self.seed)

    def _run_arm(self, variant: Variant, sites: Sequence[FacePool]) -> Measurement:
        start = self.scenario.start
        privacy = replace(self.plan.site.privacy, epsilon=variant.epsilon)
        site_config = replace(self.plan.site, privacy=privacy)
        settings = (site_config, self.plan.server, self.seed)
        partitions = [split_site(site) for site in sites]
        match variant.arm:
            case Arm.START:
                return self._score_models({view: [start] for view in View}, version_count=0)
            case Arm.ALONE:
                return self._run_alone(partitions)
            case Arm.ALONE_NO_LABELS:
                return self._run_alone_without_labels(sites)
            case Arm.PRIVATE:
                versions = run_private_federation(start, partitions, *settings)
            case Arm.FULL_MODEL:
                versions = run_full_model_federation(start, partitions, *settings)
            case Arm.CENTRAL:
                versions = [train_centrally(start, partitions, self.seed)]
            case Arm.NO_LABELS:
                return self._score_versions(self._run_federation_without_labels(sites), [])
        return self._score_versions(versions, partitions[: self.plan.config.sample_site_count])

    def _run_federation_without_labels(self, sites: Sequence[FacePool]) -> list[Model]:
        # Rounds use no unlabeled track of the evaluation split.
        training_pools = [site[~select_evaluation_split(len(site))] for site in sites]
        partitions = [
            ClientPartition.from_faces(collect_unlabeled_faces(self.imitator.imitate_tracks(pool)))
            for pool in training_pools
        ]
        ready_site_count = sum(
            site.training_faces.count_groups() >= MIN_UNLABELED_GENERATION_SIZE
            for site in partitions
        )
        if ready_site_count < self.plan.server.min_sites:
            return []  # A deployed server would wait for more tracks.
        site_config = replace(self.plan.site, self_training=True)
        return run_private_federation(
            self.scenario.start, partitions, site_config, self.plan.server, self.seed
        )

    def _run_alone(self, sites: Sequence[ClientPartition]) -> Measurement:
        start = self.scenario.start
        tuned = [tune_alone(start, site, _NO_FACES, self.seed) for site in sites]
        live = [
            select_live_model(start, [model], self._get_evidence(site), is_tuned=True)
            for model, site in zip(tuned, sites, strict=True)
        ]
        models = {View.MODEL: tuned, View.UNDEGRADED: tuned, View.LABELED_SITE: live}
        return self._score_models(models, version_count=len(tuned))

    def _run_alone_without_labels(self, sites: Sequence[FacePool]) -> Measurement:
        start = self.scenario.start
        tuned = []
        live = []
        for site in sites:
            tracks = self.imitator.imitate_tracks(site)
            model = self._tune_on_tracks(tracks)
            evidence = CachedFaces(collect_unlabeled_faces(tracks[:MAX_UNLABELED_GROUPS]))
            candidates = [] if model is start else [model]
            tuned.append(model)
            live.append(select_live_model(start, candidates, [evidence], is_tuned=True))
        models = {View.MODEL: tuned, View.UNDEGRADED: tuned, View.UNLABELED_SITE: live}
        return self._score_models(models, version_count=sum(m is not start for m in tuned))

    def _tune_on_tracks(self, tracks: list[TrackResult]) -> Model:
        """Return the starting model if a site would have too few confident tracks."""
        training_tracks = list(compress(tracks, ~select_evaluation_split(len(tracks))))
        faces = collect_pseudo_labeled_faces(training_tracks, MAX_SELF_TRAINING_GROUPS)
        if faces.count_groups() < MIN_SELF_TRAINING_GROUPS:
            return self.scenario.start
        no_labels = ClientPartition.from_faces(_NO_FACES)
        return tune_alone(self.scenario.start, no_labels, faces, self.seed)

    def _score_versions(
        self, versions: Sequence[Model], labeled_sites: Sequence[ClientPartition]
    ) -> Measurement:
        start = self.scenario.start
        last_version = [start, *versions][-1]
        models = {
            View.MODEL: [last_version],
            View.UNDEGRADED: [last_version],
            View.LABELED_SITE: [
                select_live_model(start, versions, self._get_evidence(site))
                for site in labeled_sites
            ],
            View.UNLABELED_SITE: [select_live_model(start, versions, [self.data.camera])],
            View.DAYLIGHT_SITE: [select_live_model(start, versions, [self.data.daylight_camera])],
        }
        return self._score_models(models, version_count=len(versions))

    def _get_evidence(self, site: ClientPartition) -> list[CachedFaces]:
        return [CachedFaces(site.evaluation_faces), self.data.camera]

    def _score_models(self, models: dict[View, list[Model]], *, version_count: int) -> Measurement:
        other_sets = {
            View.UNDEGRADED: self.scenario.undegraded_validation,
            View.DAYLIGHT_SITE: self.scenario.daylight_validation,
        }
        scores = {
            view: [
                score_model(model, other_sets.get(view, self._validation)) for model in view_models
            ]
            for view, view_models in models.items()
            if view_models
        }
        return Measurement(version_count, scores)


def score_model(model: Model, validation: ValidationSet) -> Scores:
    """Score `model` on faces of `--val`."""
    labels = validation.cached.faces.label[validation.is_selected]
    predictions = validation.cached.predict_probabilities(model)[validation.is_selected].argmax(1)
    return Scores(
        accuracy=float(np.mean(predictions == labels)),
        macro_f1=compute_macro_f1(compute_confusion_matrix(labels, predictions)),
        mask_rate_error=float(
            abs(np.mean(predictions == Label.mask) - np.mean(labels == Label.mask))
        ),
    )
