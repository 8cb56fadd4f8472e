import json
import shutil
from fractions import Fraction
from http.server import SimpleHTTPRequestHandler

import av
import numpy as np
import pytest

from fedmask.data.loader import read_dataset
from fedmask.data.sample import read_portrait
from fedmask.vision.boxes import compute_iou_matrix
from fedmask.vision.images import read_image, resize_image, write_image
from fedmask.vision.labels import LABEL_COLORS_BGR, Label
from fedmask.vision.video import VideoReader
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.http import serve_http

TIMESTAMPS_MS = [0, 40, 80, 500, 540, 900]
MILLISECOND = Fraction(1, 1000)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def read_records(directory):
    return [json.loads(line) for line in (directory / "detections.jsonl").read_text().splitlines()]


def write_clip(path, bgr, rotation=0):
    """Write `bgr` as one key frame at each of `TIMESTAMPS_MS`."""
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", 25, {"g": "1"})
        codec = stream.codec_context
        codec.height, codec.width = bgr.shape[:2]
        codec.pix_fmt = "yuv444p"
        codec.time_base = MILLISECOND
        stream.set_display_rotation(rotation)
        for timestamp in TIMESTAMPS_MS:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(bgr), "bgr24")
            frame.pts = timestamp
            frame.time_base = MILLISECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def read_frames(path):
    with VideoReader(path, path.name) as reader:
        return list(reader)


def count_frames(container):
    return sum(1 for _ in container.decode(video=0))


def test_directories_of_images(tmp_path, output_directory, sample_directory, cli):
    image = read_dataset(sample_directory).images[0]
    for name in ("a/图片 (1).JPG", "b/图片 (1).JPG"):
        (tmp_path / name).parent.mkdir()
        shutil.copy(image.path, tmp_path / name)
    (tmp_path / "a/empty.png").touch()

    result = cli("detect", tmp_path / "a", tmp_path / "b", "side=640", "--out", output_directory)

    assert "empty.png" in result.error
    first, second = read_records(output_directory)
    assert first["source"] == str(tmp_path / "a/图片 (1).JPG")
    assert first["frame"] == 0
    assert first["faces"] == second["faces"]
    assert list(first["faces"][0]) == ["xyxy", "score", "label", "probabilities"]
    predicted_xyxy = np.array([face["xyxy"] for face in first["faces"]])
    assert (compute_iou_matrix(image.xyxy, predicted_xyxy).max(1) > 0.6).all()
    assert len(list(output_directory.glob("*.JPG"))) == 2


def test_copy_is_drawn_in_the_label_color_and_does_not_replace_its_source(tmp_path, cli):
    write_image(tmp_path / "a.png", read_portrait())

    assert cli("detect", tmp_path / "a.png", "--out", tmp_path).exit_code == 0

    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), read_portrait())
    x1, y1, _, y2 = np.round(read_records(tmp_path)[0]["faces"][0]["xyxy"]).astype(int)
    left_edge_pixels = read_image(tmp_path / "a-2.png")[(y1 + y2) // 2, x1 - 1 : x1 + 2]
    assert list(LABEL_COLORS_BGR[Label.no_mask]) in left_edge_pixels.tolist()


def test_second_run_replaces_only_its_own_copies(tmp_path, output_directory, cli):
    write_image(tmp_path / "a.png", read_portrait())
    output_directory.mkdir()
    (output_directory / "a.png").write_text("user data")
    for _ in range(2):
        assert cli("detect", tmp_path / "a.png", "--out", output_directory).exit_code == 0
    assert (output_directory / "a.png").read_text() == "user data"
    assert sorted(path.name for path in output_directory.glob("*.png")) == ["a-2.png", "a.png"]


def test_control_characters_in_a_file_name_are_escaped(tmp_path, cli):
    result = cli("detect", "a\x1b[2J\nb.jpg", "--out", tmp_path)
    assert result.stderr == "error: a\\x1b[2J\\nb.jpg: no such file or directory\n"


def test_rotated_odd_sized_clip_keeps_its_timestamps(tmp_path, output_directory, cli, detector):
    upright = resize_image(read_portrait(), (255, 301))
    write_clip(tmp_path / "phone.mov", np.rot90(upright), rotation=-90)

    assert cli("detect", tmp_path / "phone.mov", "--out", output_directory).exit_code == 0

    records = read_records(output_directory)
    assert [record["frame"] for record in records] == list(range(len(TIMESTAMPS_MS)))
    best_xyxy = np.array([records[-1]["faces"][0]["xyxy"]])
    assert compute_iou_matrix(best_xyxy, detector(upright).xyxy[:1]) > 0.85
    frames = read_frames(output_directory / "phone.mp4")
    assert [round(frame.timestamp * 1000) for frame in frames] == TIMESTAMPS_MS
    assert np.abs(frames[0].bgr[:301, :255].astype(int) - upright).mean() < 8


@pytest.mark.parametrize("kept_fraction", [0.5, 0.75])
def test_truncated_clip_is_reported_and_its_frames_are_kept(
    tmp_path, output_directory, cli, kept_fraction
):
    path = tmp_path / "a.mp4"
    write_clip(path, read_portrait())
    content = path.read_bytes()
    path.write_bytes(content[: int(kept_fraction * len(content))])

    assert "a.mp4" in cli("detect", path, "--out", output_directory).error

    frame_count = len(read_frames(output_directory / "a.mp4"))
    assert 0 < frame_count < len(TIMESTAMPS_MS)
    assert len(read_records(output_directory)) == frame_count


def test_url_password_appears_in_no_output(tmp_path, output_directory, cli):
    class ClipHandler(SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=tmp_path)

    write_clip(tmp_path / "a.mp4", read_portrait())
    with serve_http(ClipHandler) as base_url:
        addresses = [base_url.removeprefix("http://"), f"127.0.0.1:{find_free_port()}"]
        urls = [f"http://me:s3cret@#/:%@{address}/a.mp4" for address in addresses]
        result = cli("detect", *urls, "--out", output_directory)

    assert "cannot open" in result.error
    records = read_records(output_directory)
    assert len(records) == len(TIMESTAMPS_MS)
    for output in (result.stdout, result.stderr, records, list(output_directory.iterdir())):
        assert "s3cret" not in str(output)


@pytest.mark.slow
def test_real_clip(real_data, tmp_path, cli):
    clip_path = real_data / "video/airport.mp4"
    assert cli("detect", clip_path, "--out", tmp_path, "side=320").exit_code == 0
    records = read_records(tmp_path)
    with av.open(clip_path) as source, av.open(tmp_path / "airport.mp4") as copy:
        assert copy.streams.video[0].codec_context.name == "h264"
        assert count_frames(copy) == count_frames(source) == len(records)
    assert np.mean([len(record["faces"]) for record in records]) > 1
