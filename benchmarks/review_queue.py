"""The CPU time of the Review and Labels tabs' requests, at a site with 200,000 tracks.

python -m benchmarks.review_queue OUT

Each track has three single-color crops, which keeps the database small.
"""

import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer

from fedmask.crypto.encryption import encrypt
from fedmask.vision.crops import STORED_CROP_SIZE, encode_crop
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.keys import KeyPurpose
from fedmask_client.storage.review import ReviewLabel, ReviewState
from tests.helpers.deployment import set_state_home
from tests.helpers.review import create_client, create_dashboard, select_new_model

_CROPS_PER_TRACK = 3
_LABELED_TRACK_STRIDE = 10
_REQUEST_COUNT = 5
_PATHS = (
    "/api/review",
    "/api/tracks?" + "&".join(f"id={track_id}" for track_id in range(1, 25)),
    "/api/labels",
    "/api/labels?camera=camera-1&label=incorrect",
    "/api/labels/filters",
    "/api/status",
)
_INSERT_TRACKS = """
    INSERT INTO sightings
        (digest, camera, began, ended, review, guess, usefulness,
        counted_class, counted_model, sample_key)
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count)
    SELECT randomblob(16), 'camera-' || (n % 4), :now - :count + n, :now - :count + n, :review, 1,
        abs(random() % 1000000) / 1e6, 'mask', '', random()
    FROM numbers
"""


def populate_site(site: SiteDirectory, track_count: int) -> None:
    """Insert tracks in bulk, and label every tenth one."""
    png = encode_crop(np.zeros((STORED_CROP_SIZE, STORED_CROP_SIZE, 3), np.uint8))
    encrypt_crop = partial(encrypt, site.keys.derive_key(KeyPurpose.CROPS), png)
    with site.database.open_transaction() as connection:
        parameters = {"count": track_count, "now": time.time(), "review": ReviewState.PENDING}
        connection.execute(_INSERT_TRACKS, parameters)
        for track_id, digest in connection.execute("SELECT id, digest FROM sightings").fetchall():
            connection.executemany(
                "INSERT INTO crops (sighting, sealed) VALUES (?, ?)",
                [(track_id, encrypt_crop(digest))] * _CROPS_PER_TRACK,
            )
    labeled_ids = range(1, track_count, _LABELED_TRACK_STRIDE)
    site.review.set_labels(dict.fromkeys(labeled_ids, ReviewLabel.MASK))


def measure_cpu_time(title: str, send_request: Callable[[], Any]) -> None:
    """Repeat a request, and print the median and the maximum of its CPU time."""
    times_ms = []
    for _ in range(_REQUEST_COUNT):
        start_time = time.process_time()
        send_request().raise_for_status()
        times_ms.append(1000 * (time.process_time() - start_time))
    print(f"{title:<45.45} median {statistics.median(times_ms):4.0f} ms, max {max(times_ms):4.0f}")


def main(output_directory: Path, tracks: int = 200_000) -> None:
    """Fill a new site, and measure each route in this process."""
    set_state_home(output_directory)
    site = SiteDirectory.create(output_directory / "site")
    populate_site(site, tracks)
    client = create_client(create_dashboard(site), site.dashboard_token)
    with site.hold_run_lock(), client:
        for path in _PATHS:
            measure_cpu_time(path, partial(client.get, path))
        track_ids = itertools.count(2, _LABELED_TRACK_STRIDE)
        measure_cpu_time(
            "one label", lambda: client.post("/api/labels", json={next(track_ids): "mask"})
        )
        select_new_model(site)
        measure_cpu_time("one reranking batch", partial(client.post, "/api/review/ranking"))


if __name__ == "__main__":
    typer.run(main)
