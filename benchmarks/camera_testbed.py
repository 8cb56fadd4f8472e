"""RTSP cameras for a site, with fault injection and end-to-end latency measurement.

Each frame shows its index as a binary code, which is read back from the dashboard's preview.
"""

import math
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from pathlib import Path

import cv2
import httpx
import numpy as np

from benchmarks.dashboard_client import DashboardClient
from fedmask.common.arrays import ImageArray
from fedmask.config.loader import load_config
from fedmask.vision.images import resize_image
from fedmask.vision.video import VideoReader
from fedmask_client.camera_config import CameraConfig
from fedmask_client.cameras.addresses import parse_camera_address
from fedmask_client.storage.directory import SiteDirectory
from tests.helpers.rtsp import (
    Clip,
    Publisher,
    RtspServer,
    encode_clip,
    publish_clip,
    run_rtsp_server,
)

_MAX_CLIP_FRAMES = 500
_CODE_BITS = 9
_CODE_HEIGHT_DIVISOR = 20  # The code covers the top 1/20 of a frame.
_CODE_THRESHOLD = 128
_MAX_RECOVERED_AGE_SECONDS = 1
_RECOVERY_TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.1


class CameraFault(StrEnum):
    """A fault that `CameraTestbed` can inject.

    Attributes:
        STALL: One camera sends no frames, and its connection stays open.
        HANG: The RTSP server is suspended, and all connections stay open.
        DISCONNECT: The RTSP server is killed, and later restarted.
        RESOLUTION_CHANGE: One camera's frame size changes within its stream.
    """

    STALL = "stalls"
    HANG = "hangs"
    DISCONNECT = "vanishes"
    RESOLUTION_CHANGE = "changes resolution"


def encode_indexed_clip(video: Path, size_wh: tuple[int, int]) -> Clip:
    """Resize and encode the start of `video`, with each frame's index drawn onto it."""
    with VideoReader(video, str(video)) as reader:
        return encode_clip(
            _draw_frame_index(resize_image(frame.bgr, size_wh), index)
            for index, frame in enumerate(islice(reader, _MAX_CLIP_FRAMES))
        )


def _draw_frame_index(bgr: ImageArray, index: int) -> ImageArray:
    """Draw `index` in place, as black and white cells, with the least significant bit leftmost."""
    height, width = bgr.shape[:2]
    bit_positions = np.arange(width) * _CODE_BITS // width
    bits = (index >> bit_positions) & 1
    bgr[: height // _CODE_HEIGHT_DIVISOR] = 255 * bits[:, None]
    return bgr


def _read_frame_index(jpeg: bytes) -> int:
    gray = np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE))
    upper_half_of_code = gray[: len(gray) // _CODE_HEIGHT_DIVISOR // 2]
    cells = np.array_split(upper_half_of_code, _CODE_BITS, axis=1)
    return sum(1 << bit for bit, cell in enumerate(cells) if np.median(cell) > _CODE_THRESHOLD)


@dataclass(frozen=True)
class CameraTestbed:
    """A site's cameras, by name in `publishers`. The caller runs the site."""

    site: SiteDirectory
    rtsp_server: RtspServer
    publishers: dict[str, Publisher]
    clips: Sequence[Clip]
    dashboard: DashboardClient

    def measure_frame_age(self, camera: str) -> float:
        """Return the seconds since the last analyzed frame was sent, or infinity without one."""
        try:
            response = self.dashboard.get("/api/view", {"camera": camera, "blurred": "false"})
        except httpx.HTTPError:
            return math.inf
        if response.status_code != httpx.codes.OK:
            return math.inf
        frame_index = _read_frame_index(response.content)
        return time.monotonic() - self.publishers[camera].send_times.get(frame_index, -math.inf)

    def wait_for_new_frame(self, camera: str) -> float:
        """Wait until a frame that is sent after this call is analyzed, and return the seconds."""
        start_time = time.monotonic()
        while True:
            frame_age = self.measure_frame_age(camera)
            elapsed = time.monotonic() - start_time
            if frame_age <= min(elapsed, _MAX_RECOVERED_AGE_SECONDS):
                return elapsed
            assert elapsed < _RECOVERY_TIMEOUT_SECONDS, f"{camera} did not recover"
            time.sleep(_POLL_INTERVAL_SECONDS)

    def inject_fault(self, fault: CameraFault, camera: str, seconds: float) -> float:
        """Apply `fault` for `seconds`, and return the seconds from its end to `camera`'s recovery.

        A resolution change is instant, and permanent.
        """
        publisher = self.publishers[camera]
        match fault:
            case CameraFault.STALL:
                publisher.is_stalled = True
                time.sleep(seconds)
                publisher.is_stalled = False
            case CameraFault.HANG:
                self.rtsp_server.process.send_signal(signal.SIGSTOP)
                time.sleep(seconds)
                self.rtsp_server.process.send_signal(signal.SIGCONT)
            case CameraFault.DISCONNECT:
                self.rtsp_server.stop()
                time.sleep(seconds)
                self.rtsp_server.start()
            case CameraFault.RESOLUTION_CHANGE:
                publisher.clip = next(clip for clip in self.clips if clip is not publisher.clip)
                publisher.send_times.clear()
        return self.wait_for_new_frame(camera)


@contextmanager
def open_camera_testbed(
    site: SiteDirectory, clips: Sequence[Clip], camera_count: int, *, cycle_clips: bool = False
) -> Iterator[CameraTestbed]:
    """Add `camera-1` and so on to `site`, with default settings.

    All start with `clips[0]`, or with successive clips if `cycle_clips` is true.
    """
    camera_store = site.open_camera_store()
    config = load_config(CameraConfig, "camera")
    with ExitStack() as stack:
        server = stack.enter_context(run_rtsp_server(site.path.parent))
        publishers = {}
        for number in range(1, camera_count + 1):
            name = f"camera-{number}"
            clip = clips[(number - 1) % len(clips) if cycle_clips else 0]
            publishers[name] = stack.enter_context(publish_clip(server, name, clip))
            address = parse_camera_address(server.get_url(name))
            camera_store.add_camera(address.location, address.display_address, name, config)
        dashboard = stack.enter_context(DashboardClient(site))
        yield CameraTestbed(site, server, publishers, clips, dashboard)
