"""Dealing a scenario's training faces to sites and cameras."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedmask.common.arrays import BoolArray
from fedmask.common.errors import ConfigError
from fedmask.vision.labels import UNLABELED
from fedmask_client.models.selector import MAX_UNLABELED_GROUPS
from fedmask_simulation.deployment.face_pools import FacePool
from fedmask_simulation.deployment.predictions import CachedFaces
from fedmask_simulation.deployment.scenarios import Scenario
from fedmask_simulation.federation.partitioning import ClientPartition

_EVALUATION_PERIOD = 5  # A site holds out one track in five.
_MAX_CAMERA_FRACTION = 1 / 8  # of the pool; the rest is for the sites' labels


@dataclass(frozen=True, kw_only=True)
class SiteData:
    """One seed's random division of the training faces.

    Attributes:
        pool: The faces that sites can label, shuffled. Each site takes the next ones.
        camera: Other faces of the scenario, without labels, as evidence for a camera's gate.
        daylight_camera: The same for a camera in daylight.
    """

    pool: FacePool
    camera: CachedFaces
    daylight_camera: CachedFaces

    @classmethod
    def sample(cls, scenario: Scenario, seed: int) -> Self:
        """Shuffle the scenario's faces, and set aside the cameras'."""
        rng = np.random.default_rng(seed)
        indices = rng.permutation(len(scenario.pool))
        camera_count = min(MAX_UNLABELED_GROUPS, int(_MAX_CAMERA_FRACTION * len(indices)))
        daylight_indices = rng.permutation(len(scenario.daylight_pool))[:MAX_UNLABELED_GROUPS]
        return cls(
            pool=scenario.pool[indices[camera_count:]],
            camera=_remove_labels(scenario.pool[indices[:camera_count]]),
            daylight_camera=_remove_labels(scenario.daylight_pool[daylight_indices]),
        )

    def limit_site_size(self, site_count: int, label_count: int) -> int:
        """Return `label_count`, or fewer if the pool does not have that many for each site."""
        site_size = min(label_count, len(self.pool) // site_count)
        if site_size < _EVALUATION_PERIOD:
            raise ConfigError(
                f"clients={site_count}: DATA has only {len(self.pool)} faces for the sites",
                "use fewer clients, or more data",
            )
        return site_size

    def list_sites(self, site_count: int, site_size: int) -> list[FacePool]:
        """Return each site's faces. The first sites are the same for any `site_count`."""
        starts = range(0, site_count * site_size, site_size)
        return [self.pool[start : start + site_size] for start in starts]


def split_site(site: FacePool) -> ClientPartition:
    """Divide a site's faces into its training and evaluation splits."""
    return ClientPartition.from_faces(site.faces, select_evaluation_split(len(site)))


def select_evaluation_split(track_count: int) -> BoolArray:
    """Return whether each of a site's tracks is held out."""
    return np.arange(1, track_count + 1) % _EVALUATION_PERIOD == 0


def _remove_labels(pool: FacePool) -> CachedFaces:
    return CachedFaces(replace(pool.faces, label=np.full(len(pool), UNLABELED)))
