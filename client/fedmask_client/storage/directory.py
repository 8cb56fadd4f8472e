"""The site directory: its keys, its invite, its settings and its repositories."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fedmask.common.errors import FedmaskError, format_error
from fedmask.common.filesystem import sync_directory, write_atomic
from fedmask.common.logging import logger
from fedmask.common.schema import to_json
from fedmask.crypto.identity import (
    IdentityKey,
    compute_fingerprint,
    generate_identity_key,
    serialize_private_key,
    serialize_public_key,
)
from fedmask.federation.enrollment import Invite
from fedmask.federation.key_rotation import KeyRotation
from fedmask.storage.disk_reserve import DiskReserve
from fedmask.storage.state_directory import StateDirectory, check_directory_is_empty
from fedmask_client.config import SiteConfig
from fedmask_client.storage.alerts import AlertRepository
from fedmask_client.storage.cameras import CameraRepository, CameraStore
from fedmask_client.storage.counts import CountRepository
from fedmask_client.storage.enrollment import EnrollmentRepository
from fedmask_client.storage.identity import IDENTITY_FILE, IdentityStore, KeyHistory
from fedmask_client.storage.invite import read_invite
from fedmask_client.storage.keys import (
    KEY_FILE,
    KeyPurpose,
    KeyRepository,
    StoreKey,
    read_external_key,
)
from fedmask_client.storage.label_conflicts import LabelConflictRepository
from fedmask_client.storage.labeled_tracks import LabeledTrackRepository
from fedmask_client.storage.ledger import LedgerRepository
from fedmask_client.storage.live_model import LiveModelRepository
from fedmask_client.storage.model_store import ModelStore
from fedmask_client.storage.peers import PeerRepository
from fedmask_client.storage.pending_erasures import PendingErasureRepository
from fedmask_client.storage.quarantine import QuarantineRepository
from fedmask_client.storage.rate_sample import RateSampleRepository
from fedmask_client.storage.releases import ReleaseRepository
from fedmask_client.storage.retention import RetentionRepository
from fedmask_client.storage.review import ReviewRepository
from fedmask_client.storage.revisions import RevisionRepository
from fedmask_client.storage.roster import RosterRepository
from fedmask_client.storage.run_privacy import RunPrivacyRepository
from fedmask_client.storage.sent_log import SentLogRepository
from fedmask_client.storage.server_history import ServerHistoryRepository
from fedmask_client.storage.state_path import (
    SiteIdRepository,
    compute_site_id,
    create_state_directory,
    get_state_path,
)
from fedmask_client.storage.users import UserRepository

if TYPE_CHECKING:
    from fedmask_client.storage.crops import CropStore

HEALTH_FILE = "health.json"
INVITE_FILE = "invite.json"


class SiteDirectory(StateDirectory):
    """A site's state. Only the `open_*_store` methods need the store key.

    Attributes:
        state_path: The directory of the store key and the privacy ledger, outside `path`. It may
            be missing until `prepare_state_directory`, if the site was copied from elsewhere.
    """

    DATABASE_FILE = "site.db"
    MIGRATIONS_PACKAGE = "fedmask_client.storage"
    CREATED_BY = "`fedmask client join` or `add-camera`"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.identity = IdentityStore(path)
        site_id = SiteIdRepository(self.database).get_or_create_id(self.identity.derive_site_id)
        self.state_path = get_state_path(site_id)
        self.invite_path = path / INVITE_FILE
        self.alerts = AlertRepository(self.database)
        self.cameras = CameraRepository(self.database)
        self.counts = CountRepository(self.database)
        self.enrollment = EnrollmentRepository(self.database)
        self.erasures = PendingErasureRepository(self.database)
        self.keys = KeyRepository(self.database, state_path=self.state_path, site_path=path)
        self.label_conflicts = LabelConflictRepository(self.database)
        self.labeled_tracks = LabeledTrackRepository(self.database)
        self.ledger = LedgerRepository(self.database, self.state_path)
        self.live_model = LiveModelRepository(self.database, path)
        self.peers = PeerRepository(self.database)
        self.rate_sample = RateSampleRepository(self.database)
        self.quarantine = QuarantineRepository(self.database)
        self.releases = ReleaseRepository(self.database)
        self.reserve = DiskReserve(path)
        self.retention = RetentionRepository(self.database, self.reserve)
        self.review = ReviewRepository(self.database)
        self.revisions = RevisionRepository(self.database)
        self.roster = RosterRepository(self.database)
        self.run_privacy = RunPrivacyRepository(self.database)
        self.sent_log = SentLogRepository(self.database)
        self.server_history = ServerHistoryRepository(self.database)
        self.users = UserRepository(self.database)
        self._move_exposed_key()
        self._encrypt_tuned_model()
        if path.stat().st_uid == os.geteuid():  # Under sudo, the file would belong to root.
            self.reserve.replenish()
        self._check_camera_addresses()

    @classmethod
    def create(
        cls, path: Path, invite: Invite | None = None, overrides: Sequence[str] = ()
    ) -> Self:
        """Create a site with a new identity key, and a store key unless an external one is set."""
        check_directory_is_empty(path)
        store_key = None if read_external_key() else StoreKey.generate()
        identity_key = generate_identity_key()
        state_path = get_state_path(compute_site_id(identity_key))
        create_state_directory(state_path, path)
        if store_key:  # It is written first, so that a crash leaves no site without a key.
            store_key.write(state_path / KEY_FILE)
        files: dict[str, bytes | str] = {IDENTITY_FILE: serialize_private_key(identity_key)}
        if invite:
            files[INVITE_FILE] = to_json(invite, indent=2)
        cls.initialize(path, overrides, files)
        directory = cls(path)
        if store_key:
            directory.keys.save_store_key(store_key)
        return directory

    def delete(self) -> None:
        """Delete the site directory, and its state directory with the store key and the ledger."""
        shutil.rmtree(self.path)
        shutil.rmtree(self.state_path)

    def prepare_state_directory(self) -> None:
        """Create `state_path` if it is missing, or raise `StorageError` if it is unusable."""
        create_state_directory(self.state_path, self.path)

    def load_config(self, overrides: Sequence[str] = ()) -> SiteConfig:
        """Compose the defaults, the settings file and `overrides`, in rising precedence."""
        # Camera processes import this module, and must not load Hydra.
        from fedmask.config.loader import load_config  # noqa: PLC0415

        return load_config(SiteConfig, "client", [*self.settings_file.read_overrides(), *overrides])

    def open_crop_store(self) -> "CropStore":
        """Return the encrypted crops, or raise `StoreKeyError`."""
        from fedmask_client.storage.crops import CropStore  # noqa: PLC0415 - loads OpenCV

        return CropStore(
            self.database,
            encryption_key=self.keys.derive_key(KeyPurpose.CROPS),
            digest_key=self.keys.derive_key(KeyPurpose.DIGESTS),
        )

    def open_camera_store(self) -> CameraStore:
        """Return the cameras with their encrypted addresses, or raise `StoreKeyError`."""
        store = CameraStore(self.database, self.keys.derive_key(KeyPurpose.CAMERAS))
        store.check_addresses()
        return store

    def open_model_store(self) -> ModelStore:
        """Return the encrypted classifiers, or raise `StoreKeyError`."""
        return ModelStore(self.database, self.path, self.keys.derive_key(KeyPurpose.MODELS))

    def has_invite(self) -> bool:
        """Return whether `join` has stored an invite, which may not be redeemed yet."""
        return self.invite_path.exists()

    def save_invite(self, invite: Invite) -> None:
        """Store `invite`, replacing any earlier one."""
        write_atomic(self.invite_path, to_json(invite, indent=2), private=True)
        sync_directory(self.path)
        self.invite = invite

    def replace_identity_key(self, key: IdentityKey, rotation: KeyRotation | None = None) -> None:
        """Make `key` the identity key. The state directory, and so the ledger, stay the same."""
        with self.database.open_transaction():
            self.identity.replace_key(key, site_id=self.state_path.name, rotation=rotation)
        self.identity_key = key

    def read_key_history(self) -> KeyHistory:
        """Return the site's earlier keys, or raise `StorageError` if their file is damaged."""
        return self.identity.read_history() or KeyHistory(site_id=self.state_path.name)

    @cached_property
    def invite(self) -> Invite:
        """The stored invite. It is cached; `read_invite` shows another process's `join`."""
        return read_invite(self.invite_path)

    @cached_property
    def identity_key(self) -> IdentityKey:
        """The private key that authenticates the site to its server and its peers."""
        return self.identity.read_key()

    @property
    def public_key_pem(self) -> bytes:
        """The public half of `identity_key`."""
        return serialize_public_key(self.identity_key.public_key())

    @property
    def fingerprint(self) -> str:
        """The digest of the public key, which administrators compare out of band."""
        return compute_fingerprint(self.public_key_pem)

    def _check_camera_addresses(self) -> None:
        """Check migrated addresses now, so that `status` can show them. Readers check them too."""
        if self.cameras.has_unchecked_addresses():
            with suppress(FedmaskError, OSError):
                self.open_camera_store()

    def _encrypt_tuned_model(self) -> None:
        """Encrypt an unencrypted tuned model now, although the command may need no model."""
        plain_path = self.live_model.plain_tuned_path
        if plain_path.exists():
            try:
                self.open_model_store()
            except (FedmaskError, OSError) as error:
                logger.warning("%s was not encrypted: %s", plain_path, format_error(error))

    def _move_exposed_key(self) -> None:
        """Move a key file out of the site directory. If that fails, the file stays in use."""
        source_path = self.keys.exposed_key_path
        # Under sudo, the key would move to root's state directory, which the site cannot read.
        if not source_path.exists() or self.path.stat().st_uid != os.geteuid():
            return
        try:
            self.prepare_state_directory()
            is_moved = self.keys.move_exposed_key()
        except (FedmaskError, OSError) as error:
            logger.warning("%s was not moved: %s", source_path, format_error(error))
            return
        if is_moved:
            logger.info(
                "Moved %s to %s. A copy of the site directory is no longer a complete backup; "
                "use `fedmask client backup`.",
                source_path,
                self.keys.key_path,
            )
