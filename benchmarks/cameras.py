"""Four 720p RTSP cameras: frame rate and latency, also during training, and recovery from faults.

python -m benchmarks.cameras VIDEO OUT
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
import typer

from benchmarks.camera_testbed import (
    CameraFault,
    CameraTestbed,
    encode_indexed_clip,
    open_camera_testbed,
)
from benchmarks.datasets import create_issue_logger, read_images
from fedmask.data.sample import write_sample
from fedmask.federation.messages import EncryptedShares
from fedmask_client.models.ingestion import add_data
from fedmask_client.status import get_site_status
from fedmask_client.storage.directory import SiteDirectory
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.deployment import create_deployment, is_waiting_for_server, run_service

_CAMERA_COUNT = 4
_SITE_COUNT = 3
_FRAME_SIZES_WH = ((1280, 720), (960, 540))
_EXTRA_IMAGE_COUNT = 320  # These make the camera site's training long enough to measure.
_WARM_UP_SECONDS = 10
_SAMPLE_INTERVAL_SECONDS = 0.15


def measure_cameras(
    title: str, testbed: CameraTestbed, should_continue: Callable[[], bool]
) -> None:
    """Sample the cameras' frame rates and frame ages while `should_continue`, and print both."""
    start_time = time.monotonic()
    frame_ages = []
    frame_rates = []
    for camera in cycle(testbed.publishers):
        time.sleep(_SAMPLE_INTERVAL_SECONDS)
        if not should_continue():
            break
        frame_ages.append(testbed.measure_frame_age(camera))
        frame_rates.append([status.fps for status in get_site_status(testbed.site).cameras])
    print(
        f"{title}, {time.monotonic() - start_time:.0f} s: "
        f"{np.mean(frame_rates, axis=0).round(1)} frames/s, minimum {np.min(frame_rates)}; "
        f"median age {np.median(frame_ages):.2f} s, "
        f"95% under {np.quantile(frame_ages, 0.95, method='higher'):.2f} s",
        flush=True,
    )


def is_training(site: SiteDirectory) -> bool:
    """Return whether `site` has sent its encrypted shares, and not yet its masked update."""
    return [entry["kind"] for entry in site.sent_log.list_entries(1)] == [EncryptedShares.kind]


def find_training_process(site_process: psutil.Process) -> psutil.Process:
    """Return the only child of `client run` that has a lower priority."""
    (worker,) = (child for child in site_process.children() if child.nice() > site_process.nice())
    return worker


def main(video: Path, output_directory: Path, seconds: int = 60, outage: float = 12) -> None:
    """Stream VIDEO to one of three sites. Measure for --seconds; each fault lasts --outage."""
    server, sites = create_deployment(output_directory, find_free_port(), _SITE_COUNT, ["rounds=1"])
    camera_site = sites[0]
    extra_data = output_directory / "extra-sample"
    write_sample(extra_data, _EXTRA_IMAGE_COUNT, seed=1)
    add_data(camera_site.open_crop_store(), read_images(extra_data), create_issue_logger())
    clips = [encode_indexed_clip(video, size_wh) for size_wh in _FRAME_SIZES_WH]

    with open_camera_testbed(camera_site, clips, _CAMERA_COUNT) as testbed, ExitStack() as stack:
        processes = [stack.enter_context(run_service(site, "tune_after=null")) for site in sites]
        while not all(is_waiting_for_server(site) for site in sites):
            time.sleep(1)
        time.sleep(_WARM_UP_SECONDS)
        end_time = time.monotonic() + seconds
        measure_cameras("Without training", testbed, lambda: time.monotonic() < end_time)

        worker = find_training_process(psutil.Process(processes[0].pid))
        worker.cpu_percent()
        stack.enter_context(run_service(server))
        while not is_training(camera_site):
            time.sleep(0.05)
        # The worker then sleeps until its reply is due, which is not part of the measurement.
        measure_cameras(
            "During training",
            testbed,
            lambda: is_training(camera_site) and worker.cpu_percent() > 0,
        )
        input_sides = [status.input_side for status in get_site_status(camera_site).cameras]
        print(f"Analyzed at {input_sides} px")

        for fault in CameraFault:
            recovery_seconds = testbed.inject_fault(fault, "camera-1", outage)
            print(f"A camera {fault}: recovered after {recovery_seconds:.1f} s", flush=True)


if __name__ == "__main__":
    typer.run(main)
