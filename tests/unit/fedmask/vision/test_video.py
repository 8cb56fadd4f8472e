from fractions import Fraction

import numpy as np
import pytest

from fedmask.vision.video import VideoFrame, VideoReader, VideoWriter
from fedmask.vision.video_sources import VideoError, VideoFailure


def test_round_trip_keeps_timing_and_pads_odd_sizes(tmp_path):
    path = tmp_path / "a.mp4"
    with VideoWriter(path, Fraction(10)) as writer:
        for timestamp in (5.0, 5.1, 5.5):
            writer.write(VideoFrame(np.full((31, 45, 3), 120, np.uint8), timestamp))
    with VideoReader(path, "a.mp4") as reader:
        frames = list(reader)
    assert [frame.timestamp for frame in frames] == pytest.approx([0, 0.1, 0.5])
    np.testing.assert_allclose(frames[0].bgr, np.full((32, 46, 3), 120), atol=3)


@pytest.mark.parametrize(
    ("name", "failure"),
    [("missing.mp4", VideoFailure.FILE_NOT_FOUND), ("text.mp4", VideoFailure.INVALID_DATA)],
)
def test_open_failure_is_classified(tmp_path, name, failure):
    (tmp_path / "text.mp4").write_text("<html>")
    with pytest.raises(VideoError, match=r"^camera: ") as raised:
        VideoReader(tmp_path / name, "camera")
    assert raised.value.failure is failure


def test_frame_of_another_shape_is_letterboxed(tmp_path):
    with VideoWriter(tmp_path / "a.mp4", Fraction(10)) as writer:
        writer.write(VideoFrame(np.full((32, 64, 3), 200, np.uint8), 0))
        writer.write(VideoFrame(np.full((64, 64, 3), 200, np.uint8), 0.1))
    with VideoReader(tmp_path / "a.mp4", "a.mp4") as reader:
        _, second = reader
    np.testing.assert_allclose(second.bgr[16, [4, 32, 60], 0], [0, 200, 0], atol=8)


def test_text_is_not_rendered_as_video(tmp_path):
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.2 0.2\n" * 200)
    with pytest.raises(VideoError):
        VideoReader(tmp_path / "a.txt", "a.txt")
