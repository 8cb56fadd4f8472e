"""The time and the peak memory of `fedmask client forget --all`, by the number of tracks.

python -m benchmarks.erasure OUT
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import typer

from benchmarks.reporting import get_rss_mib
from fedmask_client.storage.directory import SiteDirectory
from tests.helpers.deployment import set_state_home
from tests.helpers.site_storage import insert_placeholder_tracks

_TRACK_COUNTS = (20_000, 200_000)
_POLL_INTERVAL_SECONDS = 0.05


def measure_erasure(site: SiteDirectory) -> dict[str, float]:
    """Run the command, and return its erased crops, its times and its highest sampled memory."""
    arguments = ["client", "forget", str(site.path), "--all", "--json"]
    command = [sys.executable, "-m", "fedmask", *arguments]
    start_time = time.monotonic()
    peak_mib = 0
    cpu_seconds = 0.0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:  # noqa: S603 - our own command
        process = psutil.Process(child.pid)
        while child.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak_mib = max(peak_mib, get_rss_mib(process))
                cpu_seconds = sum(process.cpu_times()[:2])
            time.sleep(_POLL_INTERVAL_SECONDS)
        report = json.loads(child.communicate()[0])
    return {
        "crops": report["erased"]["crops"],
        "seconds": round(time.monotonic() - start_time, 1),
        "cpu_seconds": round(cpu_seconds, 1),
        "peak_rss_mib": peak_mib,
    }


def main(output_directory: Path, crop_bytes: int = 2000) -> None:
    """Print one line for each size. Each track has one crop of `crop_bytes`, and one count."""
    set_state_home(output_directory)
    for track_count in _TRACK_COUNTS:
        site = SiteDirectory.create(output_directory / f"site-{track_count}")
        insert_placeholder_tracks(site, track_count, crop_bytes=crop_bytes)
        print(json.dumps(measure_erasure(site)), flush=True)


if __name__ == "__main__":
    typer.run(main)
