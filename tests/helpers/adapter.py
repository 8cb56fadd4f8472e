"""Running a site's `AdapterTasks`, and reading its releases as if no mask covered them."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from fedmask.config.loader import load_config
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import GradientConfig
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.factory import build_network
from fedmask.models.state import get_state
from fedmask_client.config import SiteConfig
from fedmask_client.federation.adapter_tasks import AdapterTasks
from fedmask_client.privacy.group_source import SiteGroupSource
from fedmask_client.storage.crops import LabeledImage
from fedmask_client.storage.directory import SiteDirectory
from tests.helpers.crops import make_colored_crops
from tests.helpers.federation import MODEL_CONFIG, make_offer

STEPS = 2
_MAX_STEPS = 100


@cache
def load_site_config(*overrides):
    """Return the settings of a site whose generations have `STEPS` steps."""
    defaults = ["device=cpu", f"privacy.steps={STEPS}", "min_labels=4", "self_training=true"]
    return load_config(SiteConfig, "client", [*defaults, *overrides])


@cache
def get_tiny_state():
    """Return untrained weights for `MODEL_CONFIG`, with statistics that suit colored crops."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        network = build_network(MODEL_CONFIG)
        crops = make_colored_crops(12).crops[:, : MODEL_CONFIG.size, : MODEL_CONFIG.size]
        for _ in range(30):
            network(torch.tensor(crops).permute(0, 3, 1, 2).float())
    return get_state(network)


def make_evaluation_payload(candidate, published):
    """Build the weights of an evaluation task."""
    states = {"candidate": candidate, "published": published}
    return {f"{role}/{name}": state[name] for role, state in states.items() for name in state}


def make_adapter_offer(task_config=None, round_number=1):
    """Build an offer in `dp_adapter` mode, by default for a gradient."""
    return replace(
        make_offer(),
        privacy_mode=PrivacyMode.DP_ADAPTER,
        task_config=task_config or GradientConfig(),
        round_number=round_number,
    )


def sample_median(count):
    """A `UniformSampler` whose Gaussian noise is 0, so that releases are exact."""
    return np.full(count, 0.5)


def start_tasks(site, *overrides, sample_uniform=sample_median, pad_time=False):
    """Open `site` again, as a restart does, and create its tasks; by default without noise."""
    directory = SiteDirectory(site.path)
    return AdapterTasks(
        load_site_config(*overrides),
        SiteGroupSource(directory),
        directory.ledger,
        sample_uniform=sample_uniform,
        pad_time=pad_time,
    )


def add_images(site, indices):
    """Store one labeled face for each index, which is its digest. Every fifth is for evaluation."""
    faces = make_colored_crops(3)
    site.open_crop_store().add_images(
        LabeledImage(b"%d" % index, faces.crops[[index % 3]], faces.label[[index % 3]])
        for index in indices
    )


def finish_review(site, review_labels):
    """Label tracks by ID, as if that had been long enough ago for a generation to be sealed."""
    site.review.set_labels(review_labels)
    site.revisions.set_labeling(is_active=False)


def run_step(tasks, state=None, round_number=1):
    """Offer one gradient step, and return its release."""
    tasks.check_offer(make_adapter_offer(round_number=round_number))
    return tasks.release_gradient(MODEL_CONFIG, state or get_tiny_state())


def run_until_exhausted(tasks, state=None, round_number=1):
    """Run steps until the site's budget is spent, and return the group count of each."""
    group_counts = []
    while len(group_counts) < _MAX_STEPS:
        try:
            group_counts.append(run_step(tasks, state, round_number).group_count)
        except RequestRejectedError as error:
            if error.code is not RejectionCode.PRIVACY_BUDGET_EXHAUSTED:
                raise
            break
    return group_counts
