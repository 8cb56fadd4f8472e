"""Which classifier the review queue is ranked for, and which tracks have an older prediction."""

import json
from collections.abc import Mapping

from fedmask.common.arrays import FloatArray
from fedmask.storage.database import Repository
from fedmask_client.storage.live_model import SITE_DEFAULT
from fedmask_client.storage.review import ReviewState
from fedmask_client.storage.review_queue import UNCERTAINTY
from fedmask_client.storage.tracks import compute_margin_uncertainty

_IDS_PER_COMMIT = 20_000  # Cameras wait for each commit.
_OUTDATED_TRACKS = (
    "FROM sightings INDEXED BY sightings_to_rerank "
    f"WHERE needs_reranking AND review = {ReviewState.PENDING}"
)

type ModelDigests = Mapping[str, str | None]
"""Each classifier's digest, or None for the shipped one, by camera name or `SITE_DEFAULT`."""


class QueueRankingRepository(Repository):
    """The `queue_models` table, and the reranking columns of `sightings`."""

    def set_models(self, models: ModelDigests) -> None:
        """Mark the tracks of each camera whose classifier differs from the recorded one."""
        with self._database.open_snapshot() as connection:
            rows = connection.execute("SELECT camera, model FROM queue_models")
            recorded = {row["camera"]: row["model"] for row in rows}
            first_id, last_id = connection.execute(
                "SELECT (SELECT min(id) FROM sightings), (SELECT max(id) FROM sightings)"
            ).fetchone()
        if recorded == models:
            return
        names = [*(recorded.keys() | models.keys())]
        changed_names = [
            name for name in names if _get_digest(recorded, name) != _get_digest(models, name)
        ]
        if changed_names and first_id is not None:
            for start_id in range(first_id, last_id + 1, _IDS_PER_COMMIT):
                self._mark_tracks(start_id, names, changed_names)
        # This is last, so that the next call repeats an interrupted one.
        with self._database.open_transaction() as connection:
            connection.execute("DELETE FROM queue_models")
            connection.executemany("INSERT INTO queue_models VALUES (?, ?)", models.items())

    def list_outdated_ids(self, max_count: int) -> list[int]:
        """Return marked pending tracks, in the order of the queue."""
        with self._database.open_snapshot() as connection:
            query = f"SELECT id {_OUTDATED_TRACKS} ORDER BY {UNCERTAINTY} DESC LIMIT ?"
            return [row["id"] for row in connection.execute(query, [max_count])]

    def count_outdated_tracks(self) -> int:
        """Return the number of marked pending tracks."""
        with self._database.open_snapshot() as connection:
            return int(connection.execute(f"SELECT count(*) {_OUTDATED_TRACKS}").fetchone()[0])

    def set_predictions(self, probabilities_by_id: Mapping[int, FloatArray | None]) -> None:
        """Store each track's (3,) probabilities, and unmark it. None keeps its prediction."""
        with self._database.open_transaction() as connection:
            for track_id, probabilities in probabilities_by_id.items():
                connection.execute(
                    "UPDATE sightings SET needs_reranking = NULL WHERE id = ?", [track_id]
                )
                if probabilities is None:
                    continue
                uncertainty = float(compute_margin_uncertainty(probabilities))
                connection.execute(
                    "UPDATE sightings SET reranked_guess = ?, reranked_usefulness = ? WHERE id = ?",
                    [int(probabilities.argmax()), uncertainty, track_id],
                )

    def _mark_tracks(self, start_id: int, names: list[str], changed_names: list[str]) -> None:
        """Mark one range of IDs. A camera that is not in `names` follows `SITE_DEFAULT`."""
        with self._database.open_transaction() as connection:
            connection.execute(
                """
                UPDATE sightings SET needs_reranking = 1
                WHERE id >= :start AND id < :stop AND camera IS NOT NULL AND needs_reranking IS NULL
                    AND iif(camera IN (SELECT value FROM json_each(:names)), camera, :default)
                        IN (SELECT value FROM json_each(:changed_names))
                """,
                {
                    "start": start_id,
                    "stop": start_id + _IDS_PER_COMMIT,
                    "default": SITE_DEFAULT,
                    "names": json.dumps(names),
                    "changed_names": json.dumps(changed_names),
                },
            )


def _get_digest(models: ModelDigests, camera: str) -> str | None:
    return models.get(camera, models.get(SITE_DEFAULT))
