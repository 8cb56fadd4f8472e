"""The `sites` and `key_rotations` tables: invited, enrolled and revoked sites, and their keys."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from fedmask.crypto.identity import compute_fingerprint
from fedmask.federation.key_rotation import KeyRotation
from fedmask.storage.database import Repository


@dataclass(frozen=True, kw_only=True)
class SiteRecord:
    """A site. `public_key` is None until it enrolls, and `invite_expires_at` is a Unix time."""

    name: str
    invite_expires_at: float
    public_key: bytes | None
    is_online: bool
    is_revoked: bool

    def has_expired_invite(self, now: float) -> bool:
        """Return whether the site's invite was not redeemed, and has expired at Unix time `now`."""
        return self.public_key is None and self.invite_expires_at <= now


class SiteRepository(Repository):
    """The sites by name. Only the digest of an invite's token is stored."""

    def add_invite(self, name: str, token_sha256: str, expires_at: float) -> None:
        """Add or replace the pending invite of a site that has not enrolled."""
        with self._database.open_transaction() as connection:
            self.delete_invite(name)
            connection.execute(
                "INSERT INTO sites (name, token_sha256, token_expires) VALUES (?, ?, ?)",
                [name, token_sha256, expires_at],
            )

    def delete_invite(self, name: str) -> bool:
        """Delete a site that has not enrolled, and return whether there was one."""
        with self._database.open_transaction() as connection:
            query = "DELETE FROM sites WHERE name = ? AND identity IS NULL"
            return connection.execute(query, [name]).rowcount > 0

    def set_key(self, name: str, public_key: bytes) -> bool:
        """Enroll an invited site, or change its key. Return False if another site has this one."""
        with self._database.open_transaction() as connection:
            query = "UPDATE OR IGNORE sites SET identity = ? WHERE name = ?"
            return connection.execute(query, [public_key, name]).rowcount > 0

    def restore_site(self, name: str, public_key: bytes, *, is_revoked: bool) -> bool:
        """Make `name` an enrolled site, as it was before the database was restored.

        A key that a rotation has since replaced is not reinstated, nor is a revocation undone.
        Return False, and change nothing, if another site has `public_key`.
        """
        with self._database.open_transaction() as connection:
            if (owner := self.find_by_key(public_key)) and owner.name != name:
                return False
            # The token of an invite that the database lacks is unknown. No token has this digest.
            connection.execute(
                "INSERT OR IGNORE INTO sites (name, token_sha256, token_expires) "
                "VALUES (?, hex(randomblob(32)), 0)",
                [name],
            )
            if not self.is_key_replaced(public_key):
                self.set_key(name, public_key)
            if is_revoked:
                self.mark_revoked(name)
        return True

    def add_rotation(self, rotation: KeyRotation) -> None:
        """Append a verified rotation of a key that has not been replaced before."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "INSERT INTO key_rotations VALUES "
                "(:site_name, :previous_public_key, :public_key, :signature)",
                asdict(rotation),
            )

    def list_rotations(self, name: str) -> tuple[KeyRotation, ...]:
        """Return a site's rotations, oldest first."""
        with self._database.open_snapshot() as connection:
            query = "SELECT * FROM key_rotations WHERE site_name = ? ORDER BY rowid"
            return tuple(KeyRotation(**row) for row in connection.execute(query, [name]))

    def is_key_replaced(self, public_key: bytes) -> bool:
        """Return whether a rotation of any site has replaced `public_key`."""
        with self._database.open_snapshot() as connection:
            query = "SELECT 1 FROM key_rotations WHERE previous_public_key = ?"
            return connection.execute(query, [public_key]).fetchone() is not None

    def get_names_by_fingerprint(self) -> dict[str, str]:
        """Map the current and replaced keys of the sites in `get_public_keys` to their names."""
        with self._database.open_snapshot() as connection:
            current_keys = self.get_public_keys()
            query = "SELECT site_name, previous_public_key FROM key_rotations"
            keys = [*connection.execute(query), *current_keys.items()]
        return {compute_fingerprint(key): name for name, key in keys if name in current_keys}

    def list_unlogged_expiries(self, now: float) -> list[SiteRecord]:
        """Return the sites whose invites have expired at `now`, before `mark_expiry_logged`."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT * FROM sites WHERE identity IS NULL AND NOT is_expiry_logged "
                "AND token_expires <= ? ORDER BY token_expires",
                [now],
            ).fetchall()
        return [_parse_row(row) for row in rows]

    def mark_expiry_logged(self, name: str) -> None:
        """Record that the audit log has the expiry of a site's current invite."""
        with self._database.open_transaction() as connection:
            connection.execute("UPDATE sites SET is_expiry_logged = 1 WHERE name = ?", [name])

    def mark_revoked(self, name: str) -> bool:
        """Revoke a site, and return whether it exists."""
        with self._database.open_transaction() as connection:
            query = "UPDATE sites SET revoked = 1 WHERE name = ?"
            return connection.execute(query, [name]).rowcount > 0

    def set_online(self, names: Sequence[str]) -> None:
        """Mark the sites in `names` as online, and all others as offline."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "UPDATE sites SET online = name IN (SELECT value FROM json_each(?))",
                [json.dumps(names)],
            )

    def find_by_token(self, token_sha256: str) -> SiteRecord | None:
        """Return the site whose latest invite has this token."""
        with self._database.open_snapshot() as connection:
            query = "SELECT * FROM sites WHERE token_sha256 = ?"
            row = connection.execute(query, [token_sha256]).fetchone()
        return _parse_row(row) if row else None

    def find_by_key(self, public_key: bytes) -> SiteRecord | None:
        """Return the enrolled or revoked site whose current key is `public_key`."""
        with self._database.open_snapshot() as connection:
            query = "SELECT * FROM sites WHERE identity = ?"
            row = connection.execute(query, [public_key]).fetchone()
        return _parse_row(row) if row else None

    def list_sites(self) -> list[SiteRecord]:
        """Return all sites, sorted by name."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute("SELECT * FROM sites ORDER BY name").fetchall()
        return [_parse_row(row) for row in rows]

    def get_public_keys(self) -> dict[str, bytes]:
        """Return the public key of each enrolled site that is not revoked, by name."""
        with self._database.open_snapshot() as connection:
            query = "SELECT name, identity FROM sites WHERE identity IS NOT NULL AND NOT revoked"
            return dict(connection.execute(query))


def _parse_row(row: sqlite3.Row) -> SiteRecord:
    return SiteRecord(
        name=row["name"],
        invite_expires_at=row["token_expires"],
        public_key=row["identity"],
        is_online=bool(row["online"]),
        is_revoked=bool(row["revoked"]),
    )
