"""Noticing damage in a recording. FFmpeg skips much of it without returning an error."""

import math

import av
from av.container import InputContainer

from fedmask.vision.video_sources import VideoError, has_unreliable_clock

_MAX_LISTED_POSITIONS = 5
_MIN_POSITION_DISTANCE_SECONDS = 1
# These formats state their duration, and have at most `_MAX_HEADER_BYTES` between two packets.
_CONTIGUOUS_FORMATS = {"matroska,webm", "flv"}
_MAX_HEADER_BYTES = 256
_MAX_GAP_FRAMES = 1.5
# A parser delays packets, so the gap may come this many packets after the sign of damage.
_SUSPECT_PACKET_COUNT = 3
_END_TOLERANCE_SECONDS = 0.5
_UNKNOWN_AVI_LENGTH = 2**30  # FFmpeg writes this frame count to a pipe.


class DamageMonitor:
    """Collects the positions at which `stream` is damaged.

    A gap between timestamps may be a variable frame rate, and a broken sequence of bytes may be
    the joint of two files. Together, they mean that frames are lost.

    Attributes:
        position: The seconds that have been played; None at first. The caller updates it.
        has_skipped_packets: The caller sets it when it seeks.
    """

    def __init__(
        self, container: InputContainer, stream: av.VideoStream, frame_interval: float
    ) -> None:
        self.position: float | None = None
        self.has_skipped_packets = False
        self._container = container
        self._stream = stream
        self._frame_interval = frame_interval
        self._is_contiguous = container.format.name in _CONTIGUOUS_FORMATS
        self._damage_positions: list[float] = []
        self._packet_count = 0
        self._indexed_packet_count = len(stream.index_entries)
        self._block_offset: int | None = None
        self._block_size = 0
        self._last_suspect_index = -math.inf
        self._previous_decode_time: float | None = None
        self._end_time = -math.inf
        self._video_end_time = -math.inf

    def record_damage(self) -> None:
        """Record damage at `position`."""
        if self.position is None and has_unreliable_clock(self._container):
            return  # A stream that was cut between key frames starts with undecodable packets.
        position = self.position or 0
        previous = self._damage_positions[-1] if self._damage_positions else -math.inf
        if position - previous >= _MIN_POSITION_DISTANCE_SECONDS:
            self._damage_positions.append(position)

    def inspect_packet(self, packet: "av.Packet[av.stream.Stream]", *, follows_error: bool) -> None:
        """Check a packet of any stream, in the container's order.

        A read error counts only if a packet follows it: trailing bytes lose no frame.
        """
        if follows_error:
            self.record_damage()
        if packet.is_corrupt or self._follows_unread_bytes(packet):
            self._last_suspect_index = self._packet_count
        ticks = packet.dts if packet.pts is None else packet.pts
        end_time = -math.inf
        if ticks is not None and packet.time_base:
            end_time = (ticks + (packet.duration or 0)) * float(packet.time_base)
        self._end_time = max(self._end_time, end_time)
        if packet.stream_index != self._stream.index:
            return
        self._packet_count += 1
        self._video_end_time = max(self._video_end_time, end_time)
        if packet.dts is not None:
            self._inspect_decode_time(packet.dts * float(packet.time_base))

    def raise_if_damaged(self, display_name: str, frame_count: int) -> None:
        """After the last of `frame_count` frames, raise a `VideoError` if any were lost."""
        causes = []
        if positions := self._damage_positions:
            listed = ", ".join(f"{seconds:.1f} s" for seconds in positions[:_MAX_LISTED_POSITIONS])
            unlisted_count = len(positions) - _MAX_LISTED_POSITIONS
            suffix = f" and {unlisted_count} later positions" if unlisted_count > 0 else ""
            causes.append(f"skipped damaged data near {listed}{suffix}")
        if not frame_count or self._lacks_packets():
            causes.append(f"truncated or incomplete, with {frame_count} readable frames")
        if causes:
            raise VideoError(f"{display_name}: {'; '.join(causes)}", "copy it again")

    def _follows_unread_bytes(self, packet: "av.Packet[av.stream.Stream]") -> bool:
        if not self._is_contiguous:
            return False
        unread_bytes = 0
        # The packets of a laced Matroska block all have the block's position.
        if packet.pos is not None and packet.pos != self._block_offset:
            if self._block_offset is not None:
                unread_bytes = packet.pos - self._block_offset - self._block_size
            self._block_offset = packet.pos
            self._block_size = 0
        self._block_size += packet.size + sum(data.data_size for data in packet.iter_sidedata())
        return unread_bytes > _MAX_HEADER_BYTES

    def _inspect_decode_time(self, decode_time: float) -> None:
        previous = self._previous_decode_time
        self._previous_decode_time = decode_time
        is_suspect = self._packet_count - self._last_suspect_index <= _SUSPECT_PACKET_COUNT
        if previous is None or not is_suspect:
            return
        if decode_time - previous > _MAX_GAP_FRAMES * self._frame_interval:
            self.record_damage()

    def _lacks_packets(self) -> bool:
        """Compare what was read with the length in the header, in the formats that have one."""
        stream = self._stream
        format_name = self._container.format.name
        if "mp4" in format_name:
            return not self.has_skipped_packets and self._packet_count < self._count_mp4_packets()
        tolerance = max(_END_TOLERANCE_SECONDS, 2 * self._frame_interval)
        if format_name == "avi":
            if self._packet_count < self._indexed_packet_count:
                return True
            declared_seconds = stream.frames % _UNKNOWN_AVI_LENGTH * float(stream.time_base)
            return self._video_end_time < declared_seconds - tolerance
        has_header_duration = self._container.duration_estimation_method == "stream"
        if self._is_contiguous and has_header_duration:
            return self._end_time < (self._container.duration or 0) / av.time_base - tolerance
        return False

    def _count_mp4_packets(self) -> int:
        stream = self._stream
        if not (stream.duration and stream.time_base and stream.average_rate):
            return stream.frames
        # An edit list, as in a trimmed phone clip, excludes some of the stored frames.
        return min(stream.frames, int(stream.duration * stream.time_base * stream.average_rate))
