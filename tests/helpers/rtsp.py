"""Real RTSP cameras on loopback: mediamtx, and threads that publish clips to it."""

import base64
import hashlib
import json
import socket
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import count, repeat
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.stream import Stream

from fedmask.common.arrays import ImageArray
from fedmask.data.sample import read_portrait
from fedmask.data.synthetic_masks import draw_mask
from fedmask.inference.detector import MaskDetector
from fedmask.vision.images import resize_image
from fedmask.vision.labels import Label
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.tls import Certificate

PASSWORD = "p@ss#/%"  # It has no colon, which mediamtx accepts from no client.
FPS = 25

_TIME_BASE = Fraction(1, FPS)
_KEYFRAME_INTERVAL = 2 * FPS
_PORTRAIT_WH = (256, 300)
_BACKGROUND_GRAY = 150
_EMPTY_SECONDS = 3
_DISABLED_LISTENERS = ("api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt")


class EncodedFrame(NamedTuple):
    """One H.264 packet."""

    data: bytes
    is_keyframe: bool


class Clip(NamedTuple):
    """An H.264 video at `FPS` frames per second."""

    size_wh: tuple[int, int]
    packets: list[EncodedFrame]


def encode_clip(frames: Iterable[ImageArray]) -> Clip:
    """Encode BGR frames as a camera does: a keyframe every two seconds, and no B-frames."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.options = {"preset": "superfast", "tune": "zerolatency", "g": str(_KEYFRAME_INTERVAL)}
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = _TIME_BASE
    packets = []
    for index, bgr in enumerate(frames):
        if index == 0:
            encoder.height, encoder.width = bgr.shape[:2]
        frame = av.VideoFrame.from_ndarray(bgr, "bgr24")
        frame.pts = index
        for packet in encoder.encode(frame):
            packets.append(EncodedFrame(bytes(packet), packet.is_keyframe))
    return Clip((encoder.width, encoder.height), packets)


def generate_walking_frames(
    labels: Sequence[Label], size_wh: tuple[int, int] = (640, 360), seconds: float = 2
) -> Iterator[ImageArray]:
    """Yield `seconds` of faces that move from top to bottom, then three seconds without faces.

    There is one column, with one face, for each of `labels`.
    """
    width, height = size_wh
    column_width = width // len(labels)
    side = min(column_width, height // 2)
    portraits = _draw_portraits(labels, side)
    background = np.full((height, width, 3), _BACKGROUND_GRAY, np.uint8)
    for top in np.linspace(0, height - side, round(seconds * FPS)).astype(int):
        frame = background.copy()
        for column, portrait in enumerate(portraits):
            left = column * column_width
            frame[top : top + side, left : left + side] = portrait
        yield frame
    yield from repeat(background, _EMPTY_SECONDS * FPS)


def _draw_portraits(labels: Sequence[Label], side: int) -> list[ImageArray]:
    rng = np.random.default_rng(0)
    portrait = resize_image(read_portrait(), _PORTRAIT_WH)
    faces = MaskDetector(side=320, threads=1).locate(portrait)
    return [
        resize_image(
            draw_mask(portrait, faces.xyxy[0], faces.landmarks[0], label, rng), (side, side)
        )
        for label in labels
    ]


class RtspServer:
    """A mediamtx process on a free port. Publishing is open, and reading needs `PASSWORD`.

    With a `certificate`, it also serves rtsps on `tls_port`.
    """

    def __init__(self, directory: Path, certificate: Certificate | None = None) -> None:
        self.port = find_free_port()
        self.tls_port = find_free_port()
        self._config_path = directory / "mediamtx.yml"
        digest = base64.b64encode(hashlib.sha256(PASSWORD.encode()).digest()).decode()
        config = {
            "logLevel": "error",
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            **dict.fromkeys(_DISABLED_LISTENERS, False),
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": "admin", "pass": f"sha256:{digest}", "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
        }
        if certificate:
            config |= {
                "rtspEncryption": "optional",
                "rtspsAddress": f"127.0.0.1:{self.tls_port}",
                "rtspServerCert": str(certificate.path),
                "rtspServerKey": str(certificate.key_path),
            }
        self._config_path.write_text(json.dumps(config))

    def get_url(self, stream_name: str, password: str = PASSWORD) -> str:
        """Return the URL that reads a stream, with `password` unescaped."""
        return f"rtsp://admin:{password}@127.0.0.1:{self.port}/{stream_name}"

    def start(self) -> None:
        """Start mediamtx, and wait until it accepts connections."""
        self.process = subprocess.Popen(["mediamtx", self._config_path])
        while self.process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        raise RuntimeError(f"mediamtx exited with status {self.process.returncode}")

    def stop(self) -> None:
        """Kill mediamtx. `start` restarts it on the same port."""
        self.process.kill()
        self.process.wait()


class Publisher:
    """Streams a clip in a loop, in real time, and reconnects after a restart of the server.

    Attributes:
        clip: Assign another clip to change the content or resolution within the stream.
        is_stalled: While it is true, the connection stays open and no frame is sent.
        send_times: The `time.monotonic` at which each frame of the clip was last sent, by index.
    """

    def __init__(self, server: RtspServer, stream_name: str, clip: Clip) -> None:
        self.clip = clip
        self.is_stalled = False
        self.send_times: dict[int, float] = {}
        self._is_stopped = False
        self._url = f"rtsp://127.0.0.1:{server.port}/{stream_name}"

    def run(self) -> None:
        """Publish until `stop` is called."""
        while not self._is_stopped:
            with suppress(av.FFmpegError):
                self._publish_until_disconnected()
            time.sleep(0.1)

    def stop(self) -> None:
        """Make `run` close the stream and return."""
        self._is_stopped = True

    def _publish_until_disconnected(self) -> None:
        options = {"rtsp_transport": "tcp", "timeout": "3000000"}
        with av.open(self._url, "w", format="rtsp", options=options) as output:
            clip = self.clip
            stream = output.add_stream("libx264", FPS)
            stream.codec_context.width, stream.codec_context.height = clip.size_wh
            frame_index = 0
            start_time = time.monotonic()
            for pts in count():
                time.sleep(max(start_time + pts / FPS - time.monotonic(), 0))
                if self._is_stopped:
                    return
                if clip is not self.clip:
                    clip = self.clip
                    frame_index = 0
                if not self.is_stalled:
                    packet = _create_packet(clip.packets[frame_index], stream, pts)
                    self.send_times[frame_index] = time.monotonic()
                    output.mux(packet)
                frame_index = (frame_index + 1) % len(clip.packets)


def _create_packet(frame: EncodedFrame, stream: Stream, pts: int) -> "av.Packet[Stream]":
    packet = av.Packet(frame.data)
    packet.stream = stream
    packet.time_base = _TIME_BASE
    packet.pts = pts
    packet.dts = pts
    packet.is_keyframe = frame.is_keyframe
    return packet


@contextmanager
def run_rtsp_server(
    directory: Path, certificate: Certificate | None = None
) -> Iterator[RtspServer]:
    """Run mediamtx for the duration of the block, with its configuration in `directory`."""
    server = RtspServer(directory, certificate)
    server.start()
    try:
        yield server
    finally:
        server.stop()


@contextmanager
def publish_clip(server: RtspServer, stream_name: str, clip: Clip) -> Iterator[Publisher]:
    """Publish `clip` from a thread. The block starts once the stream can be read."""
    publisher = Publisher(server, stream_name, clip)
    thread = threading.Thread(target=publisher.run, daemon=True)
    thread.start()
    try:
        while not publisher.send_times and thread.is_alive():
            time.sleep(0.02)
        time.sleep(0.1)
        yield publisher
    finally:
        publisher.stop()
        thread.join(5)
