"""Building a site's tracks and cameras, and reading its totals."""

import time
from dataclasses import replace
from importlib.resources import files

import numpy as np
import yaml

from fedmask import Label
from fedmask_client.camera_config import CameraConfig
from fedmask_client.status import list_camera_statuses
from fedmask_client.storage.cameras import Camera
from fedmask_client.storage.counts import COUNT_COLUMNS
from fedmask_client.storage.tracks import TrackResult
from tests.helpers.crops import make_colored_crops

_CAMERA_CONFIG = CameraConfig(
    **yaml.safe_load(files("fedmask_conf").joinpath("camera.yaml").read_text())
)


def make_track_results(count, label=Label.mask, start_time=None, crop_count=2, seed=0):
    """Build one-second tracks of colored crops, with falling confidence in `label`."""
    if start_time is None:
        start_time = time.time()
    crops = list(make_colored_crops(crop_count, seed).crops)
    predicted_label = Label.no_mask if label is None else label
    results = []
    for confidence in np.linspace(0.99, 0.55, count):
        probabilities = np.roll([confidence, 1 - confidence, 0], predicted_label)
        results.append(TrackResult(start_time, start_time + 1, label, probabilities, crops))
    return results


def make_camera_config(**changes):
    """Build the default `CameraConfig` with `changes`, without loading Hydra."""
    return replace(_CAMERA_CONFIG, **changes)


def make_camera(location, **config_changes):
    """Build a `Camera` named `gate` that is not stored in any site."""
    return Camera("gate", str(location), location, make_camera_config(**config_changes))


def get_total_counts(site):
    """Return the people counted in each column, over all time and all cameras."""
    rows = site.counts.list_counts(since=0)
    return {column: sum(row[column] for row in rows) for column in COUNT_COLUMNS}


def get_camera_states(site):
    """Return each camera's `CameraState` by name."""
    statuses = list_camera_statuses(site, is_running=site.is_running())
    return {status.name: status.state for status in statuses}
