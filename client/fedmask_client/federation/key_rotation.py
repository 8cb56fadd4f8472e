"""`fedmask client rotate-key`: replacing the identity key, under the same name."""

from dataclasses import dataclass
from typing import Annotated

import httpx
from pydantic import Field

from fedmask.common.errors import StorageError
from fedmask.crypto.identity import (
    compute_fingerprint,
    generate_identity_key,
    serialize_public_key,
)
from fedmask.federation.key_rotation import MAX_ROTATION_COUNT, KeyRotation, sign_rotation
from fedmask_client.federation.enrollment_requests import EnrollmentError, redeem_invite
from fedmask_client.storage.directory import SiteDirectory


@dataclass(frozen=True, kw_only=True)
class RotationSummary:
    """The result of a rotation.

    Attributes:
        previous_fingerprint: None if a standalone site had lost its key.
        is_registered: Whether the server has accepted the new key. If not, `run` registers it.
    """

    previous_fingerprint: str | None
    fingerprint: str
    is_registered: Annotated[bool, Field(serialization_alias="registered")]


def rotate_key(directory: SiteDirectory) -> RotationSummary:
    """Replace the site's key, and tell its server if that responds. The site may be running.

    The key is replaced first, and any later connection can deliver the signed rotation. So a
    crash or a lost response never leaves the server with a key that the site does not have.

    Raises:
        StorageError: A site with an invite has lost its key, or has `MAX_ROTATION_COUNT` rotations.
        EnrollmentError: The server rejects the site. If it did so before, the key is unchanged.
    """
    has_server = directory.has_invite() and _register_key(directory)
    key = generate_identity_key()
    public_key = serialize_public_key(key.public_key())
    with directory.database.open_transaction():  # Its write lock excludes a concurrent rotation.
        rotation = _sign_replacement(directory, public_key) if directory.has_invite() else None
        previous_key = directory.identity.find_key()
        directory.replace_identity_key(key, rotation)
    previous_fingerprint = None
    if previous_key:
        previous_fingerprint = compute_fingerprint(serialize_public_key(previous_key.public_key()))
    try:
        is_registered = has_server and _register_key(directory)
    except EnrollmentError as error:
        raise EnrollmentError(f"the key was replaced, but {error.cause}", error.remedy) from None
    return RotationSummary(
        previous_fingerprint=previous_fingerprint,
        fingerprint=directory.fingerprint,
        is_registered=is_registered,
    )


def _sign_replacement(directory: SiteDirectory, public_key: bytes) -> KeyRotation:
    site_name = directory.invite.site
    rotation = sign_rotation(site_name, directory.identity.read_key(), public_key)
    chain = directory.read_key_history().get_chain(site_name, rotation.previous_public_key)
    if len(chain) >= MAX_ROTATION_COUNT:
        raise StorageError(
            f"{site_name} has rotated its key {len(chain)} times, which is the limit",
            "`fedmask client join --replace` with an invite under a new name",
        )
    return rotation


def _register_key(directory: SiteDirectory) -> bool:
    """Return whether the server responded, or raise `EnrollmentError` if it rejects the site."""
    try:
        redeem_invite(directory, directory.invite)
    except httpx.HTTPError:
        return False
    directory.enrollment.mark_enrolled()
    return True
