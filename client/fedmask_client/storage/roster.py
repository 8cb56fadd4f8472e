"""The `rosters` table: the sites with which a `full_model` site may share a sum."""

import json
from dataclasses import dataclass

from fedmask.storage.database import Repository


@dataclass(frozen=True)
class Roster:
    """A cohort's fingerprints by site name, including this site's, and their approval code."""

    code: str
    members: dict[str, str]


class RosterRepository(Repository):
    """The approved roster, and the latest other one that the server has proposed."""

    def get_approved(self) -> Roster | None:
        """Return the roster that the administrator approved last."""
        return self._get_roster("approved")

    def get_proposed(self) -> Roster | None:
        """Return the roster that awaits approval."""
        return self._get_roster("proposed")

    def replace_approved(self, previous_code: str, roster: Roster) -> None:
        """Replace the approved roster by `roster`, if it still has `previous_code`."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "UPDATE rosters SET code = ?, members = ? WHERE status = 'approved' AND code = ?",
                [roster.code, json.dumps(roster.members, sort_keys=True), previous_code],
            )

    def save_proposed(self, roster: Roster) -> None:
        """Replace the roster that awaits approval."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "INSERT OR REPLACE INTO rosters VALUES ('proposed', ?, ?)",
                [roster.code, json.dumps(roster.members, sort_keys=True)],
            )

    def delete_rosters(self) -> None:
        """Delete the approved and the proposed roster."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM rosters")

    def delete_proposed(self) -> None:
        """Delete the roster that awaits approval, if there is one."""
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM rosters WHERE status = 'proposed'")

    def approve_proposed(self, code: str) -> None:
        """Replace the approved roster by the proposed one, if that has `code`."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "UPDATE OR REPLACE rosters SET status = 'approved' WHERE code = ?", [code]
            )

    def _get_roster(self, status: str) -> Roster | None:
        with self._database.open_snapshot() as connection:
            query = "SELECT code, members FROM rosters WHERE status = ?"
            row = connection.execute(query, [status]).fetchone()
        return Roster(row["code"], json.loads(row["members"])) if row else None
