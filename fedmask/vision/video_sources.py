"""Opening a file, a USB camera or a URL with FFmpeg, and classifying its errors."""

import errno
import os
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Self

import av
from av.container import InputContainer

from fedmask.common.errors import DataError
from fedmask.vision.tls import TLS_SCHEMES, CertificateError, check_certificate, open_tls_options
from fedmask.vision.urls import CameraUrlError, parse_camera_url

# A redirect or a playlist can neither leave TLS nor name a local file.
_TLS_PROTOCOLS = "https,tls,tcp,crypto,data"
_INDEXED_FORMATS = {"mp4", "matroska"}
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg renders these as video.
_UNRELIABLE_CLOCK_FLAGS = (av.format.Flags.ts_discont | av.format.Flags.no_timestamps).value


class VideoFailure(Enum):
    """Why a video source cannot be read."""

    UNAUTHORIZED = auto()
    STREAM_NOT_FOUND = auto()
    PERMISSION_DENIED = auto()
    FILE_NOT_FOUND = auto()
    INVALID_DATA = auto()
    TIMEOUT = auto()
    OTHER = auto()


_FAILURES_BY_ERROR_TYPE: dict[type[Exception], VideoFailure] = {
    av.HTTPUnauthorizedError: VideoFailure.UNAUTHORIZED,
    av.HTTPNotFoundError: VideoFailure.STREAM_NOT_FOUND,
    PermissionError: VideoFailure.PERMISSION_DENIED,
    FileNotFoundError: VideoFailure.FILE_NOT_FOUND,
    av.InvalidDataError: VideoFailure.INVALID_DATA,
    av.ExitError: VideoFailure.TIMEOUT,
    TimeoutError: VideoFailure.TIMEOUT,
}
_FAILURE_DESCRIPTIONS = {
    VideoFailure.UNAUTHORIZED: "wrong user name or password",
    VideoFailure.TIMEOUT: "timed out",
}


class VideoError(DataError):
    """A video source cannot be opened or read. `failure` classifies the cause."""

    def __init__(
        self, cause: str, remedy: str | None = None, failure: VideoFailure = VideoFailure.OTHER
    ) -> None:
        super().__init__(cause, remedy)
        self.failure = failure

    @classmethod
    def from_ffmpeg(cls, context: str, error: av.FFmpegError | OSError) -> Self:
        """Classify an FFmpeg or socket error. Its own message is not used: it quotes the URL."""
        failure = VideoFailure.OTHER
        for error_type, candidate in _FAILURES_BY_ERROR_TYPE.items():
            if isinstance(error, error_type):
                failure = candidate
        description = _FAILURE_DESCRIPTIONS.get(failure, error.strerror)
        return cls(f"{context} ({description})", failure=failure)


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """How to open a source.

    Attributes:
        timeout: Seconds to wait for a URL.
        certificate: The SHA-256 fingerprint of the only certificate to accept, in lowercase hex.
        capture_size: The frame size to request from a USB camera, as `WIDTHxHEIGHT`.
        capture_fps: The frame rate to request from a USB camera.
    """

    timeout: float = 10
    certificate: str | None = None
    capture_size: str | None = None
    capture_fps: float | None = None


@contextmanager
def open_container(
    source: Path | str, display_name: str, options: SourceOptions
) -> Iterator[InputContainer]:
    """Open a path, or a URL as text. A `VideoError` names it only as `display_name`."""
    context = f"{display_name}: cannot open as video"
    with ExitStack() as stack:
        try:
            container = stack.enter_context(_open_source(source, options, stack))
        except CameraUrlError as error:
            raise VideoError(error.cause, error.remedy) from None
        except CertificateError as error:
            raise VideoError(f"{display_name}: {error.cause}", error.remedy) from None
        except ssl.SSLError:
            raise VideoError(
                f"{context} (the TLS handshake failed)", "check that this port serves TLS"
            ) from None
        except (av.FFmpegError, OSError) as error:
            raise VideoError.from_ffmpeg(context, error) from None
        yield container


def select_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the stream that a player would show, unless it is only cover art or text."""
    if container.format.name in _TEXT_FORMATS:
        return None
    streams = [
        stream
        for stream in container.streams.video
        if not stream.disposition & av.stream.Disposition.attached_pic
    ]
    # Only these formats mark a default track. A camera's first stream is its main one.
    best = container.streams.best("video") if is_indexed(container) else None
    return next((stream for stream in streams if stream is best), next(iter(streams), None))


def is_indexed(container: InputContainer) -> bool:
    """Return whether the format has a table of tracks and an index of key frames."""
    return not _INDEXED_FORMATS.isdisjoint(container.format.name.split(","))


def has_unreliable_clock(container: InputContainer) -> bool:
    """Return whether the format is made for streaming, so that it can be cut or joined anywhere."""
    return bool(container.format.flags & _UNRELIABLE_CLOCK_FLAGS)


def _open_source(source: Path | str, options: SourceOptions, stack: ExitStack) -> InputContainer:
    if isinstance(source, str):
        return _open_url(source, options, stack)
    if source.is_char_device():
        return _open_device(source, options)
    return _open_file(source)


def _open_file(path: Path) -> InputContainer:
    # A playlist with a video's suffix must not make FFmpeg access the network.
    options = {"protocol_whitelist": "file"}
    try:
        return _open_input(f"file:{path}", options)
    except av.InvalidDataError:
        if path.suffix.lower() != ".mjpg":
            raise
        # Raw and multipart MJPEG share this suffix, and FFmpeg's probe does not decide.
        return _open_input(f"file:{path}", options, "mpjpeg")


def _open_url(text: str, options: SourceOptions, stack: ExitStack) -> InputContainer:
    """Open a URL. `stack` keeps the trust anchor, which FFmpeg reads for each connection."""
    url = parsed.location if (parsed := parse_camera_url(text)) else text
    os.environ.pop("http_proxy", None)  # FFmpeg would send the camera's password to the proxy.
    uses_tls = url.startswith(TLS_SCHEMES)
    # An http:// URL gets the trust store too, since it may redirect to https://.
    fingerprint = options.certificate if uses_tls else None
    ffmpeg_options = {
        "rtsp_transport": "tcp",
        "analyzeduration": "500000",
        **stack.enter_context(open_tls_options(url, fingerprint, options.timeout)),
    }
    if uses_tls:
        ffmpeg_options["protocol_whitelist"] = _TLS_PROTOCOLS
    try:
        return _open_input(url, ffmpeg_options, timeout=options.timeout)
    except av.FFmpegError as error:
        if uses_tls and error.errno == errno.EIO:
            check_certificate(url, fingerprint, options.timeout)
        if uses_tls and isinstance(error, av.InvalidDataError) and ".m3u8" in url.lower():
            # FFmpeg passes no `ca_file` to the connections of a playlist's segments.
            raise CertificateError(
                "the certificate of HLS segments cannot be verified, or the playlist is invalid",
                "use the camera's rtsps:// or rtsp:// address",
            ) from None
        raise


def _open_device(path: Path, options: SourceOptions) -> InputContainer:
    requested = {"video_size": options.capture_size, "framerate": options.capture_fps}
    ffmpeg_options = {key: str(value) for key, value in requested.items() if value}
    if ffmpeg_options:
        # FFmpeg prefers raw formats, for which USB 2.0 is too slow at 720p and 30 frames/s.
        with suppress(av.FFmpegError):
            return _open_input(str(path), ffmpeg_options | {"input_format": "mjpeg"}, "v4l2")
    return _open_input(str(path), ffmpeg_options, "v4l2")


def _open_input(
    url: str, options: dict[str, str], format_name: str | None = None, timeout: float | None = None
) -> InputContainer:
    return av.open(url, format=format_name, options=options, timeout=timeout)
