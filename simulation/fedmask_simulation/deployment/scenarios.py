"""A scenario: a starting model, and the faces of cameras that it has not been trained for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedmask import weights
from fedmask.common.arrays import BoolArray
from fedmask.common.errors import ConfigError
from fedmask.common.issues import IssueCollector
from fedmask.common.logging import logger
from fedmask.common.schema import to_dict
from fedmask.data.annotations import AnnotatedImage
from fedmask.models.config import SrnetConfig
from fedmask.models.devices import resolve_device
from fedmask.models.serialization import ModelFile
from fedmask.training.checkpoint import compute_run_identity
from fedmask.training.jobs import MODEL_FILENAME, run_training_job
from fedmask_server.federation.initialization import is_trained
from fedmask_simulation.deployment.config import DeploymentPlan, ScenarioKind
from fedmask_simulation.deployment.face_pools import FacePool, compute_images_digest, load_face_pool
from fedmask_simulation.deployment.predictions import CachedFaces, Model
from fedmask_simulation.experiments.conditions import CONDITIONS, Condition, keep_image
from fedmask_simulation.federation.partitioning import list_sources

_CACHE_DIRECTORY_NAME = "cache"


class ValidationSet(NamedTuple):
    """Faces of `--val`, of which those with `is_selected` are scored. Nothing else uses them."""

    cached: CachedFaces
    is_selected: BoolArray | slice = slice(None)


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """The inputs of all runs of one scenario.

    Attributes:
        name: The condition, or `without_SOURCE`.
        start: The starting model.
        condition: What the sites' cameras do to an image.
        pool: The training faces as the sites' cameras record them.
        daylight_pool: Training faces of the kind that `start` was trained on.
        load_validation: Returns the counterpart of `pool` in `--val`, given a seed for its noise.
            One draw of the noise can move an accuracy by a point, so each seed has its own.
        daylight_validation: The counterpart of `daylight_pool`.
        undegraded_validation: All of `--val`, unchanged.
    """

    name: str
    start: Model
    condition: Condition
    pool: FacePool
    daylight_pool: FacePool
    load_validation: Callable[[int], ValidationSet]
    daylight_validation: ValidationSet
    undegraded_validation: ValidationSet


@dataclass(frozen=True, kw_only=True)
class ScenarioLoader:
    """Loads scenarios. It caches crops and trained starting models below `output_directory`."""

    plan: DeploymentPlan
    images: Sequence[AnnotatedImage]
    validation_images: Sequence[AnnotatedImage]
    output_directory: Path
    issues: IssueCollector

    def list_kinds(self) -> list[ScenarioKind]:
        """Return the selected scenarios, or raise `ConfigError` if one of them is impossible."""
        config = self.plan.config
        kinds = config.scenarios or list(ScenarioKind)
        if not (config.scenarios or config.source or self._list_common_sources()):
            logger.warning("No source is left out: DATA and --val have no directory in common")
            kinds.remove(ScenarioKind.SOURCE)
        if ScenarioKind.SOURCE in kinds:
            self._select_source()
        for key, path in (("start", config.start), ("source_start", config.source_start)):
            if path:
                self._load_start(key, path)
        return kinds

    def load_scenario(self, kind: ScenarioKind) -> Scenario:
        """Load a scenario. Leaving out a source may first train a model on the others."""
        if kind is ScenarioKind.SOURCE:
            return self._load_source_scenario(self._select_source())
        condition = CONDITIONS[kind]

        def load_validation(seed: int) -> ValidationSet:
            pool = self._load_pool(self.validation_images, condition, seed)
            return ValidationSet(CachedFaces(pool.faces))

        undegraded_validation = ValidationSet(self._undegraded_validation_faces)
        return Scenario(
            name=kind,
            start=self._load_start("start", self.plan.config.start or weights.CLASSIFIER),
            condition=condition,
            pool=self._load_pool(self.images, condition),
            daylight_pool=self._undegraded_pool,
            load_validation=load_validation,
            daylight_validation=undegraded_validation,
            undegraded_validation=undegraded_validation,
        )

    @cached_property
    def _undegraded_pool(self) -> FacePool:
        return self._load_pool(self.images, keep_image)

    @cached_property
    def _undegraded_validation_faces(self) -> CachedFaces:
        return CachedFaces(self._load_pool(self.validation_images, keep_image).faces)

    def _load_pool(
        self, images: Sequence[AnnotatedImage], condition: Condition, noise_seed: int = 0
    ) -> FacePool:
        cache_directory = self.output_directory / _CACHE_DIRECTORY_NAME
        return load_face_pool(
            images, condition, cache_directory, self.issues, noise_seed=noise_seed
        )

    def _load_source_scenario(self, source: str) -> Scenario:
        sources = zip(self.images, list_sources(self.images), strict=True)
        other_images = [image for image, name in sources if name != source]
        pool = self._undegraded_pool
        validation_faces = self._undegraded_validation_faces
        is_source = _select_source_faces(pool.list_images(), self.images, source)
        is_validation_source = _select_source_faces(
            validation_faces.faces.get_source_images(), self.validation_images, source
        )
        if any(mask.all() or not mask.any() for mask in (is_source, is_validation_source)):
            raise ConfigError(
                f"source={source}: DATA and --val need usable faces both in it and outside it",
                "choose another source",
            )
        start_path = self.plan.config.source_start or self._train_start(other_images, source)
        return Scenario(
            name=f"without_{source}",
            start=self._load_start("source_start", start_path),
            condition=keep_image,
            pool=pool[is_source],
            daylight_pool=pool[~is_source],
            load_validation=lambda _: ValidationSet(validation_faces, is_validation_source),
            daylight_validation=ValidationSet(validation_faces, ~is_validation_source),
            undegraded_validation=ValidationSet(validation_faces),
        )

    def _list_common_sources(self) -> list[str]:
        """Return the sources that can be left out. Each dataset must have another one too."""
        training_sources = set(list_sources(self.images))
        validation_sources = set(list_sources(self.validation_images))
        if len(training_sources) == 1 or len(validation_sources) == 1:
            return []
        return sorted(training_sources & validation_sources)

    def _select_source(self) -> str:
        sources = self._list_common_sources()
        if not sources:
            raise ConfigError(
                "scenario=source needs DATA and --val with a directory for each of several sources",
                "select only conditions, as in scenario=infrared",
            )
        source = self.plan.config.source or sources[0]
        if source not in sources:
            raise ConfigError(
                f"source={source}: not a directory of both DATA and --val",
                f"choose from {', '.join(sources)}",
            )
        return source

    def _train_start(self, images: Sequence[AnnotatedImage], source: str) -> Path:
        recipe = self.plan.source_training
        settings = to_dict(recipe) | {"device": None}
        identity = compute_run_identity(compute_images_digest(images), settings)
        directory = self.output_directory / _CACHE_DIRECTORY_NAME / f"start-{identity[:16]}"
        if not (directory / MODEL_FILENAME).exists():
            logger.info("Training a starting model without the source %s", source)
            run_training_job(images, directory, recipe, self.issues)
        return directory / MODEL_FILENAME

    def _load_start(self, key: str, path: Path) -> Model:
        file = ModelFile.load(path)
        if not isinstance(file.config, SrnetConfig) or not is_trained(file.state):
            raise ConfigError(
                f"{key}={path} is not a trained SRNet classifier",
                "pass the model.safetensors of `fedmask train`",
            )
        return Model(file.config, file.state, resolve_device(self.plan.config.device))


def _select_source_faces(
    face_images: Sequence[AnnotatedImage], all_images: Sequence[AnnotatedImage], source: str
) -> BoolArray:
    """Return whether each of `face_images` is from `source`, a directory of `all_images`."""
    sources = dict(zip(map(id, all_images), list_sources(all_images), strict=True))
    return np.array([sources[id(image)] == source for image in face_images])
