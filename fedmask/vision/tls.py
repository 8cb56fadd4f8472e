"""Making FFmpeg verify a camera's certificate, against the trust store or a pinned fingerprint.

FFmpeg's GnuTLS checks the chain, the dates and the host name or IP address. The build in PyAV finds
no trust store by itself, and reports each failure only as an I/O error.
"""

import hashlib
import os
import socket
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import certifi
from cryptography import x509

from fedmask.common.errors import NetworkError

TLS_SCHEMES = ("rtsps://", "https://")

_DEFAULT_PORTS = {"rtsps": 322, "https": 443}
_MEMORY_DIRECTORY = "/dev/shm"  # noqa: S108 - only tempfile creates files there
_SYSTEM_TRUST_STORES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")

# A snapshot camera is opened for each frame, and its pinned certificate is fetched only once.
_certificates_by_fingerprint: dict[str, bytes] = {}


class CertificateError(NetworkError):
    """A camera's certificate is not acceptable."""


def find_trust_store() -> str:
    """Return the PEM file of trusted authorities: `SSL_CERT_FILE`, the system's, or certifi's."""
    candidates = [os.environ.get("SSL_CERT_FILE"), *_SYSTEM_TRUST_STORES]
    return next((path for path in candidates if path and Path(path).is_file()), certifi.where())


@contextmanager
def open_tls_options(url: str, fingerprint: str | None, timeout: float) -> Iterator[dict[str, str]]:
    """Yield the FFmpeg options that verify the server of `url`. They are valid during the block.

    With a SHA-256 `fingerprint`, the certificate that has it is the only trust anchor. FFmpeg's
    own connection is thus verified, whatever name the certificate was issued for.

    Raises:
        CertificateError: The server presents another certificate than the pinned one.
        OSError: The pinned certificate cannot be fetched.
    """
    if fingerprint is None:
        yield {"tls_verify": "1", "ca_file": find_trust_store()}
        return
    if fingerprint not in _certificates_by_fingerprint:
        der = _fetch_certificate(url, timeout)
        _check_pinned_certificate(der, fingerprint)
        _certificates_by_fingerprint[fingerprint] = der
    der = _certificates_by_fingerprint[fingerprint]
    with _open_memory_file(ssl.DER_cert_to_PEM_cert(der).encode()) as path:
        yield {"tls_verify": "1", "ca_file": path, "verifyhost": _get_certified_name(der)}


def check_certificate(url: str, fingerprint: str | None, timeout: float) -> None:
    """Raise `CertificateError` if the certificate explains why FFmpeg could not open `url`.

    It sends no request, and so no password.

    Raises:
        OSError: The server cannot be reached, or does not speak TLS.
    """
    der = _fetch_certificate(url, timeout)
    if fingerprint:
        _check_pinned_certificate(der, fingerprint)
        return
    try:
        _fetch_certificate(url, timeout, ssl.create_default_context(cafile=find_trust_store()))
    except ssl.SSLCertVerificationError as error:
        _check_dates(der)
        raise CertificateError(
            f"its certificate is not trusted ({error.verify_message.rstrip('.')})",
            _describe_pinning(der),
        ) from None


def _fetch_certificate(url: str, timeout: float, context: ssl.SSLContext | None = None) -> bytes:
    """Return the server's certificate as DER. Without a `context`, any certificate is accepted."""
    if context is None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        # Old cameras offer only parameters that GnuTLS accepts and OpenSSL's defaults do not.
        context.set_ciphers("DEFAULT:@SECLEVEL=0")
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
    parts = urlsplit(url)
    address = (parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme])
    with (
        socket.create_connection(address, timeout) as connection,
        context.wrap_socket(connection, server_hostname=parts.hostname) as tls_connection,
    ):
        return tls_connection.getpeercert(binary_form=True) or b""


def _check_pinned_certificate(der: bytes, fingerprint: str) -> None:
    if hashlib.sha256(der).hexdigest() != fingerprint:
        raise CertificateError("its certificate is not the pinned one", _describe_pinning(der))
    _check_dates(der)


def _describe_pinning(der: bytes) -> str:
    fingerprint = hashlib.sha256(der).hexdigest()
    return f"if the camera's own settings show this fingerprint, set certificate={fingerprint}"


def _check_dates(der: bytes) -> None:
    certificate = _parse_certificate(der)
    start = certificate.not_valid_before_utc
    end = certificate.not_valid_after_utc
    if not start <= datetime.now(UTC) <= end:
        raise CertificateError(
            f"its certificate is valid only from {start:%Y-%m-%d} to {end:%Y-%m-%d}",
            "set the camera's clock, and create a new certificate on it",
        )


def _get_certified_name(der: bytes) -> str:
    """Return a name that passes GnuTLS's host name check for the certificate."""
    certificate = _parse_certificate(der)
    names: list[object] = []
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            names += extension.value.get_values_for_type(x509.DNSName)
            names += extension.value.get_values_for_type(x509.IPAddress)
    common_names = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    names += [attribute.value for attribute in common_names]
    if not names:
        raise CertificateError("its certificate names no host", "create a new one on the camera")
    return str(names[0]).replace("*", "camera")


def _parse_certificate(der: bytes) -> x509.Certificate:
    try:
        certificate = x509.load_der_x509_certificate(der)
        _ = certificate.subject, certificate.extensions  # They are parsed on first use.
    except (ValueError, x509.InvalidVersion, x509.DuplicateExtension):
        raise CertificateError(
            "its certificate is malformed", "create a new one on the camera"
        ) from None
    return certificate


@contextmanager
def _open_memory_file(content: bytes) -> Iterator[str]:
    """Yield the path of a file with `content`. It is in memory if possible: a disk may be full."""
    directory = _MEMORY_DIRECTORY if os.access(_MEMORY_DIRECTORY, os.W_OK) else None
    is_linux = sys.platform == "linux"  # There an unlinked file has a path, and no kill leaks it.
    create_file = tempfile.TemporaryFile if is_linux else tempfile.NamedTemporaryFile
    with create_file(buffering=0, dir=directory) as file:
        file.write(content)
        yield f"/proc/self/fd/{file.fileno()}" if is_linux else file.name
