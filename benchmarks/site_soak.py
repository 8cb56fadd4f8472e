"""A site's memory use and label durability, under camera faults and SIGKILLs.

python -m benchmarks.site_soak VIDEO OUT
"""

import json
import random
import threading
import time
from collections import Counter, defaultdict, deque
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple, override

import httpx
import psutil
import typer

from benchmarks.camera_testbed import (
    CameraFault,
    CameraTestbed,
    encode_indexed_clip,
    open_camera_testbed,
)
from benchmarks.dashboard_client import DashboardClient
from benchmarks.reporting import get_rss_mib
from fedmask.vision.labels import Label
from fedmask_client.storage.directory import SiteDirectory
from tests.helpers.deployment import get_log_path, run_service, set_state_home


class ScheduledKill(NamedTuple):
    """A SIGKILL at the fraction `progress` of the run, for `run` itself or for its children."""

    progress: float
    targets_parent: bool


# The last two thirds of the run have no kills, so that a memory leak can accumulate.
_KILL_SCHEDULE = (
    ScheduledKill(0.05, targets_parent=True),
    ScheduledKill(0.1, targets_parent=False),
    ScheduledKill(0.15, targets_parent=True),
    ScheduledKill(0.2, targets_parent=False),
    ScheduledKill(0.3, targets_parent=True),
)
_FRAME_SIZES_WH = ((640, 360), (480, 270))
_FAULT_INTERVAL_RANGE_SECONDS = (10, 25)
_FAULT_DURATION_RANGE_SECONDS = (2, 25)
# Labeling pauses for the rest of each period, which is long enough to trigger fine-tuning.
_LABELING_PERIOD_SECONDS = 150
_LABELING_SECONDS = 30


class LabelingThread(threading.Thread):
    """Accepts one predicted label per second, and records those that the site acknowledges."""

    def __init__(self, dashboard: DashboardClient) -> None:
        super().__init__(daemon=True)
        self.acknowledged_labels: dict[int, Label] = {}
        self._dashboard = dashboard
        self._stop_requested = threading.Event()

    @override
    def run(self) -> None:
        start_time = time.monotonic()
        while not self._stop_requested.wait(1):
            if (time.monotonic() - start_time) % _LABELING_PERIOD_SECONDS <= _LABELING_SECONDS:
                with suppress(httpx.HTTPError):
                    self._label_first_track()

    def stop(self) -> None:
        """Stop labeling, and wait for the request in progress."""
        self._stop_requested.set()
        self.join()

    def _label_first_track(self) -> None:
        labels = dict(islice(self._dashboard.get_predicted_labels().items(), 1))
        self._dashboard.post_labels(labels)
        for track_id, label_name in labels.items():
            self.acknowledged_labels[track_id] = Label[label_name]


class SiteSoak:
    """Runs a site, injects faults and kills, and records recovery times and memory samples."""

    def __init__(self, testbed: CameraTestbed, stack: ExitStack, seed: int) -> None:
        self.recovery_seconds: dict[CameraFault, list[float]] = defaultdict(list)
        self.memory_samples: list[dict[str, float]] = []
        self.kill_count = 0
        self._testbed = testbed
        self._stack = stack
        self._rng = random.Random(seed)  # noqa: S311 - a reproducible fault schedule
        self._process = self._start_site()

    def run(self, minutes: float) -> None:
        """Alternate between normal operation and one fault or kill, for at least `minutes`."""
        start_time = time.monotonic()
        pending_kills = deque(_KILL_SCHEDULE)
        for fault in cycle(CameraFault):
            for camera in self._testbed.publishers:
                self._testbed.wait_for_new_frame(camera)
            time.sleep(self._rng.uniform(*_FAULT_INTERVAL_RANGE_SECONDS))
            elapsed_minutes = (time.monotonic() - start_time) / 60
            self.memory_samples.append({"minute": round(elapsed_minutes, 1), **self._get_memory()})
            progress = elapsed_minutes / minutes
            if progress >= 1:
                return
            if pending_kills and progress >= pending_kills[0].progress:
                self._kill_processes(pending_kills.popleft())
            else:
                self._inject_fault(fault)

    def _start_site(self) -> psutil.Process:
        return psutil.Process(self._stack.enter_context(run_service(self._testbed.site)).pid)

    def _get_memory(self) -> Counter[str]:
        """Return the resident MiB by role. Only the training process has a lower priority."""
        mib_by_role: Counter[str] = Counter()
        for process in [self._process, *self._process.children()]:
            role = "training" if process.nice() > self._process.nice() else "cameras and page"
            mib_by_role[role] += get_rss_mib(process)
        return mib_by_role

    def _kill_processes(self, kill: ScheduledKill) -> None:
        self.kill_count += 1
        if kill.targets_parent:
            self._process.kill()
            self._process = self._start_site()
        else:
            for child in self._process.children():
                child.kill()

    def _inject_fault(self, fault: CameraFault) -> None:
        camera = self._rng.choice(list(self._testbed.publishers))
        seconds = self._rng.uniform(*_FAULT_DURATION_RANGE_SECONDS)
        self.recovery_seconds[fault].append(self._testbed.inject_fault(fault, camera, seconds))


def read_stored_labels(site: SiteDirectory) -> dict[int, int | None]:
    """Check the database's integrity, and return each stored track's label by track ID.

    It queries the tables directly, so that the check does not depend on the code under test.
    """
    with site.database.open_snapshot() as connection:
        assert connection.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
        return dict(connection.execute("SELECT sighting, label FROM crops"))


def main(
    video: Path, output_directory: Path, minutes: float = 30, cameras: int = 2, seed: int = 0
) -> None:
    """Stream VIDEO to a site. Print a JSON report, and then one line per memory sample."""
    set_state_home(output_directory)
    site = SiteDirectory.create(output_directory / "site")
    clips = [encode_indexed_clip(video, size_wh) for size_wh in _FRAME_SIZES_WH]
    with open_camera_testbed(site, clips, cameras) as testbed, ExitStack() as stack:
        soak = SiteSoak(testbed, stack, seed)
        labeler = LabelingThread(testbed.dashboard)
        labeler.start()
        soak.run(minutes)
        labeler.stop()

    stored_labels = read_stored_labels(site)
    assert "Traceback" not in get_log_path(site).read_text()
    lost_track_ids = [
        track_id
        for track_id, label in labeler.acknowledged_labels.items()
        if stored_labels.get(track_id) != label
    ]
    recoveries = soak.recovery_seconds.items()
    report = {
        "kills": soak.kill_count,
        "faults": {fault: len(seconds) for fault, seconds in recoveries},
        "slowest_return": {fault: round(max(seconds), 1) for fault, seconds in recoveries},
        "labels_saved": len(labeler.acknowledged_labels),
        "labels_lost": len(lost_track_ids),
        "tracks": len(stored_labels),
    }
    print(json.dumps(report, indent=2))
    for sample in soak.memory_samples:
        print(json.dumps(sample))


if __name__ == "__main__":
    typer.run(main)
