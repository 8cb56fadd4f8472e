"""`fedmask client approve`: the roster of a site in `full_model` mode.

Such a site contributes only to sums over exactly one set of sites. The server can then neither
surround it with sites of its own, nor subtract two sums that differ by one site. Administrators
compare a roster's code with each other, over a channel that the server does not control.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from textwrap import wrap

from fedmask.common.errors import ConfigError
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.roster import Roster

_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"  # Crockford's Base32
_CODE_LENGTH = 20
_GROUP_LENGTH = 4
_SALT = b"fedmask roster"
# A server that shows each site other members needs only a collision, which costs 2^50 evaluations
# for a code of 100 bits. scrypt makes each of them take 16 MiB and tens of milliseconds.
_SCRYPT_COST = 2**14
_SCRYPT_BLOCK_SIZE = 8
_CONFUSABLE_CHARACTERS = str.maketrans("oil", "011")


@dataclass(frozen=True)
class RosterStatus:
    """The approved roster, and another one that the server has proposed since. Each may be None."""

    approved: Roster | None
    proposed: Roster | None


def create_roster(fingerprints: Mapping[str, str]) -> Roster:
    """Compute the code of a cohort's `fingerprints` by name, which is the same at each member."""
    members = dict(sorted(fingerprints.items()))
    digest = hashlib.scrypt(
        json.dumps(members).encode(),
        salt=_SALT,
        n=_SCRYPT_COST,
        r=_SCRYPT_BLOCK_SIZE,
        p=1,
        dklen=_CODE_LENGTH,
    )
    characters = "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest)
    return Roster(_normalize_code(characters), members)


def get_roster_status(directory: SiteDirectory) -> RosterStatus:
    """Read the site's approved and proposed rosters."""
    with directory.database.open_snapshot():
        return RosterStatus(directory.roster.get_approved(), directory.roster.get_proposed())


def approve_roster(directory: SiteDirectory, code: str) -> RosterStatus:
    """Approve the proposed roster in place of any earlier one. A running site needs no restart.

    Raises:
        ConfigError: `code` belongs neither to the proposed nor to the approved roster.
    """
    normalized_code = _normalize_code(code)
    directory.roster.approve_proposed(normalized_code)
    status = get_roster_status(directory)
    if status.approved and status.approved.code == normalized_code:
        return status
    if status.proposed is None:
        raise ConfigError(
            f"{directory.path}: no roster awaits approval",
            "run the site with privacy.mode=full_model until the server starts a round",
        )
    raise ConfigError(
        f"{code!r} is not the code of the roster that the server proposed to this site",
        f"compare the output of `fedmask client approve {directory.path}` with the other sites'",
    )


def format_roster_status(status: RosterStatus) -> str:
    """Describe both rosters, and how to approve the proposed one."""
    lines = []
    if status.approved:
        lines += _format_roster("Approved", status.approved)
    if status.proposed:
        lines += _format_roster("Proposed", status.proposed)
        lines.append(
            "Ask each of these sites' administrators for the code that they see. "
            "If all are equal, repeat this command with the code."
        )
        if status.approved:
            lines.append("The operator could then subtract the sums over the two rosters.")
    return "\n".join(lines) or (
        "No roster has been proposed or approved. Only privacy.mode=full_model needs one."
    )


def _format_roster(title: str, roster: Roster) -> list[str]:
    members = [f"  {fingerprint}  {name}" for name, fingerprint in roster.members.items()]
    return [f"{title} roster, with code {roster.code}:", *members]


def _normalize_code(text: str) -> str:
    """Ignore case, separators and confusable characters, and group the rest with hyphens."""
    characters = "".join(filter(str.isalnum, text.lower())).translate(_CONFUSABLE_CHARACTERS)
    return "-".join(wrap(characters, _GROUP_LENGTH))
