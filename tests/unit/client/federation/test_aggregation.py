from dataclasses import replace

import numpy as np
import pytest

from fedmask.crypto.identity import generate_identity_key, sign_message
from fedmask.crypto.shamir import SHARE_BYTES, combine_shares
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import Cohort, Survivors, Unmask
from fedmask.federation.secure_aggregation import build_keys_statement
from fedmask.federation.share_records import split_chunks
from fedmask_client.federation.aggregation import SecureClientAggregator
from tests.helpers.federation import index_share_records, make_contribute, make_offer

OFFER = make_offer()
ATTEMPT_ID = OFFER.attempt_id
NAMES = ["a", "b", "c", "d"]
THRESHOLD = 3


class Participant:
    """An aggregator with its session. Its task's result is a vector of zeros."""

    def __init__(self, name):
        self.aggregator = SecureClientAggregator(
            name=name, identity_key=generate_identity_key(), min_cohort=2, pin_peers=lambda _: None
        )
        reply, self.session = self.aggregator.accept_offer(OFFER)
        self.keys = reply.header.keys
        self.client_count = None

    def run_task(self, client_count):
        self.client_count = client_count
        return [np.zeros(32, np.uint16)]

    def sign_changed_keys(self, **changes):
        keys = replace(self.keys, **changes)
        statement = build_keys_statement(OFFER, keys)
        return replace(keys, signature=sign_message(self.aggregator.identity_key, statement))

    def handle_stage(self, request):
        assert self.session.is_expected(request)
        reply, self.session = self.aggregator.handle_stage(self.session, request, self.run_task)
        return reply


@pytest.fixture
def participants():
    return {name: Participant(name) for name in NAMES}


def make_cohort(participants):
    members = [participant.keys for participant in participants.values()]
    return Cohort(attempt_id=ATTEMPT_ID, members=members, threshold=THRESHOLD)


def exchange_shares(participants):
    """Run the cohort stage, and return the share records by recipient and then by sender."""
    cohort = make_cohort(participants)
    records = {
        name: index_share_records(cohort, participant.handle_stage(cohort).header)
        for name, participant in participants.items()
    }
    return {
        recipient: {sender: records[sender][recipient] for sender in NAMES} for recipient in NAMES
    }


def get_rejection_code(participant, request):
    with pytest.raises(RequestRejectedError) as raised:
        participant.handle_stage(request)
    return raised.value.code


def test_reveals_seeds_of_survivors_and_mask_keys_of_dropouts(participants):
    survivor_seed = participants["a"].session.self_mask_seed
    dropout_key = participants["d"].session.mask_private_key
    records = exchange_shares(participants)
    survivors = ["a", "b", "c"]
    signatures = {}
    for name in survivors:
        assert any(participants[name].handle_stage(make_contribute(records[name])).payload)
        request = Survivors(attempt_id=ATTEMPT_ID, client_names=survivors)
        signatures[name] = participants[name].handle_stage(request).header.signature

    unmask = Unmask(attempt_id=ATTEMPT_ID, signatures=signatures)
    revealed = [participants[name].handle_stage(unmask).header.shares for name in survivors]
    for owner, expected_secret in [("a", survivor_seed), ("d", dropout_key)]:
        shares = {
            index: split_chunks(holder_shares, SHARE_BYTES)[NAMES.index(owner)]
            for index, holder_shares in enumerate(revealed, 1)
        }
        assert combine_shares(shares) == expected_secret
    assert participants["a"].session is None


def test_invalid_cohorts(participants):
    cohort = make_cohort(participants)
    own_keys, peer_keys, *other_keys = cohort.members
    unsigned_keys = replace(peer_keys, mask_public_key=own_keys.mask_public_key)
    invalid_cohorts = {
        RejectionCode.INVALID_THRESHOLD: replace(cohort, threshold=THRESHOLD - 1),
        RejectionCode.DUPLICATE_CLIENT: replace(cohort, members=[own_keys, own_keys, *other_keys]),
        RejectionCode.INVALID_KEY_SIGNATURE: replace(
            cohort, members=[own_keys, unsigned_keys, *other_keys]
        ),
        RejectionCode.OWN_KEYS_MISSING: replace(cohort, members=[peer_keys, *other_keys]),
    }
    for expected_code, invalid_cohort in invalid_cohorts.items():
        assert get_rejection_code(participants["a"], invalid_cohort) is expected_code


def test_signed_but_degenerate_keys_are_rejected(participants):
    cohort = make_cohort(participants)
    own_keys, _, *other_keys = cohort.members
    for public_key in (bytes(32), own_keys.channel_public_key):
        peer_keys = participants["b"].sign_changed_keys(mask_public_key=public_key)
        invalid_cohort = replace(cohort, members=[own_keys, peer_keys, *other_keys])
        assert get_rejection_code(participants["a"], invalid_cohort) is RejectionCode.DEGENERATE_KEY


def test_quantization_scale_comes_from_the_signed_cohort(participants):
    records = exchange_shares(participants)["a"]
    request = make_contribute({name: records[name] for name in "abc"})
    participants["a"].handle_stage(replace(request, client_count=9000))
    assert participants["a"].client_count == len(NAMES)


def test_invalid_share_records(participants):
    all_records = exchange_shares(participants)
    records = all_records["a"]
    record = records["b"]
    invalid_records = {
        "ciphertext": bytes(20) + record[20:],
        "key commitment": record[:-64] + bytes(32) + record[-32:],
        "seed commitment": record[:-32] + bytes(32),
        "other sender": records["c"],
        "other recipient": all_records["c"]["b"],
        "reflected": all_records["b"]["a"],
        "truncated": record[:-1],
        "extended": record + b"0",
        "missing": b"",
    }
    for case, invalid_record in invalid_records.items():
        request = make_contribute({name: records[name] for name in "acd"} | {"b": invalid_record})
        assert get_rejection_code(participants["a"], request) is RejectionCode.INVALID_SHARES, case


@pytest.mark.parametrize(
    ("senders", "expected_code"),
    [
        ("abcde", RejectionCode.INVALID_PARTICIPANTS),
        ("ab", RejectionCode.INVALID_PARTICIPANTS),
        ("abb", RejectionCode.INVALID_PARTICIPANTS),
        ("bcd", RejectionCode.INVALID_PARTICIPANTS),
        ("abcc", RejectionCode.INVALID_SHARES),
    ],
)
def test_invalid_senders(participants, senders, expected_code):
    records = exchange_shares(participants)["a"]
    share_records = b"".join(records.get(name, records["c"]) for name in senders)
    request = replace(make_contribute({}), senders=tuple(senders), share_records=share_records)
    assert get_rejection_code(participants["a"], request) is expected_code
