import ipaddress

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from fedmask.crypto.identity import generate_identity_key, parse_identity_key
from fedmask_server.certificates import create_ca_certificate, create_server_credentials


@pytest.mark.parametrize(
    ("host", "subject"),
    [
        ("server.example", x509.DNSName("server.example")),
        ("::1", x509.IPAddress(ipaddress.ip_address("::1"))),
    ],
)
def test_server_certificate_is_valid_only_for_its_host(host, subject):
    ca_key = generate_identity_key()
    ca_certificate = x509.load_pem_x509_certificate(create_ca_certificate(ca_key))
    credentials = create_server_credentials(host, ca_key)
    certificate = x509.load_pem_x509_certificate(credentials)
    assert certificate.public_key() == parse_identity_key(credentials, "test").public_key()

    policy = PolicyBuilder().store(Store([ca_certificate]))
    assert policy.build_server_verifier(subject).verify(certificate, [])[-1] == ca_certificate
    with pytest.raises(VerificationError):
        policy.build_server_verifier(x509.DNSName("other.example")).verify(certificate, [])
