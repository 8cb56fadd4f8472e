"""The `run_privacy` table, from which `status` learns the privacy settings that `run` applies."""

from typing import NamedTuple

from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.storage.database import Repository


class PrivacySettings(NamedTuple):
    """The privacy mode, and the epsilon that `dp_adapter` enforces."""

    mode: PrivacyMode
    budget: float


class RunPrivacyRepository(Repository):
    """The settings of the latest `run`, whose arguments may override the settings file."""

    def get_settings(self) -> PrivacySettings | None:
        """Return the settings, or None before the first `run`."""
        with self._database.open_snapshot() as connection:
            row = connection.execute("SELECT mode, budget FROM run_privacy").fetchone()
        return PrivacySettings(PrivacyMode(row["mode"]), row["budget"]) if row else None

    def set_settings(self, mode: PrivacyMode, budget: float) -> None:
        """Record the settings of a `run` that is starting."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM run_privacy")
            connection.execute("INSERT INTO run_privacy VALUES (?, ?)", [mode, budget])
