"""Binding a key to a site: when it redeems its invite, and when it rotates its key."""

import time
from collections.abc import Sequence

from fedmask.common.errors import FedmaskError
from fedmask.common.hashing import compute_sha256
from fedmask.common.logging import logger
from fedmask.crypto.identity import compute_fingerprint
from fedmask.federation.errors import HttpErrorCode
from fedmask.federation.key_rotation import MAX_ROTATION_COUNT, KeyRotation, verify_rotation_chain
from fedmask_server.storage.audit_log import AuditEventKind
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.sites import SiteRecord


class InviteRejectedError(FedmaskError):
    """An invite cannot be redeemed. The site is sent `code` and the message."""

    def __init__(self, code: HttpErrorCode, cause: str) -> None:
        super().__init__(cause)
        self.code = code


def redeem_invite(
    directory: ServerDirectory, token: str, public_key: bytes, rotations: Sequence[KeyRotation] = ()
) -> str:
    """Enroll `public_key`, and return the site's name. Repeating it with the same key succeeds.

    If the site is enrolled with a key from which `rotations` lead to `public_key`, that key is
    replaced. A site always sends all of its rotations, so a restored server catches up.

    Raises:
        InviteRejectedError: The token is unknown, revoked, expired, or bound to another key.
    """
    # This precedes the lookup by key, which would otherwise reveal whose key it is.
    if rotations and not verify_rotation_chain(rotations, rotations[0].site_name, public_key):
        raise InviteRejectedError(HttpErrorCode.INVALID_KEY_PROOF, "the key rotations are invalid")
    keys = [*(rotation.previous_public_key for rotation in rotations), public_key]
    with directory.database.open_transaction():
        site = _find_site(directory, token, keys)
        if rotations and rotations[0].site_name != site.name:
            raise InviteRejectedError(
                HttpErrorCode.INVALID_KEY_PROOF, "the key rotations belong to another site"
            )
        _check_keys(directory, site, keys)
        _store_rotations(directory, site.name, rotations)
        if site.public_key != public_key:
            _store_key(directory, site, public_key)
    return site.name


def _find_site(directory: ServerDirectory, token: str, keys: Sequence[bytes]) -> SiteRecord:
    """Find a site by its token or, since a restored database may lack that, by one of `keys`."""
    site = directory.sites.find_by_token(compute_sha256(token.encode()))
    site = site or next(filter(None, map(directory.sites.find_by_key, keys)), None)
    if site is None:
        raise InviteRejectedError(
            HttpErrorCode.INVITE_UNKNOWN,
            "the invite is unknown, revoked, or replaced by a newer one",
        )
    if site.is_revoked:
        raise InviteRejectedError(
            HttpErrorCode.SITE_REVOKED, f"the operator has revoked site {site.name}"
        )
    if site.has_expired_invite(time.time()):
        raise InviteRejectedError(
            HttpErrorCode.INVITE_EXPIRED, f"the invite for {site.name} has expired"
        )
    return site


def _check_keys(directory: ServerDirectory, site: SiteRecord, keys: Sequence[bytes]) -> None:
    """Require that the site's enrolled key, if it has one, is among its successive `keys`."""
    start_index = keys.index(site.public_key) if site.public_key in keys else 0
    if any(map(directory.sites.is_key_replaced, keys[start_index:])):
        raise InviteRejectedError(
            HttpErrorCode.KEY_REPLACED,
            f"another copy of {site.name} has replaced this key with `fedmask client rotate-key`",
        )
    if site.public_key and site.public_key not in keys:
        raise InviteRejectedError(
            HttpErrorCode.INVITE_USED,
            f"the invite for {site.name} was already used, with another key",
        )


def _store_rotations(
    directory: ServerDirectory, site_name: str, rotations: Sequence[KeyRotation]
) -> None:
    for rotation in rotations:
        if not directory.sites.is_key_replaced(rotation.previous_public_key):
            directory.sites.add_rotation(rotation)
    if len(directory.sites.list_rotations(site_name)) > MAX_ROTATION_COUNT:
        raise InviteRejectedError(
            HttpErrorCode.INVALID_KEY_PROOF,
            f"{site_name} would exceed the limit of {MAX_ROTATION_COUNT} key rotations",
        )


def _store_key(directory: ServerDirectory, site: SiteRecord, public_key: bytes) -> None:
    if not directory.sites.set_key(site.name, public_key):
        raise InviteRejectedError(
            HttpErrorCode.INVITE_USED, "the key was already used by another site"
        )
    fingerprint = compute_fingerprint(public_key)
    if site.public_key is None:
        detail = f"{site.name}, fingerprint {fingerprint}"
        directory.audit_log.add_event(AuditEventKind.JOIN, detail)
        logger.info("Site %s has joined, with fingerprint %s", site.name, fingerprint)
    else:
        change = f"from fingerprint {compute_fingerprint(site.public_key)} to {fingerprint}"
        directory.audit_log.add_event(AuditEventKind.ROTATE, f"{site.name}, {change}")
        logger.info("Site %s has rotated its key, %s", site.name, change)
