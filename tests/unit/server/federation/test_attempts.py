from types import SimpleNamespace

import pytest

from fedmask.federation.messages import AggregationMode, GradientConfig
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_server.federation.aggregation import AttemptFailedError
from fedmask_server.federation.attempts import AttemptRunner
from fedmask_server.federation.client_manager import Dropout, DropoutReason
from tests.helpers.federation import ATTEMPT_ID, MODEL_CONFIG

NAMES = ["a", "b", "c", "d"]
MIN_CLIENTS = 3


def test_client_that_takes_part_in_the_retry_is_not_absent():
    missing_by_attempt = iter([["a", "b"], ["b"]])

    def aggregate(clients, request):
        missing = next(missing_by_attempt)
        clients.dropouts |= dict.fromkeys(missing, Dropout(DropoutReason.NO_REPLY, "offline"))
        if len(NAMES) - len(missing) < MIN_CLIENTS:
            raise AttemptFailedError("too few")
        return SimpleNamespace(participants=[name for name in NAMES if name not in missing])

    runner = AttemptRunner(
        state=SimpleNamespace(completed_rounds=0, model_config=MODEL_CONFIG),
        privacy_mode=PrivacyMode.DP_ADAPTER,
        aggregator=SimpleNamespace(
            mode=AggregationMode.MASKED, min_clients=MIN_CLIENTS, aggregate=aggregate
        ),
        create_attempt_id=lambda: ATTEMPT_ID,
        on_quorum=lambda _: None,
    )
    clients = SimpleNamespace(dropouts={}, uploaded_bytes=0, selected_names=NAMES)

    with pytest.raises(AttemptFailedError):
        runner.run_attempt(clients, GradientConfig(), b"", [])
    runner.run_attempt(clients, GradientConfig(), b"", [])

    assert runner.dropouts == {"b": "offline"}
