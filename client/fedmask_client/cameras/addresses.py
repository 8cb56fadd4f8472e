"""Parsing the address argument of `add-camera`."""

import re
from pathlib import Path
from typing import NamedTuple

from fedmask.common.errors import ConfigError
from fedmask.vision.urls import parse_camera_url
from fedmask_client.storage.cameras import URL_SCHEMES

_VIDEO_DEVICE = re.compile(r"/dev/(video[0-9]+|v4l/by-(id|path)/\w[\w.:+-]*)")


class CameraAddress(NamedTuple):
    """A camera's `location` for FFmpeg, and its `display_address`, which has no credentials."""

    location: Path | str
    display_address: str


def parse_camera_address(text: str, *, allow_files: bool = True) -> CameraAddress:
    """Parse a URL, the path of a video file or a device, or the number N of `/dev/videoN`.

    Without `allow_files`, the only paths are Video4Linux devices, and no other one is accessed.

    Raises:
        ConfigError: The URL's scheme is unsupported, or the path does not exist.
    """
    if url := parse_camera_url(text.strip()):
        if not url.location.startswith(URL_SCHEMES):
            schemes = " or ".join(URL_SCHEMES)
            raise ConfigError(f"{url.redacted}: a camera's URL starts with {schemes}")
        return CameraAddress(url.location, url.redacted)

    path = Path(f"/dev/video{text}" if text.isdecimal() else text).absolute()
    if not allow_files and not _VIDEO_DEVICE.fullmatch(str(path)):
        raise ConfigError(
            "the address is neither a URL nor a USB camera",
            "start it with rtsp://, http:// or /dev/video, or add a file with `add-camera`",
        )
    if path.is_file() or path.is_char_device():
        return CameraAddress(path, str(path))
    may_contain_password = re.search("[@=]", text)  # as a URL without its scheme would
    subject = "the camera" if may_contain_password else path
    raise ConfigError(f"{subject}: no such file or device", "a URL starts with rtsp:// or http://")
