import errno
from pathlib import Path

import av
import pytest

from fedmask.vision.video_sources import SourceOptions, VideoError, open_container


def test_usb_camera_is_asked_for_mjpeg_first(monkeypatch):
    requests = []

    def reject_request(url, *, format, options, **_):
        requests.append((url, format, options))
        raise av.ArgumentError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(av, "open", reject_request)
    options = SourceOptions(capture_size="1280x720", capture_fps=30.0)
    with (
        pytest.raises(VideoError, match="usb: cannot open"),
        open_container(Path("/dev/null"), "usb", options),
    ):
        pass
    expected = {"video_size": "1280x720", "framerate": "30.0"}
    assert requests == [
        ("/dev/null", "v4l2", expected | {"input_format": "mjpeg"}),
        ("/dev/null", "v4l2", expected),
    ]
