"""The `enrolment` table: whether the server has accepted the site's invite."""

from fedmask.storage.database import Repository


class EnrollmentRepository(Repository):
    """The record of a completed enrollment."""

    def is_enrolled(self) -> bool:
        """Return whether the site has redeemed its invite."""
        with self._database.open_snapshot() as connection:
            return connection.execute("SELECT 1 FROM enrolment").fetchone() is not None

    def mark_enrolled(self) -> None:
        """Record that the server has accepted the invite."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "INSERT INTO enrolment SELECT strftime('%s') "
                "WHERE NOT EXISTS (SELECT 1 FROM enrolment)"
            )
