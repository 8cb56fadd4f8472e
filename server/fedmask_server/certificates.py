"""The server's own certificate authority (CA), and the TLS certificates that it issues."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedmask.crypto.identity import IdentityKey, generate_identity_key, serialize_private_key

_CA_NAME = "fedmask authority"
_CA_LIFETIME = timedelta(days=20 * 365)
_SERVER_NAME = "fedmask server"
_SERVER_LIFETIME = timedelta(days=90)
_CLOCK_SKEW_ALLOWANCE = timedelta(days=1)


def create_ca_certificate(ca_key: IdentityKey) -> bytes:
    """Return the CA's self-signed certificate in PEM."""
    builder = _create_builder(_CA_NAME, ca_key, _CA_LIFETIME, is_ca=True)
    return _sign_certificate(builder, ca_key)


def create_server_credentials(host: str, ca_key: IdentityKey) -> bytes:
    """Return a new private key and its certificate for `host`, concatenated in PEM."""
    key = generate_identity_key()
    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    builder = (
        _create_builder(_SERVER_NAME, key, _SERVER_LIFETIME, is_ca=False)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return serialize_private_key(key) + _sign_certificate(builder, ca_key)


def _create_builder(
    subject: str, key: IdentityKey, lifetime: timedelta, *, is_ca: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    constraints = x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None)
    key_usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(
            issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _CA_NAME)]),
            subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - _CLOCK_SKEW_ALLOWANCE,
            not_valid_after=now + lifetime,
        )
        .add_extension(constraints, critical=True)
        .add_extension(key_usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _sign_certificate(builder: x509.CertificateBuilder, ca_key: IdentityKey) -> bytes:
    ca_identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
    certificate = builder.add_extension(ca_identifier, critical=False).sign(ca_key, hashes.SHA384())
    return certificate.public_bytes(serialization.Encoding.PEM)
