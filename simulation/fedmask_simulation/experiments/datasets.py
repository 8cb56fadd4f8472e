"""The faces that all runs of a command use, and the splits that are withheld from the clients."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from fedmask.common.errors import ConfigError
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.crop_cache import load_cached_face_crops
from fedmask.data.face_crops import FaceCrops
from fedmask.evaluation.classification import MIN_EVALUATED_SIDE
from fedmask_simulation.config import SimulationConfig

_DEFAULT_DEV_FRACTION = 0.1
_SPLIT_SEED = 0  # Independent of a run's seed, so that all runs are evaluated on the same faces.


class DataSplits(NamedTuple):
    """Disjoint parts of the training data.

    Attributes:
        clients: The faces that are partitioned among the clients.
        dev: The faces for evaluation and calibration. It may be empty.
        public: The faces on which the starting model is trained. It may be empty.
    """

    clients: FaceCrops
    dev: FaceCrops
    public: FaceCrops


@dataclass(frozen=True)
class SimulationData:
    """The training images, their faces, and the faces of `--val` if it was given."""

    images: Sequence[AnnotatedImage]
    faces: FaceCrops
    validation_faces: FaceCrops | None

    @classmethod
    def load(
        cls,
        images: Sequence[AnnotatedImage],
        validation_images: Sequence[AnnotatedImage],
        issues: IssueCollector,
    ) -> Self:
        """Extract the face crops, and warn if the two sets have images in common."""
        warn_of_overlap(images, validation_images, issues)
        validation_faces = None
        if validation_images:
            validation_faces = load_cached_face_crops(
                validation_images, issues, min_side=MIN_EVALUATED_SIDE
            )
        return cls(images, load_cached_face_crops(images, issues), validation_faces)

    def split(self, config: SimulationConfig) -> DataSplits:
        """Withhold the dev and public splits. Both fractions are relative to all of `faces`."""
        no_faces = self.faces[:0]
        splits = DataSplits(clients=self.faces, dev=no_faces, public=no_faces)
        dev_fraction = self._get_dev_fraction(config)
        if dev_fraction:
            remaining, dev = splits.clients.split(dev_fraction, seed=_SPLIT_SEED)
            splits = splits._replace(clients=remaining, dev=dev)
        if config.public_fraction:
            fraction_of_remaining = config.public_fraction / (1 - dev_fraction)
            remaining, public = splits.clients.split(fraction_of_remaining, seed=_SPLIT_SEED)
            if not len(public):
                raise ConfigError(f"public={config.public_fraction}: less than one image")
            splits = splits._replace(clients=remaining, public=public)
        return splits

    def _get_dev_fraction(self, config: SimulationConfig) -> float:
        if config.dev_fraction is not None:
            return config.dev_fraction
        if config.holdout_fraction or self.validation_faces:
            return 0
        return _DEFAULT_DEV_FRACTION


def warn_of_overlap(
    images: Sequence[AnnotatedImage],
    validation_images: Sequence[AnnotatedImage],
    issues: IssueCollector,
) -> None:
    """Add a warning if the two sets have images in common."""
    if overlap := _resolve_paths(images) & _resolve_paths(validation_images):
        issues.add_warning(
            f"{len(overlap)} images of --val are also training images, "
            "so its metrics will be too high"
        )


def _resolve_paths(images: Sequence[AnnotatedImage]) -> set[Path]:
    return {image.path.resolve() for image in images}
