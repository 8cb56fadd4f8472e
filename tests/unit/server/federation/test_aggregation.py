from dataclasses import replace

import numpy as np
import pytest

from fedmask.federation.errors import RejectionCode
from fedmask.federation.messages import MAX_COHORT_SIZE, Contribution
from fedmask.federation.quantization import decode_mean_update
from fedmask_server.federation.aggregation import (
    AggregationRequest,
    AttemptFailedError,
    ClearAggregator,
    SecureAggregator,
)
from fedmask_server.federation.client_manager import DropoutReason
from tests.helpers.federation import (
    MODEL_PAYLOAD,
    MODEL_STATE,
    create_masked_cohort,
    make_offer,
    make_train_config,
    make_zero_update,
)


def make_request(aggregator):
    return AggregationRequest(make_offer(aggregator.mode), MODEL_PAYLOAD, make_zero_update())


def compute_secure_mean(clients):
    aggregator = SecureAggregator(min_clients=3)
    result = aggregator.aggregate(clients, make_request(aggregator))
    mean, _ = decode_mean_update(result.total, MODEL_STATE, make_train_config(), result.cohort_size)
    return mean["w"]


@pytest.mark.parametrize(
    ("delta", "reason", "code"),
    [
        (np.full(64, np.nan), DropoutReason.REJECTED, RejectionCode.UPDATE_NOT_FINITE),
        (np.zeros(1), DropoutReason.INVALID_PAYLOAD_SIZE, None),
    ],
)
def test_client_with_an_invalid_delta_is_excluded(delta, reason, code):
    grid, clients = create_masked_cohort([64] * 4)
    grid.clients["3"].tasks.delta = {"w": delta}
    np.testing.assert_allclose(compute_secure_mean(clients), 2 / 16, atol=3e-4)
    assert clients.dropouts["3"].reason is reason
    assert clients.dropouts["3"].code is code


def test_client_whose_keys_are_not_the_enrolled_ones_is_excluded():
    _, clients = create_masked_cohort([64] * 4)
    clients.online_clients["3"] = clients.online_clients["3"]._replace(public_key=b"other")
    np.testing.assert_allclose(compute_secure_mean(clients), 2 / 16, atol=3e-4)
    assert clients.dropouts["3"].reason is DropoutReason.INVALID_ROUND_KEYS


def test_contributions_and_their_sum_look_uniform_before_unmasking():
    grid, clients = create_masked_cohort([100] * 3)
    compute_secure_mean(clients)
    contributions = [
        np.frombuffer(payload, "<i2", 64)
        for header, payload in grid.replies
        if isinstance(header, Contribution)
    ]
    assert len(contributions) == 3
    assert all(values.std() > 10_000 for values in [*contributions, sum(contributions)])


@pytest.mark.parametrize(
    ("min_cohort", "aggregator", "code"),
    [
        (2, ClearAggregator(), RejectionCode.AGGREGATION_MODE_MISMATCH),
        (4, SecureAggregator(min_clients=2), RejectionCode.INVALID_THRESHOLD),
    ],
)
def test_clients_enforce_their_policy_before_contributing(min_cohort, aggregator, code):
    grid, clients = create_masked_cohort([50] * 3, min_cohort=min_cohort)
    request = replace(make_request(aggregator), on_quorum=lambda: pytest.fail("had a quorum"))
    with pytest.raises(AttemptFailedError) as caught:
        aggregator.aggregate(clients, request)
    assert [dropout.code for dropout in clients.dropouts.values()] == [code] * 3
    assert f"; 0, 1, 2: {clients.dropouts['0'].detail}" in caught.value.cause
    assert not any(reply.payload for reply in grid.replies)


def test_cohort_above_the_limit_is_rejected_before_the_offer():
    grid, clients = create_masked_cohort([50] * 3)
    clients.select_clients([str(index) for index in range(MAX_COHORT_SIZE + 1)])
    with pytest.raises(AttemptFailedError, match=r"1001 sites are selected, but .* at most 1000"):
        compute_secure_mean(clients)
    assert not grid.requests
