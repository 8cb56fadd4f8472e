from dataclasses import replace

import numpy as np
import pytest

from fedmask.crypto.encryption import Keystream
from fedmask.crypto.identity import generate_identity_key, serialize_public_key, sign_message
from fedmask.crypto.key_agreement import derive_public_key
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import Cohort, RoundKeys
from fedmask.federation.secure_aggregation import (
    add_mask,
    add_pairwise_masks,
    build_keys_statement,
    check_round_keys,
    compute_commitment,
    compute_min_threshold,
    compute_transcript_digest,
)
from fedmask.federation.vectors import serialize_vector
from tests.helpers.federation import make_offer, make_zero_update

OFFER = make_offer()
CHANNEL_PUBLIC_KEY = derive_public_key(b"channel!" * 4)
MASK_PUBLIC_KEY = derive_public_key(b"mask" * 8)


def make_round_keys(name, mask_public_key=MASK_PUBLIC_KEY):
    identity_key = generate_identity_key()
    keys = RoundKeys(
        client_name=name,
        identity_public_key=serialize_public_key(identity_key.public_key()),
        mask_public_key=mask_public_key,
        channel_public_key=CHANNEL_PUBLIC_KEY,
        seed_commitment=compute_commitment(b"seed"),
        signature=b"",
    )
    return replace(keys, signature=sign_message(identity_key, build_keys_statement(OFFER, keys)))


def get_rejection_code(keys, offer=OFFER):
    with pytest.raises(RequestRejectedError) as raised:
        check_round_keys(keys, offer)
    return raised.value.code


@pytest.mark.parametrize(
    ("client_count", "min_cohort_size", "expected"), [(3, 2, 3), (4, 2, 3), (9, 3, 7), (4, 5, 5)]
)
def test_min_threshold(client_count, min_cohort_size, expected):
    assert compute_min_threshold(client_count, min_cohort_size) == expected


def test_signature_covers_the_offer_the_name_and_the_commitment():
    keys = make_round_keys("a")
    check_round_keys(keys, OFFER)
    codes = {
        get_rejection_code(keys, make_offer(epochs=2)),
        get_rejection_code(replace(keys, client_name="b")),
        get_rejection_code(replace(keys, seed_commitment=b"other")),
    }
    assert codes == {RejectionCode.INVALID_KEY_SIGNATURE}


@pytest.mark.parametrize("public_key", [MASK_PUBLIC_KEY[:31], bytes(32), CHANNEL_PUBLIC_KEY])
def test_signed_but_degenerate_round_keys_are_rejected(public_key):
    assert get_rejection_code(make_round_keys("a", public_key)) is RejectionCode.DEGENERATE_KEY


def test_transcript_covers_the_offer_the_keys_their_order_and_the_threshold():
    first, second = make_round_keys("a"), make_round_keys("b")
    cohort = Cohort(attempt_id=OFFER.attempt_id, members=[first, second], threshold=2)
    transcripts = [
        (OFFER, cohort),
        (make_offer(epochs=2), cohort),
        (OFFER, replace(cohort, threshold=1)),
        (OFFER, replace(cohort, members=[second, first])),
        (OFFER, replace(cohort, members=[first, replace(second, mask_public_key=b"other")])),
    ]
    digests = {compute_transcript_digest(*transcript) for transcript in transcripts}
    assert len(digests) == len(transcripts)


def test_pairwise_masks_cancel_only_in_the_complete_sum():
    private_keys = {name: name.encode() * 32 for name in "abc"}
    members = [make_round_keys(name, derive_public_key(key)) for name, key in private_keys.items()]
    total = make_zero_update()
    is_masked = []
    for name, private_key in private_keys.items():
        peers = [keys for keys in members if keys.client_name != name]
        add_pairwise_masks(total, "transcript", name, private_key, peers)
        is_masked.append(any(serialize_vector(total)))
    assert is_masked == [True, True, False]


def test_mask_continues_one_keystream_across_chunks_and_segments():
    vector = [np.zeros(150_001, "<u1"), np.zeros(0, "<u2"), np.zeros(20_000, "<u8")]
    add_mask(vector, bytes(32))
    assert serialize_vector(vector) == Keystream(bytes(32)).read_bytes(310_001)
