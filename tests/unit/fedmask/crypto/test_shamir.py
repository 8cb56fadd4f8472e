from itertools import permutations

import numpy as np
import pytest

from fedmask.crypto.shamir import SHARE_BYTES, combine_shares, split_secret

SECRET = bytes(range(32))


@pytest.mark.parametrize("secret", [SECRET, bytes(32), b"\xff" * 32])
def test_any_threshold_of_shares_reconstructs_the_secret_and_fewer_do_not(secret):
    shares = list(enumerate(split_secret(secret, 3, 4), 1))
    assert [len(share) for _, share in shares] == [SHARE_BYTES] * 4
    for subset in [*permutations(shares, 3), shares]:
        assert combine_shares(dict(subset)) == secret
    for subset in permutations(shares, 2):
        assert combine_shares(dict(subset)) != secret


def test_large_threshold():
    shares = list(enumerate(split_secret(SECRET, 201, 300), 1))
    assert combine_shares(dict(shares[-201:])) == SECRET
    assert combine_shares(dict(shares[-200:])) != SECRET


def test_every_bit_of_one_share_is_uniform():
    shares = b"".join(split_secret(bytes(32), 2, 2)[0][1:] for _ in range(1000))
    bits = np.unpackbits(np.frombuffer(shares, np.uint8)).reshape(1000, 256)
    np.testing.assert_allclose(bits.mean(axis=0), 0.5, atol=0.12)


def test_value_above_the_range_of_secrets_is_not_an_error():
    assert len(combine_shares({1: (2**256 + 1).to_bytes(SHARE_BYTES)})) == 32


@pytest.mark.parametrize(
    ("secret", "threshold", "message"),
    [(bytes(33), 2, "33 bytes"), (SECRET, 0, "threshold=0"), (SECRET, 4, "threshold=4")],
)
def test_invalid_arguments(secret, threshold, message):
    with pytest.raises(ValueError, match=message):
        split_secret(secret, threshold, 3)
