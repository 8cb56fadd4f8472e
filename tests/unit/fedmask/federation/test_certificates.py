import pytest

from fedmask.common.errors import DataError
from fedmask.crypto.identity import generate_identity_key, serialize_private_key
from fedmask.federation.certificates import PROXY_CA_FILE, read_proxy_ca
from fedmask_server.certificates import create_ca_certificate


def test_only_the_certificates_are_read(tmp_path):
    assert read_proxy_ca(tmp_path) == ""
    key = generate_identity_key()
    certificates = create_ca_certificate(key) + create_ca_certificate(key)
    content = "# Autorité\n".encode() + serialize_private_key(key) + certificates
    (tmp_path / PROXY_CA_FILE).write_bytes(content.replace(b"\n", b"\r\n"))
    assert read_proxy_ca(tmp_path) == certificates.decode()


@pytest.mark.parametrize("content", [b"", b"text", b"\x30\x82\xff"])
def test_file_without_a_certificate_is_rejected(tmp_path, content):
    (tmp_path / PROXY_CA_FILE).write_bytes(content)
    with pytest.raises(DataError, match="not a PEM certificate"):
        read_proxy_ca(tmp_path)
