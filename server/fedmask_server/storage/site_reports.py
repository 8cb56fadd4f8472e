"""The `site_reports` table: each site's versions, and why it is late or absent."""

from collections.abc import Mapping

from fedmask.storage.database import Repository
from fedmask_server.federation.monitor import ClientReport


class SiteReportRepository(Repository):
    """Lets another process read what the round loop knows about each site."""

    def save_reports(self, reports: Mapping[str, ClientReport]) -> None:
        """Store `reports` by site name. A version of None keeps the stored version."""
        with self._database.open_transaction() as connection:
            connection.executemany(
                """
                INSERT INTO site_reports VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
                    software_version = coalesce(excluded.software_version, software_version),
                    model_version = coalesce(excluded.model_version, model_version),
                    late_reason = excluded.late_reason,
                    absence_reason = excluded.absence_reason
                """,
                [(name, *report) for name, report in reports.items()],
            )

    def get_reports(self) -> dict[str, ClientReport]:
        """Return the latest report of each site that has connected, by name."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute("SELECT * FROM site_reports").fetchall()
        return {name: ClientReport(*fields) for name, *fields in rows}
