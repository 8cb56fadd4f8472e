"""`fedmask client join`: redeeming an invite, in a new directory or in place of an earlier one."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import httpx
from cryptography import x509

from fedmask.common.errors import ConfigError, FedmaskError, NetworkError
from fedmask.federation.enrollment import Invite
from fedmask.federation.errors import HttpErrorCode
from fedmask_client.federation.connection_errors import describe_connection_error
from fedmask_client.federation.enrollment_requests import (
    EnrollmentError,
    EnrollmentRejectedError,
    redeem_invite,
)
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.invite import read_invite

_ENDED_ENROLLMENT_CODES = {
    HttpErrorCode.SITE_REVOKED,
    HttpErrorCode.KEY_REPLACED,
    HttpErrorCode.INVITE_UNKNOWN,
    HttpErrorCode.INVITE_EXPIRED,
    HttpErrorCode.INVITE_USED,
}


def join_federation(
    invite_path: Path, path: Path, overrides: Sequence[str] = (), *, replace: bool = False
) -> SiteDirectory:
    """Store an invite and `overrides` in the site directory `path`, which is created if needed.

    The first time, the site enrolls now if the server responds, and otherwise in `run`. A site
    that joins again gets a new key, and keeps its data, its state directory and its ledger.

    Args:
        invite_path: The invite file.
        path: The site directory.
        overrides: Settings for every run.
        replace: Whether the site may leave its server, or an enrollment that is still valid.

    Raises:
        EnrollmentError: The invite is expired or rejected. A new directory is removed again, and
            an existing one is unchanged.
        ConfigError: The site is enrolled, and `replace` is required.
        NetworkError: The site joins again, and the server does not respond.
    """
    invite = read_invite(invite_path)
    if not SiteDirectory.exists(path):
        _check_expiry(invite, invite_path)
        directory = SiteDirectory.create(path)
        try:
            _join_with_current_key(directory, invite, overrides)
        except FedmaskError:
            directory.delete()
            raise
        return directory

    directory = SiteDirectory(path)
    is_enrolled = directory.enrollment.is_enrolled()
    has_key = directory.identity.find_key() is not None
    current_invite = _find_invite(directory)
    if directory.identity.has_pending_key(invite.token):  # An interrupted `join` is resumed.
        _join_with_new_key(directory, invite, overrides)
    elif is_enrolled and has_key and current_invite and current_invite.token == invite.token:
        _join_with_current_key(directory, invite, overrides)
    else:
        _check_expiry(invite, invite_path)
        if is_enrolled and current_invite and not replace:
            _check_enrollment_has_ended(directory, current_invite, invite, has_key=has_key)
        needs_new_key = is_enrolled or replace or not has_key
        join = _join_with_new_key if needs_new_key else _join_with_current_key
        join(directory, invite, overrides)
    return directory


def _check_expiry(invite: Invite, invite_path: Path) -> None:
    if invite.expires < datetime.now(UTC):
        raise EnrollmentError(
            f"{invite_path}: expired on {invite.expires:%Y-%m-%d %H:%M} UTC", "ask for a new one"
        )


def _find_invite(directory: SiteDirectory) -> Invite | None:
    """Return the stored invite, unless it is missing or damaged."""
    try:
        return read_invite(directory.invite_path)
    except (FedmaskError, FileNotFoundError):
        return None


def _is_same_server(first: Invite, second: Invite) -> bool:
    """Compare the servers' own authorities, each of which is its invite's first certificate."""
    first_ca, second_ca = (
        x509.load_pem_x509_certificate(invite.ca_certificate.encode()) for invite in (first, second)
    )
    return first_ca == second_ca


def _check_enrollment_has_ended(
    directory: SiteDirectory, current: Invite, invite: Invite, *, has_key: bool
) -> None:
    """Raise unless `invite` is from the site's server, at which its key is no longer of use."""
    cause = f"{directory.path}: has joined {current.address} as {current.site}"
    remedy = "to join in its place and keep the site's data, add --replace"
    if not _is_same_server(current, invite):
        raise ConfigError(f"{cause}, and the invite is from another server", remedy)
    if not has_key:
        return
    try:
        redeem_invite(directory, current)
    except EnrollmentRejectedError as error:
        if error.code in _ENDED_ENROLLMENT_CODES:
            return
        raise
    except httpx.HTTPError as error:
        raise ConfigError(
            f"{cause}, and cannot ask whether that has ended ({describe_connection_error(error)})",
            f"try again later or, {remedy}",
        ) from None
    raise ConfigError(f"{cause}, and is still enrolled", remedy)


def _join_with_current_key(
    directory: SiteDirectory, invite: Invite, overrides: Sequence[str]
) -> None:
    try:
        redeem_invite(directory, invite)
        is_enrolled = True
    except httpx.HTTPError:
        is_enrolled = False
    _save_invite(directory, invite, overrides)
    if is_enrolled:
        directory.enrollment.mark_enrolled()


def _join_with_new_key(directory: SiteDirectory, invite: Invite, overrides: Sequence[str]) -> None:
    """Change nothing until the server accepts a new key. After a crash, repeating it finishes."""
    identity = directory.identity
    with directory.database.open_transaction():  # Its write lock excludes a concurrent `join`.
        key = identity.get_or_create_pending_key(invite.token)
    try:
        redeem_invite(directory, invite, key)
    except EnrollmentRejectedError as error:
        if error.code in _ENDED_ENROLLMENT_CODES:  # Otherwise, the key may be registered.
            identity.delete_pending_keys(invite.token)
        raise
    except httpx.HTTPError as error:
        raise NetworkError(
            f"{invite.address}: {describe_connection_error(error)}",
            "the site is unchanged; repeat this command when the server responds",
        ) from None

    current_invite = _find_invite(directory)
    with directory.database.open_transaction():
        if not (current_invite and _is_same_server(current_invite, invite)):
            directory.peers.delete_pins()
        directory.roster.delete_rosters()  # They list the site's previous name and key.
    with directory.database.open_transaction():
        directory.replace_identity_key(key)
        _save_invite(directory, invite, overrides)
        directory.enrollment.mark_enrolled()
    identity.delete_pending_keys()


def _save_invite(directory: SiteDirectory, invite: Invite, overrides: Sequence[str]) -> None:
    # A running site connects once the invite appears, so a privacy budget must be stored first.
    directory.settings_file.append_overrides(overrides)
    directory.save_invite(invite)
