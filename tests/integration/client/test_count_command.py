"""`fedmask count`, with real video files and the shipped models."""

from fractions import Fraction
from itertools import islice

import pytest

from fedmask import Label
from fedmask.common.issues import IssueCollector
from fedmask.vision.rotation import rotate_image
from fedmask.vision.video import VideoFrame, VideoWriter
from fedmask_client.cameras.file_counting import read_sampled_frames
from tests.helpers.rtsp import FPS, generate_walking_frames
from tests.helpers.square_detector import draw_squares
from tests.helpers.torch import requires_cuda

COUNT_KEYS = ("no_mask", "mask", "incorrect", "unsure")
SETTINGS = ("side=320", "fps=6")  # They make the tests faster.


def write_video(path, frames, fps=FPS):
    with VideoWriter(path, Fraction(fps)) as writer:
        for index, bgr in enumerate(frames):
            writer.write(VideoFrame(bgr, index / fps))
    return path


def get_counts(result):
    return [result.json[key] for key in COUNT_KEYS]


@pytest.fixture(scope="module")
def frames():
    labels = [Label.no_mask, Label.mask, Label.mask]
    return list(islice(generate_walking_frames(labels, (320, 240)), 2 * FPS))


@pytest.fixture(scope="module")
def video(frames, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("count") / "hall.mp4", frames)


def test_counts_equal_those_of_an_exhaustive_search(cli, video):
    report = cli("count", video, "--json", *SETTINGS).json
    expected_counts = dict(zip(COUNT_KEYS, [1, 2, 0, 0], strict=True))
    assert report == {**expected_counts, "mask_rate": 2 / 3, "frames": 12, "rotation": 0}
    assert cli("count", video, "--json", "--exhaustive", *SETTINGS).json == report


@requires_cuda
def test_counts_are_the_same_on_cuda(cli, video):
    assert get_counts(cli("count", video, "--json", "device=cuda", *SETTINGS)) == [1, 2, 0, 0]


def test_turned_camera_is_detected_and_its_zone_stays_on_the_same_pixels(cli, frames, tmp_path):
    path = write_video(tmp_path / "turned.mp4", (rotate_image(bgr, 90) for bgr in frames))
    result = cli("count", path, "--json", "exclude=[[[0,0],[1,0],[1,0.3],[0,0.3]]]", *SETTINGS)
    assert get_counts(result) == [0, 2, 0, 0]
    assert result.json["rotation"] == 270


@pytest.mark.parametrize(("direction", "expected"), [("left", [1, 2, 0, 0]), ("right", [0] * 4)])
def test_line_and_direction_are_in_the_delivered_frame(cli, frames, tmp_path, direction, expected):
    path = write_video(tmp_path / "turned.mp4", (rotate_image(bgr, 90) for bgr in frames))
    settings = ["rotate=270", "line=[[0.55,0],[0.55,1]]", f"direction={direction}", *SETTINGS]
    assert get_counts(cli("count", path, "--json", *settings)) == expected


def test_video_without_people_has_no_rate(cli, tmp_path):
    path = write_video(tmp_path / "empty.mp4", [draw_squares([], (64, 48))] * 5)
    result = cli("count", path, "--json", *SETTINGS)
    assert get_counts(result) == [0, 0, 0, 0]
    assert result.json["mask_rate"] is None


@pytest.mark.parametrize(("source_fps", "expected_count"), [(5, 20), (12, 48), (25, 48), (60, 48)])
def test_sampling_rate(tmp_path, source_fps, expected_count):
    frames = [draw_squares([], (32, 32))] * 4 * source_fps
    path = write_video(tmp_path / "clip.mp4", frames, source_fps)
    assert len(list(read_sampled_frames(path, 12, IssueCollector(pytest.fail)))) == expected_count


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["missing.mp4"], "missing.mp4: no such file"),
        (["."], "not a regular file"),
        (["text.mp4"], "text.mp4: cannot open as video"),
        (["face.jpg"], "use `fedmask detect`"),
        (["text.mp4", "face.jpg"], "a second video"),
        (["text.mp4", "rotate=45"], "rotate"),
        (["rtsp://admin:secret@127.0.0.1:1/hall"], "not a URL"),
        (["rtsp://127.0.0.1:1/hall?password=secret"], "not a URL"),
    ],
)
def test_bad_input_gives_one_line(cli, tmp_path, monkeypatch, arguments, expected):
    monkeypatch.chdir(tmp_path)
    for name in ("text.mp4", "face.jpg"):
        (tmp_path / name).write_text("text")
    result = cli("count", *arguments)
    assert expected in result.error
    assert "secret" not in result.stderr
    assert not result.stdout
