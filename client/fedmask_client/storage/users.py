"""The `users` table: the dashboard's named users. Only the digests of their tokens are stored."""

import hashlib
import secrets
import time
import unicodedata
from dataclasses import dataclass

from fedmask.common.errors import ConfigError
from fedmask.common.users import OWNER, Role, User
from fedmask.storage.database import Repository

MAX_NAME_LENGTH = 64
MAX_USER_COUNT = 1000

_TOKEN_BYTES = 32


@dataclass(frozen=True)
class StoredUser(User):
    """A user, with the Unix time at which the current token was created."""

    created_time: float


class UserRepository(Repository):
    """Creating, finding and revoking users. Names are compared without regard to case."""

    def add_user(self, name: str, role: Role) -> str:
        """Create a user, and return the token, which cannot be read again.

        Raises:
            ConfigError: `name` is invalid or in use, or the site has `MAX_USER_COUNT` users.
        """
        name = _normalize_name(name)
        # With this first character, no spreadsheet evaluates a name in `labels.csv` as a formula.
        if not name[:1].isalnum() or len(name) > MAX_NAME_LENGTH or not name.isprintable():
            raise ConfigError(
                f"the user name {name[:MAX_NAME_LENGTH]!r} is invalid",
                f"use up to {MAX_NAME_LENGTH} printable characters, the first a letter or a digit",
            )
        if name.casefold() == OWNER.name:
            raise ConfigError(f"the user name {name!r} is reserved", "choose another name")
        token = secrets.token_urlsafe(_TOKEN_BYTES)
        with self._database.open_transaction() as connection:
            if self._find_stored_name(name):
                raise ConfigError(
                    f"the user {name!r} exists", "remove it first to replace its link or role"
                )
            if len(self.list_users()) >= MAX_USER_COUNT:
                raise ConfigError(f"the site has {MAX_USER_COUNT} users", "remove one first")
            connection.execute(
                "INSERT INTO users (name, role, token_digest, created_time) VALUES (?, ?, ?, ?)",
                [name, role, _compute_digest(token), time.time()],
            )
        return token

    def remove_user(self, name: str) -> None:
        """Revoke a user's token, or raise `ConfigError`. The user's labels keep the name."""
        with self._database.open_transaction() as connection:
            stored_name = self._find_stored_name(_normalize_name(name))
            if stored_name is None:
                raise ConfigError(
                    f"no user is named {name!r}", "`fedmask client users DIR` lists the names"
                )
            connection.execute("DELETE FROM users WHERE name = ?", [stored_name])

    def find_user(self, token: str) -> User | None:
        """Return the holder of `token`, if there is one."""
        with self._database.open_snapshot() as connection:
            row = connection.execute(
                "SELECT name, role FROM users WHERE token_digest = ?", [_compute_digest(token)]
            ).fetchone()
        return User(row["name"], Role(row["role"])) if row else None

    def list_users(self) -> list[StoredUser]:
        """Return all users, sorted by name."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute(
                "SELECT name, role, created_time FROM users ORDER BY name COLLATE NOCASE"
            ).fetchall()
        return [StoredUser(name, Role(role), created_time) for name, role, created_time in rows]

    def _find_stored_name(self, name: str) -> str | None:
        stored_names = (user.name for user in self.list_users())
        return next((each for each in stored_names if each.casefold() == name.casefold()), None)


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def _compute_digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
