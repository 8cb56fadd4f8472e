import json

import numpy as np
import pytest

from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import (
    MAX_REASON_LENGTH,
    ProtocolMessage,
    Publish,
    Received,
    Rejected,
    parse_header,
    parse_state,
    serialize_header,
)
from fedmask.models.serialization import serialize_state
from tests.helpers.federation import MODEL_CONFIG, make_offer


def get_rejection(function, argument):
    with pytest.raises(RequestRejectedError) as caught:
        function(argument)
    return caught.value


@pytest.mark.parametrize(
    "model",
    [{"_target_": "os.system"}, "${oc.env:HOME}", {"kind": "timm", "size": 32, "name": "resnet18"}],
)
def test_offer_accepts_only_a_federated_model_config(model):
    text = serialize_header(make_offer())
    assert parse_header(text) == make_offer()
    document = json.loads(text)
    document["header"]["model"] = model
    error = get_rejection(parse_header, json.dumps(document))
    assert error.code is RejectionCode.MALFORMED_MESSAGE


@pytest.mark.parametrize("change", [{"lr": 2}, {"batch_size": 2048}, {"optimizer": "sgd"}])
def test_train_config_has_the_federated_bounds(change):
    document = json.loads(serialize_header(make_offer()))
    document["header"]["task_config"] |= change
    assert next(iter(change)) in get_rejection(parse_header, json.dumps(document)).cause


def test_parse_error_is_a_valid_rejection_reason():
    text = json.dumps({"header": {"kind": "\x1b[2J" * 200}})
    rejection = Rejected(reason=str(get_rejection(parse_header, text)))
    assert len(rejection.reason) == MAX_REASON_LENGTH


def test_rejection_omits_characters_that_a_reason_may_not_have():
    error = RequestRejectedError(RejectionCode.INVALID_SHARES, "a\u200db" + "c" * MAX_REASON_LENGTH)
    rejection = Rejected.from_error(error)
    assert rejection.reason.startswith("abc")
    assert rejection.code is RejectionCode.INVALID_SHARES


def test_unrecognized_rejection_code_is_unknown():
    text = json.dumps(
        {"header": {"kind": "refused", "reason": "no", "code": "from_a_newer_release"}}
    )
    assert parse_header(text) == Rejected(reason="no", code=RejectionCode.UNKNOWN)


def test_message_size_counts_header_and_payload():
    expected_header = '{"header":{"kind":"received","software_version":null}}'
    assert ProtocolMessage(Received(), b"abc").size_bytes == len(expected_header) + 3


def test_parse_state_rejects_a_shape_that_numpy_cannot_represent():
    header = b'{"w": {"dtype": "F32", "shape": [0, %d, 4], "data_offsets": [0, 0]}}' % 2**62
    with pytest.raises(RequestRejectedError, match="damaged"):
        parse_state(len(header).to_bytes(8, "little") + header)


def test_parse_state_accepts_only_finite_safetensors():
    assert parse_state(serialize_state({"w": np.ones(2)}))["w"].tolist() == [1, 1]
    assert get_rejection(parse_state, b"junk").code is RejectionCode.MODEL_DAMAGED
    not_finite = serialize_state({"w": np.array([np.nan])})
    assert get_rejection(parse_state, not_finite).code is RejectionCode.MODEL_NOT_FINITE


def test_parse_state_rejects_complex_weights():
    payload = serialize_state({"w": np.ones(2, np.complex64)})
    assert get_rejection(parse_state, payload).code is RejectionCode.MODEL_DAMAGED


def test_published_version_must_fit_in_an_sqlite_integer():
    document = json.loads(serialize_header(Publish(version=2**63 - 1, model=MODEL_CONFIG)))
    document["header"]["version"] += 1
    assert "version" in get_rejection(parse_header, json.dumps(document)).cause
