"""The server directory: its address, its certificate authority and its repositories."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedmask.common.filesystem import read_text, write_atomic
from fedmask.common.schema import parse_as, to_json
from fedmask.crypto.encryption import KEY_BYTES
from fedmask.crypto.identity import generate_identity_key, read_identity_key, serialize_private_key
from fedmask.storage.state_directory import StateDirectory
from fedmask_server.address import ServerAddress, parse_address
from fedmask_server.certificates import create_ca_certificate, create_server_credentials
from fedmask_server.storage.activity import ServerActivityRepository
from fedmask_server.storage.audit_log import AuditLog
from fedmask_server.storage.history import HistoryRepository
from fedmask_server.storage.reference_faces import ReferenceFaceRepository
from fedmask_server.storage.rounds import RoundRepository
from fedmask_server.storage.sites import SiteRepository
from fedmask_server.storage.versions import VersionRepository

_ADDRESS_FILE = "address.json"
_CA_KEY_FILE = "ca.key"
_CA_CERTIFICATE_FILE = "ca.pem"
_TLS_CREDENTIALS_FILE = "tls.pem"


class ServerDirectory(StateDirectory):
    """All of a server's persistent state."""

    DATABASE_FILE = "server.db"
    MIGRATIONS_PACKAGE = "fedmask_server.storage"
    CREATED_BY = "`fedmask server init`"

    activity: ServerActivityRepository

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.activity = ServerActivityRepository(self.database)
        self.audit_log = AuditLog(self.database)
        self.history = HistoryRepository(self.database)
        self.reference_faces = ReferenceFaceRepository(self.database)
        self.rounds = RoundRepository(self.database)
        self.sites = SiteRepository(self.database)
        self.versions = VersionRepository(self.database)

    @classmethod
    def create(cls, path: Path, host: str, port: int, overrides: Sequence[str] = ()) -> Self:
        """Create a directory and a certificate authority for a server at `host` and `port`."""
        address = parse_address(host, port)
        ca_key = generate_identity_key()
        files: dict[str, bytes | str] = {
            _ADDRESS_FILE: to_json(address, indent=2),
            _CA_KEY_FILE: serialize_private_key(ca_key),
            _CA_CERTIFICATE_FILE: create_ca_certificate(ca_key),
        }
        cls.initialize(path, overrides, files)
        return cls(path)

    @cached_property
    def address(self) -> ServerAddress:
        """The address in the invites and in the TLS certificate."""
        path = self.path / _ADDRESS_FILE
        return parse_as(ServerAddress, read_text(path), path)

    def read_ca_certificate(self) -> str:
        """Return the certificate that sites trust, in PEM."""
        return read_text(self.path / _CA_CERTIFICATE_FILE)

    def derive_key(self, purpose: bytes) -> bytes:
        """Return a symmetric key for `purpose`, the same in every copy of the directory."""
        ca_key = read_identity_key(self.path / _CA_KEY_FILE)
        secret = str(ca_key.private_numbers().private_value).encode()
        return HKDF(hashes.SHA256(), KEY_BYTES, salt=None, info=purpose).derive(secret)

    def renew_tls_credentials(self) -> Path:
        """Write a new TLS key and certificate, and return their file. Sites stay enrolled."""
        ca_key = read_identity_key(self.path / _CA_KEY_FILE)
        path = self.path / _TLS_CREDENTIALS_FILE
        write_atomic(path, create_server_credentials(self.address.host, ca_key), private=True)
        return path
