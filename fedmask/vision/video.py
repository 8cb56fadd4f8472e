"""Reading files and cameras as a player shows them, and writing H.264 with the same timing."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self, cast

import av
import cv2
import numpy as np

from fedmask.common.arrays import ImageArray
from fedmask.vision.images import MAX_PIXELS, resize_image
from fedmask.vision.live_mjpeg import (
    ARRIVAL_TIME_BASE,
    PacketBuffer,
    VideoPacket,
    is_live_mjpeg,
    stamp_arrival_times,
)
from fedmask.vision.video_damage import DamageMonitor
from fedmask.vision.video_display import DisplayMetadataReader, FrameConverter, RawFrame
from fedmask.vision.video_sources import (
    SourceOptions,
    VideoError,
    has_unreliable_clock,
    is_indexed,
    open_container,
    select_video_stream,
)
from fedmask.vision.video_timing import (
    MAX_FILE_GAP_SECONDS,
    MAX_STREAM_GAP_SECONDS,
    Timeline,
    clear_outliers,
)

_DEFAULT_OPTIONS = SourceOptions()
_DEFAULT_FRAME_RATE = Fraction(25)
_MAX_FRAME_RATE = 1000  # FFmpeg reports the time base as the rate if it cannot find another.
_MAX_SINGLE_THREAD_PIXELS = 1920 * 1088
_AUTOMATIC_THREAD_COUNT = 0
_MAX_CONSECUTIVE_READ_ERRORS = 1000
_OUTPUT_TIME_BASE = Fraction(1, 90_000)


class VideoFrame(NamedTuple):
    """A BGR frame as a player shows it, and its presentation time in seconds."""

    bgr: ImageArray
    timestamp: float


class VideoReader:
    """Iterates over the frames of a file, a USB camera or a URL, with increasing timestamps.

    Damaged data is skipped. For a recording, a `VideoError` reports it after the last frame.

    Args:
        source: A path, or a URL as text.
        display_name: The name of the source in errors. It must not contain a password.
        options: The timeout, and the settings of a camera.

    Attributes:
        estimated_frame_count: For progress bars; None for a live stream.
        is_recording: Whether the source has a fixed length.
        is_snapshot: Whether it is the URL of a still image, which each request takes anew.
        start_timestamp: The timestamp at which a recording starts, in seconds.
        needs_pacing: Whether frames can be read faster than real time.
    """

    def __init__(
        self, source: Path | str, display_name: str, options: SourceOptions = _DEFAULT_OPTIONS
    ) -> None:
        self._display_name = display_name
        with ExitStack() as stack:
            self._container = stack.enter_context(open_container(source, display_name, options))
            self._stream = self._select_stream()
            self._exit_stack = stack.pop_all()
        self._stream.codec_context.options["max_pixels"] = str(MAX_PIXELS)
        # A site has a process for each camera, and for small frames threads only add CPU time.
        is_small = _count_pixels(self._stream) <= _MAX_SINGLE_THREAD_PIXELS
        thread_count = 1 if is_small else _AUTOMATIC_THREAD_COUNT
        self._stream.codec_context.thread_count = thread_count
        self.frame_rate = _get_frame_rate(self._stream)
        duration = (self._container.duration or 0) / av.time_base
        self.estimated_frame_count = (
            self._stream.frames or round(duration * self.frame_rate) or None
        )
        is_file = isinstance(source, Path) and not source.is_char_device()
        format_name = self._container.format.name
        is_image = format_name == "image2" or format_name.endswith("_pipe")
        self.is_snapshot = isinstance(source, str) and is_image
        has_duration = self._container.duration is not None
        self.is_recording = is_file or (has_duration and not self.is_snapshot)
        self.needs_pacing = self.is_recording or format_name == "hls"
        self.start_timestamp = (self._container.start_time or 0) / av.time_base
        self._is_live_mjpeg = not self.is_recording and is_live_mjpeg(self._container)
        if self.is_recording and self._stream.codec_context.name == "hevc":
            # Its decoder would drop the frames whose references are lost, without any error.
            self._stream.codec_context.flags |= av.codec.context.Flags.output_corrupt
        self._metadata_reader = DisplayMetadataReader(self._stream)
        self._converter = FrameConverter(thread_count)
        self._damage = DamageMonitor(self._container, self._stream, float(1 / self.frame_rate))
        self._read_error: av.FFmpegError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def __iter__(self) -> Iterator[VideoFrame]:
        for frame, timestamp in self.decode_frames(buffered=True):
            yield VideoFrame(self.convert_to_bgr(frame), timestamp)

    def skip_toward(self, timestamp: float) -> None:
        """Seek to the last key frame before `timestamp`, if the source has an index of them."""
        if is_indexed(self._container):
            with suppress(av.FFmpegError):
                self._container.seek(int(timestamp * av.time_base))
                self._damage.has_skipped_packets = True

    def convert_to_bgr(self, frame: RawFrame) -> ImageArray:
        """Convert a frame from `decode_frames` to BGR, as a player shows it."""
        return self._converter.convert_to_bgr(frame)

    def decode_frames(self, *, buffered: bool = False) -> Iterator[tuple[RawFrame, float]]:
        """Yield frames in the codec's pixel format, with their timestamps in seconds.

        A caller that may be slower than a live stream needs `buffered` for correct timestamps.
        """
        frames = self._decode_packets(self._read_packets(buffered=buffered))
        if self.is_recording:
            frames = clear_outliers(frames)
        is_clock_reliable = self.is_recording and not has_unreliable_clock(self._container)
        max_gap = MAX_FILE_GAP_SECONDS if is_clock_reliable else MAX_STREAM_GAP_SECONDS
        timeline = Timeline(self.start_timestamp, float(1 / self.frame_rate), max_gap)
        frame_count = 0
        for frame, source_timestamp in frames:
            timestamp = timeline.repair_timestamp(source_timestamp)
            self._damage.position = max(timestamp - self.start_timestamp, 0)
            yield frame, timestamp
            frame_count += 1
        if self._read_error:
            position = f" at frame {frame_count}" if self.is_recording else ""
            context = f"{self._display_name}: reading failed{position}"
            raise VideoError.from_ffmpeg(context, self._read_error)
        if self.is_recording:
            self._damage.raise_if_damaged(self._display_name, frame_count)
        elif not frame_count:
            raise VideoError(f"{self._display_name}: sent no frame")

    def _select_stream(self) -> av.VideoStream:
        stream = select_video_stream(self._container)
        if stream and stream.cctx is None:
            raise VideoError(f"{self._display_name}: has an unknown codec", "convert it to H.264")
        if not stream or _count_pixels(stream) > MAX_PIXELS:
            raise VideoError(
                f"{self._display_name}: has no video, or frames over {MAX_PIXELS:,} pixels"
            )
        return stream

    def _read_packets(self, *, buffered: bool) -> Iterable[VideoPacket]:
        packets = self._demultiplex()
        if not self._is_live_mjpeg:
            return packets
        if not buffered:
            return stamp_arrival_times(packets)
        buffer = PacketBuffer(stamp_arrival_times(packets))
        self._exit_stack.callback(buffer.close)
        return buffer

    def _demultiplex(self) -> Iterator[VideoPacket]:
        """Yield the video's packets until the end, or until an error, which is stored."""
        error_count = 0
        while True:
            try:
                for packet in self._container.demux():
                    if not packet.size:
                        continue
                    if self.is_recording:
                        self._damage.inspect_packet(packet, follows_error=error_count > 0)
                    error_count = 0
                    if packet.stream_index == self._stream.index:
                        yield cast("VideoPacket", packet)
                return
            except av.FFmpegError as error:
                if self._is_live_mjpeg and error.errno == errno.EIO:
                    return  # FFmpeg reports this when the server closes the connection.
                error_count += 1
                can_continue = isinstance(error, av.InvalidDataError)
                if not can_continue or error_count > _MAX_CONSECUTIVE_READ_ERRORS:
                    self._read_error = error
                    return

    def _decode_packets(
        self, packets: Iterable[VideoPacket]
    ) -> Iterator[tuple[RawFrame, float | None]]:
        time_base = ARRIVAL_TIME_BASE if self._is_live_mjpeg else self._stream.time_base
        for packet in chain(packets, [None]):  # None drains the decoder.
            for frame in self._decode_packet(packet):
                ticks = frame.best_effort_timestamp
                timestamp = None if ticks is None else ticks * float(time_base)
                yield self._metadata_reader.attach_metadata(frame), timestamp

    def _decode_packet(self, packet: VideoPacket | None) -> list[av.VideoFrame]:
        try:
            frames = self._stream.decode(packet)
            is_damaged = any(frame.is_corrupt for frame in frames)
        except av.FFmpegError:
            frames = []
            is_damaged = True
        # A live stream is joined between key frames, and may lose packets.
        if is_damaged and self.is_recording:
            self._damage.record_damage()
        # With `decode_error_flags`, the decoder has concealed the damage, as in a player.
        return [frame for frame in frames if frame.decode_error_flags or not frame.is_corrupt]


def _count_pixels(stream: av.VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height


def _get_frame_rate(stream: av.VideoStream) -> Fraction:
    for rate in (stream.guessed_rate, stream.average_rate):
        if rate and 0 < float(rate) < _MAX_FRAME_RATE:
            return Fraction(rate.numerator, rate.denominator)
    return _DEFAULT_FRAME_RATE


class VideoWriter:
    """Writes H.264 in MP4. The first frame sets the size, and others are fitted into it."""

    def __init__(self, path: Path, frame_rate: Fraction) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(f"file:{path}", "w", format="mp4")
        self._stream = self._container.add_stream(
            "libx264", frame_rate, {"preset": "ultrafast", "crf": "23"}
        )
        self._stream.codec_context.time_base = _OUTPUT_TIME_BASE
        self._first_timestamp: float | None = None
        self._last_pts = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._first_timestamp is not None:
            self._container.mux(self._stream.encode())
        self._container.close()

    def write(self, frame: VideoFrame) -> None:
        """Encode `frame` at its timestamp, or just after the previous frame if that is later."""
        bgr = frame.bgr
        codec = self._stream.codec_context
        height, width = bgr.shape[:2]
        if height % 2 or width % 2:  # 4:2:0 chroma subsampling needs even sides.
            bgr = np.pad(bgr, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if self._first_timestamp is None:
            self._first_timestamp = frame.timestamp
            codec.height, codec.width = bgr.shape[:2]
            codec.colorspace = av.video.reformatter.Colorspace.ITU601
        bgr = _letterbox_image(bgr, (codec.width, codec.height))
        planes = cast("ImageArray", cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420))
        output_frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        pts = round((frame.timestamp - self._first_timestamp) / _OUTPUT_TIME_BASE)
        self._last_pts = max(self._last_pts + 1, pts)
        output_frame.pts = self._last_pts
        output_frame.time_base = _OUTPUT_TIME_BASE
        self._container.mux(self._stream.encode(output_frame))


def _letterbox_image(bgr: ImageArray, size_wh: tuple[int, int]) -> ImageArray:
    """Scale `bgr` to fit `size_wh` with its own aspect ratio, centered on black."""
    if bgr.shape[1::-1] == size_wh:
        return bgr
    scale = min(size_wh[0] / bgr.shape[1], size_wh[1] / bgr.shape[0])
    width, height = (max(round(length * scale), 1) for length in bgr.shape[1::-1])
    left, top = (size_wh[0] - width) // 2, (size_wh[1] - height) // 2
    canvas = np.zeros((*size_wh[::-1], 3), np.uint8)
    canvas[top : top + height, left : left + width] = resize_image(bgr, (width, height))
    return canvas
