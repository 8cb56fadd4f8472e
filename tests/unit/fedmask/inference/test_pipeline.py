import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from fedmask.common.issues import IssueCollector
from fedmask.inference.pipeline import DETECTIONS_FILE_NAME, DetectionSummary, run_detection
from fedmask.inference.sources import Source
from fedmask.vision.detections import Detections
from fedmask.vision.images import write_image
from fedmask.vision.rotation import ROTATIONS, rotate_image
from fedmask.vision.video import VideoFrame, VideoWriter
from tests.helpers.clips import encode_clip, read_clip


def detect_one_masked_face(bgr):
    xyxy = np.array([[4.0, 4, 20, 20]])
    return Detections.from_boxes(xyxy, probabilities=np.array([[0.1, 0.8, 0.1]]))


def test_sources_are_processed_in_order_and_unreadable_ones_are_skipped(tmp_path):
    bgr = np.zeros((32, 32, 3), np.uint8)
    write_image(tmp_path / "first.png", bgr)
    write_image(tmp_path / "last.png", bgr)
    with VideoWriter(tmp_path / "clip.mp4", Fraction(25)) as writer:
        writer.write(VideoFrame(bgr, 0))
        writer.write(VideoFrame(bgr, 0.04))
    names = ["missing.png", "first.png", "missing.mp4", "clip.mp4", "last.png"]
    output_directory = tmp_path / "out"
    sources = [Source(tmp_path / name, name, output_directory / name) for name in names]
    issues = IssueCollector()

    summary = run_detection(detect_one_masked_face, sources, output_directory, issues)

    assert summary == DetectionSummary(4, {"no_mask": 0, "mask": 4, "incorrect": 0})
    lines = (output_directory / DETECTIONS_FILE_NAME).read_text().splitlines()
    frames = [(record["source"], record["frame"]) for record in map(json.loads, lines)]
    assert frames == [("first.png", 0), ("clip.mp4", 0), ("clip.mp4", 1), ("last.png", 0)]
    written_names = {path.name for path in output_directory.iterdir()}
    assert written_names == {DETECTIONS_FILE_NAME, "first.png", "clip.mp4", "last.png"}
    image_issue, video_issue = issues
    assert "missing.png" in image_issue.message
    assert "missing.mp4" in video_issue.message


class MarkerDetector:
    """Finds a white square, and scores it highly only in the frame's top half."""

    def locate(self, bgr):
        rows, columns = np.nonzero(bgr[..., 0] > 128)
        if not len(rows):
            return Detections.from_boxes(np.empty((0, 4)))
        xyxy = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], float)
        is_upright = bgr.shape[1] > bgr.shape[0] and rows.max() < bgr.shape[0] / 2
        return Detections.from_boxes(xyxy, score=np.array([0.9 if is_upright else 0.5]))

    def __call__(self, bgr):
        faces = self.locate(bgr)
        return replace(faces, probabilities=np.tile([0.1, 0.8, 0.1], (len(faces), 1)))


def draw_marker(left):
    bgr = np.zeros((64, 160, 3), np.uint8)
    bgr[8:24, left : left + 16] = 255
    return bgr


def detect_file(path, rotate):
    output_path = path.parent / "out" / path.name
    issues = IssueCollector()
    sources = [Source(path, path.name, output_path)]
    run_detection(MarkerDetector(), sources, output_path.parent, issues, rotate=rotate)
    assert not issues.has_errors
    lines = (output_path.parent / DETECTIONS_FILE_NAME).read_text().splitlines()
    return [json.loads(line) for line in lines], output_path, list(issues)


@pytest.mark.parametrize("degrees", ROTATIONS)
def test_detected_rotation_applies_from_the_first_frame(tmp_path, degrees):
    upright = [np.zeros((64, 160, 3), np.uint8)] * 5 + [draw_marker(16 * i) for i in range(10)]
    images = [rotate_image(bgr, -degrees % 360) for bgr in upright]
    path = encode_clip(tmp_path / "a.mp4", images, timestamps_ms=range(0, 3000, 200))

    records, output_path, issues = detect_file(path, "auto")

    assert [record.get("rotation", 0) for record in records] == [degrees] * 15
    assert records[5]["faces"][0]["xyxy"] == [0, 8, 16, 24]
    assert read_clip(output_path)[0][0].bgr.shape == (64, 160, 3)
    assert len(issues) == (1 if degrees else 0)


@pytest.mark.parametrize(("rotate", "expected_degrees"), [("auto", 0), (0, 0), (90, 90)])
def test_only_an_explicit_angle_rotates_an_image_or_a_motionless_face(
    tmp_path, rotate, expected_degrees
):
    bgr = rotate_image(draw_marker(32), 270)
    write_image(tmp_path / "a.png", bgr)
    encode_clip(tmp_path / "a.mp4", [bgr] * 10, timestamps_ms=range(0, 5000, 500))
    for name in ("a.png", "a.mp4"):
        records, _, issues = detect_file(tmp_path / name, rotate)
        assert {record.get("rotation", 0) for record in records} == {expected_degrees}
        assert (records[0]["faces"][0]["xyxy"] == [32, 8, 48, 24]) == bool(expected_degrees)
        assert not issues
