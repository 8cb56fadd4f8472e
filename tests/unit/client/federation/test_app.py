from dataclasses import replace

import numpy as np
import pytest

from fedmask.federation.errors import RejectionCode
from fedmask.federation.messages import (
    Accepted,
    AggregationMode,
    Contribute,
    Contribution,
    GradientConfig,
    ProtocolMessage,
)
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.quantization import decode_mean_update
from fedmask.federation.vectors import add_serialized
from fedmask.flower.grids import create_context
from fedmask.flower.messages import Sender, create_instruction, decode_message, encode_message
from fedmask_client.federation.app import create_client_app
from tests.helpers.federation import (
    MODEL_PAYLOAD,
    MODEL_STATE,
    FixedTasks,
    create_clear_client,
    make_offer,
    make_zero_update,
)

OFFER = make_offer(AggregationMode.CLEAR)
CONTRIBUTE = Contribute(attempt_id=OFFER.attempt_id, client_count=1)


@pytest.fixture
def send_request():
    """A function that sends one request to a client whose delta is 0.25 everywhere."""
    delta = {name: array + 0.25 for name, array in MODEL_STATE.items()}
    client = create_clear_client("a", FixedTasks(delta=delta, face_count=8))
    app = create_client_app(lambda _: client)
    context = create_context()

    def exchange_messages(header, payload=b""):
        content = encode_message(ProtocolMessage(header, payload))
        reply = app(create_instruction(content, run_id=0, node_id=2), context)
        return decode_message(reply, Sender.CLIENT)

    return exchange_messages


def test_round_returns_weighted_quantized_delta(send_request):
    assert send_request(OFFER).header == Accepted()
    header, payload = send_request(CONTRIBUTE, MODEL_PAYLOAD)
    assert header == Contribution()
    total = make_zero_update()
    add_serialized(total, payload)
    delta, weight = decode_mean_update(total, MODEL_STATE, OFFER.task_config, client_count=1)
    assert weight == pytest.approx(8 / OFFER.task_config.max_examples)
    np.testing.assert_allclose(delta["w"], 0.25, atol=1e-3)


def test_failed_stage_cannot_be_retried(send_request):
    send_request(OFFER)
    assert send_request(CONTRIBUTE, b"other").header.code is RejectionCode.MODEL_DIGEST_MISMATCH
    assert send_request(CONTRIBUTE, MODEL_PAYLOAD).header.code is RejectionCode.UNEXPECTED_MESSAGE


def test_failed_gpu_allocation_ends_only_the_attempt(send_request, monkeypatch):
    def fail_allocation(*_):
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(FixedTasks, "run_task", fail_allocation)
    send_request(OFFER)
    assert send_request(CONTRIBUTE, MODEL_PAYLOAD).header.code is RejectionCode.LOCAL_ERROR
    assert send_request(OFFER).header == Accepted()


def test_rejected_offer_ends_the_previous_attempt(send_request):
    send_request(OFFER)
    send_request(make_offer(AggregationMode.MASKED))
    assert send_request(CONTRIBUTE, MODEL_PAYLOAD).header.code is RejectionCode.UNEXPECTED_MESSAGE


@pytest.mark.parametrize(
    ("header", "expected_code"),
    [
        (make_offer(AggregationMode.MASKED), RejectionCode.AGGREGATION_MODE_MISMATCH),
        (replace(OFFER, privacy_mode=PrivacyMode.DP_ADAPTER), RejectionCode.PRIVACY_MODE_MISMATCH),
        (replace(OFFER, task_config=GradientConfig()), RejectionCode.PRIVACY_MODE_MISMATCH),
        (replace(CONTRIBUTE, attempt_id="f" * 32), RejectionCode.UNEXPECTED_MESSAGE),
    ],
)
def test_invalid_request_after_offer(send_request, header, expected_code):
    send_request(OFFER)
    assert send_request(header, MODEL_PAYLOAD).header.code is expected_code
