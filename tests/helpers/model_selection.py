"""Sites with cameras, tracks and published models, for tests of model selection."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from fedmask import Label, weights
from fedmask.common.arrays import ImageArray, StateDict
from fedmask.models.serialization import ModelFile
from fedmask_client.models.local_trainer import LocalTrainer
from fedmask_client.models.selector import ModelSelector
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.review import ReviewLabel
from fedmask_client.storage.tracks import TrackResult
from tests.helpers.site import make_camera_config
from tests.helpers.site_storage import list_group_ids

SHIPPED = ModelFile.load(weights.CLASSIFIER)
HEAD = max(name for name, array in SHIPPED.state.items() if array.ndim == 2).removesuffix(".weight")


def shift_logit(label: Label, offset: float) -> StateDict:
    """Return the shipped weights with `offset` added to the logit of `label`."""
    bias = SHIPPED.state[f"{HEAD}.bias"].copy()
    bias[label] += offset
    return SHIPPED.state | {f"{HEAD}.bias": bias}


def permute_classes(order):
    """Return the shipped weights, with the logit of the class `order[i]` at the index i."""
    names = [f"{HEAD}.weight", f"{HEAD}.bias"]
    return SHIPPED.state | {name: SHIPPED.state[name][order] for name in names}


def publish_model(site: SiteDirectory, version: int, state: StateDict) -> None:
    """Store a published version, as a site does when it receives one."""
    replace(SHIPPED, state=state, provenance={"version": version}).save(site.model_path)


def add_camera(
    site: SiteDirectory,
    name: str,
    crops: Sequence[ImageArray] = (),
    labels: Sequence[int] | None = None,
) -> None:
    """Add a camera and its tracks."""
    url = f"rtsp://127.0.0.1:1/{name}"
    site.open_camera_store().add_camera(url, url, name, make_camera_config())
    add_tracks(site, name, crops, labels)


def add_tracks(
    site: SiteDirectory,
    camera: str,
    crops: Sequence[ImageArray],
    labels: Sequence[int] | None = None,
) -> None:
    """Store one confident track for each crop, and label them if there are `labels`."""
    now = time.time()
    probabilities = np.eye(len(Label))[Label.mask]
    tracks = [TrackResult(now, now, Label.mask, probabilities, [crop]) for crop in crops]
    site.open_crop_store().add_tracks(camera, tracks)
    if labels is not None:
        review_labels = [ReviewLabel(Label(label).name) for label in labels]
        track_ids = list_group_ids(site)[-len(labels) :]
        site.review.set_labels(dict(zip(track_ids, review_labels, strict=True)))


def create_selector(site, *overrides):
    """Create a `ModelSelector` that does not tune, unless `overrides` sets `tune_after`."""
    config = site.load_config(["tune_after=null", *overrides])
    return ModelSelector(site, config, site.open_crop_store(), LocalTrainer(torch.device("cpu")))


def get_model_names(site):
    """Return the name of each camera's model, or under "" that of a site without cameras."""
    selections = site.live_model.get_selections()
    names = {camera: selection.model.name for camera, selection in selections.items()}
    return {camera: name for camera, name in names.items() if camera} or names


def select_models(site, *overrides):
    """Run a new selector once, and return `get_model_names`."""
    create_selector(site, *overrides).update_live_model()
    return get_model_names(site)
