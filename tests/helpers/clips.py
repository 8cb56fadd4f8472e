"""Small video files with a chosen codec, container and metadata."""

from fractions import Fraction

import av
import numpy as np

from fedmask.vision.video import VideoReader
from fedmask.vision.video_sources import VideoError

MILLISECOND = Fraction(1, 1000)


def draw_quadrants(width=64, height=32):
    """Return an image that differs from each of its rotations and reflections."""
    colors = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [220, 220, 220]]], np.uint8)
    return colors.repeat(height // 2, axis=0).repeat(width // 2, axis=1)


def encode_clip(path, images, *, codec="libx264", timestamps_ms=None, configure=None, **options):
    """Encode BGR `images` at 25 fps or at `timestamps_ms`, after `configure(stream)`."""
    height, width = images[0].shape[:2]
    if codec == "libx265":
        options["x265-params"] = "log-level=0:pools=none:frame-threads=1"
    if codec.startswith("libx26"):
        options["preset"] = "ultrafast"
    muxer_options = {"movflags": "faststart"} if path.suffix in (".mp4", ".mov") else {}
    with av.open(path, "w", options=muxer_options) as container:
        stream = container.add_stream(codec, 25, options, width=width, height=height)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.thread_count = 1
        if timestamps_ms:
            stream.codec_context.time_base = MILLISECOND
        if configure:
            configure(stream)
        for index, bgr in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(bgr), "bgr24")
            frame.pts = timestamps_ms[index] if timestamps_ms else 40 * index
            frame.time_base = MILLISECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_clip(path):
    """Return the frames of `path`, and the message of the error that follows them, or None."""
    frames = []
    try:
        with VideoReader(path, path.name) as reader:
            frames.extend(reader)
    except VideoError as error:
        return frames, str(error)
    return frames, None
