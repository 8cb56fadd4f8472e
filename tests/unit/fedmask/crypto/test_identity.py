import base64

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from fedmask.common.errors import StorageError
from fedmask.crypto.identity import (
    compute_fingerprint,
    generate_identity_key,
    parse_public_key,
    read_identity_key,
    serialize_private_key,
    serialize_public_key,
    sign_message,
    verify_signature,
)


def test_signature_verifies_only_for_its_key_and_message():
    key = generate_identity_key()
    public_pem = serialize_public_key(key.public_key())
    other_pem = serialize_public_key(generate_identity_key().public_key())
    signature = sign_message(key, b"message")
    assert verify_signature(public_pem, signature, b"message")
    assert not verify_signature(public_pem, signature, b"other message")
    assert not verify_signature(other_pem, signature, b"message")
    assert not verify_signature(b"not a key", signature, b"message")


def test_private_key_round_trip(tmp_path):
    key = generate_identity_key()
    path = tmp_path / "identity.key"
    path.write_bytes(serialize_private_key(key))
    assert read_identity_key(path).private_numbers() == key.private_numbers()


def test_damaged_private_key_error_names_the_file(tmp_path):
    path = tmp_path / "identity.key"
    path.write_text("damaged")
    with pytest.raises(StorageError, match=r"identity\.key"):
        read_identity_key(path)


def test_other_curves_are_rejected():
    public_key = ec.generate_private_key(ec.SECP256R1()).public_key()
    with pytest.raises(ValueError, match="P-384"):
        parse_public_key(serialize_public_key(public_key))


def test_key_of_an_unknown_algorithm_verifies_nothing():
    der = bytes.fromhex("302a300506032b6563032100") + bytes(32)  # The OID is 1.3.101.99.
    pem = b"-----BEGIN PUBLIC KEY-----\n%s\n-----END PUBLIC KEY-----\n" % base64.b64encode(der)
    assert not verify_signature(pem, b"", b"message")


def test_fingerprint_format():
    assert compute_fingerprint(b"key") == "2c70-e12b-7a06-46f9-2279-f427-c7b3-8e73"
