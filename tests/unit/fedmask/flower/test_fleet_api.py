import pytest

from fedmask.federation.messages import MAX_HEADER_BYTES, MAX_MESSAGE_BYTES
from fedmask.flower.fleet_api import Envelope


@pytest.mark.parametrize(
    "changes",
    [
        {"head_size": -1},
        {"head_size": 6},
        {"body_size": MAX_MESSAGE_BYTES + 1},
        {"head_size": MAX_HEADER_BYTES + 1, "body_size": MAX_MESSAGE_BYTES},
        {"body_size": "5"},
        {"manifest": "text"},
        {"version": 3},
    ],
)
def test_invalid_envelope_is_not_accepted(changes):
    content = Envelope(2, 5).to_content()
    assert Envelope.from_content(content) == Envelope(2, 5)
    content["fedmask"].update(changes)
    assert Envelope.from_content(content) is None
