"""Timing a live MJPEG stream by its frames' arrival. It has no clock, and FFmpeg assumes 25 fps."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from fractions import Fraction

import av
from av.container import InputContainer

ARRIVAL_TIME_BASE = Fraction(1, 1_000_000)

_UNTIMED_FORMATS = {"mpjpeg", "mjpeg", "jpeg_pipe"}
_MIN_INTERVAL_SECONDS = 1 / 120  # Frames arrive in a burst after a network stall.
_MAX_BUFFER_BYTES = 64 * 2**20

type VideoPacket = av.Packet[av.VideoStream]


def is_live_mjpeg(container: InputContainer) -> bool:
    """Return whether `container` is a sequence of JPEG images that has no known end."""
    return container.format.name in _UNTIMED_FORMATS and (container.size or 0) <= 0


def stamp_arrival_times(packets: Iterable[VideoPacket]) -> Iterator[VideoPacket]:
    """Set each packet's timestamps to the time since the first, in `ARRIVAL_TIME_BASE`."""
    start_time = time.monotonic()
    seconds = -_MIN_INTERVAL_SECONDS
    for packet in packets:
        seconds = max(time.monotonic() - start_time, seconds + _MIN_INTERVAL_SECONDS)
        packet.pts = packet.dts = round(seconds / ARRIVAL_TIME_BASE)
        yield packet


class PacketBuffer:
    """Reads `packets` on a thread, so that a slow consumer does not delay their arrival times.

    When the buffer is full, the oldest packet is dropped; no JPEG image depends on another.
    """

    def __init__(self, packets: Iterable[VideoPacket]) -> None:
        self._packets: deque[VideoPacket] = deque()
        self._byte_count = 0
        self._is_finished = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._fill, args=[packets], daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Wait for the read in progress. The container must stay open until then."""
        self._is_finished = True
        self._thread.join()

    def __iter__(self) -> Generator[VideoPacket]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._packets or self._is_finished)
                if not self._packets:
                    return
                packet = self._pop_packet()
            yield packet

    def _fill(self, packets: Iterable[VideoPacket]) -> None:
        try:
            for packet in packets:
                with self._changed:
                    if self._is_finished:
                        return
                    while self._byte_count > _MAX_BUFFER_BYTES:
                        self._pop_packet()
                    self._packets.append(packet)
                    self._byte_count += packet.size
                    self._changed.notify()
        finally:
            with self._changed:
                self._is_finished = True
                self._changed.notify()

    def _pop_packet(self) -> VideoPacket:
        packet = self._packets.popleft()
        self._byte_count -= packet.size
        return packet
