from dataclasses import replace

from fedmask.common.schema import parse_as, to_json
from fedmask.federation.enrollment import MAX_ENROLLMENT_BYTES, EnrollmentRequest
from fedmask.federation.key_rotation import MAX_ROTATION_COUNT, verify_rotation_chain
from tests.helpers.key_rotation import KeyChain


def test_only_a_complete_signed_chain_for_the_site_is_valid():
    start = KeyChain()
    chain = start.rotate_key("a").rotate_key("a").rotate_key("a")
    first, second, third = chain.rotations
    assert verify_rotation_chain(chain.rotations, "a", chain.public_key)
    assert not verify_rotation_chain(chain.rotations, "a", start.public_key)
    assert not verify_rotation_chain([replace(third, site_name="b")], "b", chain.public_key)
    for rotations in (
        [first, third],
        [second, first, third],
        [replace(first, public_key=chain.public_key)],
        [replace(third, previous_public_key=b"not a key")],
    ):
        assert not verify_rotation_chain(rotations, "a", chain.public_key)

    cycle = chain.rotate_key("a", start)
    assert not verify_rotation_chain(cycle.rotations, "a", start.public_key)


def test_longest_chain_fits_in_a_request():
    chain = KeyChain().rotate_key("\U00020000" * 64)
    request = EnrollmentRequest(
        token="t" * 43,
        public_key=chain.public_key,
        signature=chain.rotations[0].signature,
        rotations=chain.rotations * MAX_ROTATION_COUNT,
    )
    body = to_json(request).encode()
    assert len(body) < MAX_ENROLLMENT_BYTES
    assert parse_as(EnrollmentRequest, body, "request") == request
