"""What a failed attempt costs deployed sites in `dp_adapter` mode."""

import secrets
from dataclasses import replace

import numpy as np
import pytest

from fedmask.common.hashing import compute_sha256
from fedmask.federation.adapter import GradientSum
from fedmask.federation.messages import GradientConfig
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.factory import build_network
from fedmask.models.serialization import serialize_state
from fedmask.models.state import get_state
from fedmask_client.storage.erasure import erase_time_range
from fedmask_client.storage.splits import DataSplit
from fedmask_server.federation.aggregation import (
    AggregationRequest,
    AttemptFailedError,
    SecureAggregator,
)
from tests.helpers.federation import MODEL_CONFIG, create_client_manager, make_offer
from tests.helpers.site_federation import create_labeled_site, create_site_grid

STATE = get_state(build_network(MODEL_CONFIG))


@pytest.fixture
def sites(create_invite, tmp_path):
    return [
        create_labeled_site(create_invite(name), tmp_path / name, image_count=15) for name in "abc"
    ]


def sum_gradients(grid, state=STATE):
    payload = serialize_state(state)
    offer = replace(
        make_offer(attempt_id=secrets.token_hex(16)),
        privacy_mode=PrivacyMode.DP_ADAPTER,
        task_config=GradientConfig(),
        model_sha256=compute_sha256(payload),
    )
    request = AggregationRequest(offer, payload, GradientSum.create_zero(state).encode())
    result = SecureAggregator().aggregate(create_client_manager(grid), request)
    return GradientSum.decode(result.total)


def run_failing_attempt(grid, state=STATE):
    """Run an attempt in which "a" and "b" contribute, and "c" does not."""
    grid.dropout_stages = {"c": "contribute"}
    with pytest.raises(AttemptFailedError):
        sum_gradients(grid, state)
    grid.dropout_stages = {}
    grid.disconnected.clear()


def count_steps(site):
    generation = site.ledger.get_current_generation()
    return len(site.ledger.list_charges(generation, DataSplit.TRAINING))


def test_retries_repeat_the_last_step_of_the_budget_without_a_charge(sites):
    grid = create_site_grid(sites, ["privacy.steps=1"])
    run_failing_attempt(grid)
    run_failing_attempt(grid)
    total = sum_gradients(grid)
    assert [count_steps(site) for site in sites] == [1, 1, 1]
    assert np.abs(total.gradient).max() < 100  # The masks of the failed attempts are not in it.


def test_vector_is_not_repeated_after_unmasking_or_erasure_or_for_other_weights(sites):
    grid = create_site_grid(sites)
    sum_gradients(grid)
    run_failing_attempt(grid)
    assert count_steps(sites[0]) == 2

    erase_time_range(sites[0], None, 0, 1)
    run_failing_attempt(grid)
    assert [count_steps(site) for site in sites[:2]] == [3, 2]

    run_failing_attempt(grid, STATE | {"0.0.weight": -STATE["0.0.weight"]})
    assert count_steps(sites[1]) == 3
