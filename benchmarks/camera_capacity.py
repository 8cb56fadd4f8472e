"""How many 720p RTSP cameras one site sustains: 4 crowded ones, and 12 that are mostly empty.

python -m benchmarks.camera_capacity VIDEO OUT
"""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import psutil
import typer

from benchmarks.camera_testbed import open_camera_testbed
from benchmarks.reporting import get_rss_mib, print_row
from fedmask.common.arrays import ImageArray
from fedmask.vision.images import resize_image
from fedmask.vision.video import VideoReader
from fedmask_client.cameras.health import CameraState
from fedmask_client.status import get_site_status
from fedmask_client.storage.directory import SiteDirectory
from tests.helpers.deployment import run_service
from tests.helpers.rtsp import FPS, Clip, encode_clip

_SIZE_WH = (1280, 720)
_CLIP_FRAME_COUNT = 20 * FPS
_NOISE_STD = 2
_NOISE_FRAME_COUNT = 7
_STARTUP_TIMEOUT_SECONDS = 120
_WARM_UP_SECONDS = 8
_SAMPLE_INTERVAL_SECONDS = 1


def generate_frames(video: Path, busy_fraction: float) -> Iterator[ImageArray]:
    """Yield the start of `video` at `FPS`, then a noisy still of its floor, the lowest third."""
    busy_count = round(busy_fraction * _CLIP_FRAME_COUNT)
    with VideoReader(video, str(video)) as reader:
        step = max(round(reader.frame_rate / FPS), 1)
        for frame in islice(reader, 0, busy_count * step, step):
            yield resize_image(frame.bgr, _SIZE_WH)
    background = resize_image(frame.bgr[len(frame.bgr) * 2 // 3 :], _SIZE_WH)
    rng = np.random.default_rng(0)
    noise = rng.normal(0, _NOISE_STD, (_NOISE_FRAME_COUNT, *background.shape[:2], 1))
    stills = (background + noise).clip(0, 255).astype(np.uint8)
    for index in range(_CLIP_FRAME_COUNT - busy_count):
        yield stills[index % _NOISE_FRAME_COUNT]


def stagger_clip(clip: Clip, camera_count: int) -> list[Clip]:
    """Return one copy of `clip` for each camera, starting at evenly spread keyframes."""
    size_wh, frames = clip
    keyframes = [index for index, frame in enumerate(frames) if frame.is_keyframe]
    starts = [keyframes[index * len(keyframes) // camera_count] for index in range(camera_count)]
    return [Clip(size_wh, frames[start:] + frames[:start]) for start in starts]


def get_cpu_seconds(processes: list[psutil.Process]) -> float:
    """Return the total user and system time of `processes`."""
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure_site(title: str, site: SiteDirectory, clips: list[Clip], seconds: float) -> None:
    """Run `site` with one camera for each clip, and print a row."""
    with (
        open_camera_testbed(site, clips, len(clips), cycle_clips=True),
        run_service(site, "tune_after=null") as process,
    ):
        deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
        while {camera.state for camera in get_site_status(site).cameras} != {CameraState.WATCHING}:
            assert time.monotonic() < deadline, "the cameras did not start"
            time.sleep(_SAMPLE_INTERVAL_SECONDS)
        time.sleep(_WARM_UP_SECONDS)
        parent = psutil.Process(process.pid)
        processes = [parent, *parent.children(recursive=True)]
        start_cpu_seconds = get_cpu_seconds(processes)
        start_time = time.monotonic()
        samples = []
        while time.monotonic() - start_time < seconds:
            time.sleep(_SAMPLE_INTERVAL_SECONDS)
            samples.append(get_site_status(site).cameras)
        cores = (get_cpu_seconds(processes) - start_cpu_seconds) / (time.monotonic() - start_time)
        rss_mib = sum(map(get_rss_mib, processes))
    frame_rates = np.mean([[camera.fps for camera in sample] for sample in samples], axis=0)
    statuses = [camera for sample in samples for camera in sample]
    print_row(
        title,
        f"{frame_rates.mean():.1f}",
        f"{frame_rates.min():.1f}",
        min(status.input_side or 0 for status in statuses),
        f"{np.mean([status.scan_interval_factor or 1 for status in statuses]):.1f}",
        f"{np.median([status.max_latency or 0 for status in statuses]):.2f} s",
        f"{cores:.2f}",
        f"{rss_mib} MiB",
    )


def main(video: Path, output_directory: Path, seconds: float = 20) -> None:
    """Stream the crowd in VIDEO at 25 frames/s. Measure each configuration for --seconds."""
    cv2.setNumThreads(1)
    print_row("Cameras", "Frames/s", "Slowest", "Side", "Scan factor", "Latency", "Cores", "RSS")
    for title, camera_count, busy_fraction in [("4 crowded", 4, 1), ("12, 80% empty", 12, 0.2)]:
        clips = stagger_clip(encode_clip(generate_frames(video, busy_fraction)), camera_count)
        site = SiteDirectory.create(output_directory / f"{camera_count}-cameras" / "site")
        measure_site(title, site, clips, seconds)


if __name__ == "__main__":
    typer.run(main)
