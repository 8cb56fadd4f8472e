"""The authorities of a reverse proxy that terminates TLS with its own certificate."""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from fedmask.common.errors import DataError
from fedmask.common.filesystem import read_bytes

PROXY_CA_FILE = "proxy-ca.pem"


def read_proxy_ca(directory_path: Path) -> str:
    """Return the certificates in a server's or site's `proxy-ca.pem`, or "" if it has none.

    The result is PEM without the file's other content, such as a private key.

    Raises:
        DataError: The file exists, but holds no valid certificate.
    """
    path = directory_path / PROXY_CA_FILE
    if not path.exists() and not path.is_symlink():
        return ""
    try:
        certificates = x509.load_pem_x509_certificates(read_bytes(path))
    except ValueError:
        raise DataError(
            f"{path}: not a PEM certificate",
            "replace it with the certificate of the reverse proxy's authority, or remove it",
        ) from None
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates).decode()
