"""The operator's side of a site's life cycle: invites, their expiry, and revocation."""

import secrets
import time
import unicodedata
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fedmask.common.errors import ConfigError, FedmaskError
from fedmask.common.filesystem import MAX_SMALL_FILE_BYTES, read_text, write_atomic
from fedmask.common.hashing import compute_sha256
from fedmask.common.logging import logger
from fedmask.common.schema import parse_as, to_json
from fedmask.federation.certificates import read_proxy_ca
from fedmask.federation.enrollment import Invite
from fedmask.federation.messages import MAX_COHORT_SIZE
from fedmask_server.enrollment.names import find_confusable_name, parse_site_name
from fedmask_server.storage.audit_log import AuditEventKind
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.sites import SiteRecord

_TOKEN_BYTES = 32


def create_invite(
    directory: ServerDirectory, site_name: str, valid_hours: float, output_path: Path | None = None
) -> Invite:
    """Create a single-use invite, which replaces any pending invite for the same site.

    Raises:
        ConfigError: The name is invalid, is taken or looks like another, the federation has
            `MAX_COHORT_SIZE` sites, or `output_path` is a file other than that site's invite.
    """
    record_expired_invites(directory)
    with directory.database.open_transaction():
        sites = _get_sites_by_name(directory)
        # A stored name stays valid, even if it would be rejected as a new one.
        name = site_name if site_name in sites else parse_site_name(site_name)
        _check_name_is_available(name, sites)
        _check_site_limit(name, sites)
        if output_path and output_path.exists() and not _is_invite_for(output_path, name):
            raise ConfigError(
                f"--out {output_path}: exists and is not an invite for {name}", "name a new file"
            )
        invite = Invite(
            site=name,
            address=directory.address.url,
            ca_certificate=directory.read_ca_certificate() + read_proxy_ca(directory.path),
            token=secrets.token_urlsafe(_TOKEN_BYTES),
            expires=datetime.now(UTC) + timedelta(hours=valid_hours),
        )
        token_sha256 = compute_sha256(invite.token.encode())
        directory.sites.add_invite(name, token_sha256, invite.expires.timestamp())
        directory.audit_log.add_event(AuditEventKind.INVITE, name)
        if output_path:
            # If this write fails, the transaction rolls back and the previous invite stays valid.
            write_atomic(output_path, format_invite(invite), private=True)
    return invite


def format_invite(invite: Invite) -> str:
    """Return the text of an invite file."""
    return to_json(invite, indent=2) + "\n"


def record_expired_invites(directory: ServerDirectory) -> None:
    """Write each invite that has expired unused to the audit log and the logger, once."""
    now = time.time()
    if not directory.sites.list_unlogged_expiries(now):  # This read needs no write lock.
        return
    with directory.database.open_transaction():
        for site in directory.sites.list_unlogged_expiries(now):
            expiry = f"{datetime.fromtimestamp(site.invite_expires_at, UTC):%Y-%m-%d %H:%M} UTC"
            directory.sites.mark_expiry_logged(site.name)
            directory.audit_log.add_event(
                AuditEventKind.EXPIRE, f"{site.name}, not redeemed by {expiry}"
            )
            logger.info("The invite for %s expired unused on %s", site.name, expiry)


def revoke_site(directory: ServerDirectory, site_name: str) -> str:
    """Exclude an enrolled site permanently, or delete a pending invite. Describe what was done.

    Raises:
        ConfigError: No site has this name.
    """
    record_expired_invites(directory)
    with directory.database.open_transaction():
        site = _find_site(site_name, _get_sites_by_name(directory))
        if site.is_revoked:
            return f"{site.name} was already revoked."
        directory.audit_log.add_event(AuditEventKind.REVOKE, site.name)
        if directory.sites.delete_invite(site.name):
            return f"Revoked the invite for {site.name}. The name can be invited again."
        directory.sites.mark_revoked(site.name)
    return f"Revoked {site.name}. What it has already contributed stays in the model; see rollback."


def _get_sites_by_name(directory: ServerDirectory) -> dict[str, SiteRecord]:
    return {site.name: site for site in directory.sites.list_sites()}


def _find_site(name: str, sites: Mapping[str, SiteRecord]) -> SiteRecord:
    if site := sites.get(name) or sites.get(unicodedata.normalize("NFC", name)):
        return site
    remedy = "`fedmask server status` lists them"
    if similar_name := find_confusable_name(name, sites):
        remedy = f"did you mean {similar_name!r}?"
    raise ConfigError(f"there is no site {name!r}", remedy)


def _check_name_is_available(name: str, sites: Mapping[str, SiteRecord]) -> None:
    site = sites.get(name)
    if site is None:
        if other_name := find_confusable_name(name, sites):
            raise ConfigError(
                f"site name {name!r} looks like {other_name!r}, "
                f"which {_describe_state(sites[other_name])}",
                "choose a name that differs by more than case, spacing or look-alike characters",
            )
    elif site.is_revoked:
        raise ConfigError(
            f"site {name!r} was revoked, and its peers have pinned this name's key",
            "invite it under a new name, with which it can join in its present directory",
        )
    elif site.public_key:
        raise ConfigError(
            f"site {name!r} has already joined",
            "choose another name; if its key is lost or stolen, also revoke this one",
        )


def _describe_state(site: SiteRecord) -> str:
    if site.is_revoked:
        return "was revoked"
    return "has already joined" if site.public_key else "has an invite that `revoke` can delete"


def _check_site_limit(name: str, sites: Mapping[str, SiteRecord]) -> None:
    now = time.time()
    other_count = sum(
        not (site.name == name or site.is_revoked or site.has_expired_invite(now))
        for site in sites.values()
    )
    if other_count >= MAX_COHORT_SIZE:
        raise ConfigError(
            f"{other_count:,} sites are enrolled or invited, and the limit is {MAX_COHORT_SIZE:,}",
            "revoke a site or an invite, or run a second federation",
        )


def _is_invite_for(path: Path, site_name: str) -> bool:
    try:
        return parse_as(Invite, read_text(path, MAX_SMALL_FILE_BYTES), path).site == site_name
    except (FedmaskError, OSError):
        return False
