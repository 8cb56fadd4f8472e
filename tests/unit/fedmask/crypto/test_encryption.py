import pytest
from cryptography.exceptions import InvalidTag

from fedmask.crypto.encryption import KEY_BYTES, Keystream, decrypt, encrypt

KEY = bytes(KEY_BYTES)


def test_round_trip_with_a_new_nonce_each_time():
    first = encrypt(KEY, b"plaintext", b"context")
    second = encrypt(KEY, b"plaintext", b"context")
    assert first != second
    assert decrypt(KEY, first, b"context") == decrypt(KEY, second, b"context") == b"plaintext"


@pytest.mark.parametrize(("key", "context"), [(b"\1" * KEY_BYTES, b"context"), (KEY, b"other")])
def test_decryption_needs_the_same_key_and_associated_data(key, context):
    with pytest.raises(InvalidTag):
        decrypt(key, encrypt(KEY, b"plaintext", b"context"), context)


def test_keystream_starts_with_the_aes_256_encryption_of_zero():
    assert Keystream(KEY).read_bytes(16).hex() == "dc95c078a2408989ad48a21492842087"
