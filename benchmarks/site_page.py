"""The site dashboard's response times, with 100,000 crops and a month of four cameras' counts.

python -m benchmarks.site_page OUT
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import typer

from benchmarks.dashboard_client import DashboardClient
from fedmask.data.sample import read_portrait
from fedmask.vision.crops import STORED_CROP_SIZE
from fedmask.vision.images import resize_image
from fedmask.vision.labels import Label
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.review import ReviewLabel
from fedmask_client.storage.tracks import TrackResult
from tests.helpers.deployment import run_service, set_state_home

_CROPS_PER_TRACK = 3
_CAMERA_COUNT = 4
_MINUTES_PER_MONTH = 43_200
_LABEL_FREQUENCIES = [0.15, 0.8, 0.05]
_LABELED_TRACK_STRIDE = 3
_REQUEST_COUNT = 20
_PATHS = (
    "/",
    "/api/status",
    "/api/review",
    "/metrics",
    "/counts.csv",
    "/api/report?minutes=1440",
    "/api/report?minutes=43200",
)


def populate_site(site: SiteDirectory, stored_track_count: int) -> None:
    """Count one track for each camera and minute of the last month.

    The latest `stored_track_count` tracks have crops, and a third of those have labels.
    """
    rng = np.random.default_rng(0)
    now = time.time()
    crop = resize_image(read_portrait(), (STORED_CROP_SIZE, STORED_CROP_SIZE))

    def generate_tracks(camera_index: int) -> Iterator[TrackResult]:
        for minutes_ago in range(_MINUTES_PER_MONTH):
            has_crops = minutes_ago * _CAMERA_COUNT + camera_index < stored_track_count
            timestamp = now - 60 * minutes_ago
            yield TrackResult(
                start_time=timestamp,
                end_time=timestamp,
                label=Label(int(rng.choice(len(Label), p=_LABEL_FREQUENCIES))),
                probabilities=rng.dirichlet([1, 1, 1]),
                crops=[crop] * _CROPS_PER_TRACK if has_crops else [],
            )

    store = site.open_crop_store()
    for camera_index in range(_CAMERA_COUNT):
        store.add_tracks(f"camera-{camera_index + 1}", generate_tracks(camera_index))
    labeled_track_ids = range(1, stored_track_count, _LABELED_TRACK_STRIDE)
    site.review.set_labels(dict.fromkeys(labeled_track_ids, ReviewLabel.MASK))


def measure_response_time(title: str, send_request: Callable[[], httpx.Response]) -> None:
    """Repeat a request, and print the median and maximum time of the response that it returns."""
    times_ms = [1000 * send_request().elapsed.total_seconds() for _ in range(_REQUEST_COUNT)]
    print(f"{title:<40} median {statistics.median(times_ms):4.0f} ms, max {max(times_ms):4.0f}")


def main(output_directory: Path, crops: int = 100_000) -> None:
    """Fill a new site with generated tracks, run it, and time each of its dashboard's routes."""
    set_state_home(output_directory)
    overrides = ["keep.megabytes=1e5", "tune_after=null"]
    site = SiteDirectory.create(output_directory / "site", overrides=overrides)
    populate_site(site, math.ceil(crops / _CROPS_PER_TRACK))
    initial_selection = site.live_model.get_main_selection()
    with run_service(site), DashboardClient(site) as dashboard:
        # The site is idle once it has selected its live model.
        while site.live_model.get_main_selection() == initial_selection:
            time.sleep(1)
        for path in _PATHS:
            measure_response_time(path, partial(dashboard.get, path))
        measure_response_time(
            "accepting a grid", lambda: dashboard.post_labels(dashboard.get_predicted_labels())
        )


if __name__ == "__main__":
    typer.run(main)
