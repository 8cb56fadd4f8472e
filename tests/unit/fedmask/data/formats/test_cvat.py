import numpy as np
import pytest

from fedmask.data.formats.documents import read_xml_annotations
from fedmask.vision.labels import Label
from tests.helpers.datasets import BOXES, make_cvat, read_only_image, run_format_reader


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ('<box label="mask" xtl="20" ytl="30" xbr="60" ybr="50" rotation="90"/>', [30, 20, 50, 60]),
        ('<polygon label="mask" points="20,10;60,20;30,50"/><points label="eye"/>', BOXES[0]),
        ('<ellipse label="mask" cx="40" cy="30" rx="20" ry="9" rotation="90"/>', [31, 10, 49, 50]),
        ('<mask label="mask" rle="0, 1600" left="20" top="10" width="40" height="40"/>', BOXES[0]),
        (
            '<box label="face" xtl="20" ytl="10" xbr="60" ybr="50">'
            '<attribute name="state">with_mask</attribute></box>',
            BOXES[0],
        ),
    ],
)
def test_shapes(tmp_path, shapes, expected):
    image = read_only_image(tmp_path, {"annotations.xml": make_cvat(shapes)})
    np.testing.assert_allclose(image.xyxy, [expected], atol=1e-4)
    assert image.label.tolist() == [Label.mask]


@pytest.mark.parametrize(("shapes", "expected"), [("", [[]]), ('<tag label="mask"/>', [])])
def test_only_an_image_without_shapes_has_no_faces(tmp_path, shapes, expected):
    annotations, _ = run_format_reader(read_xml_annotations, tmp_path, {"x.xml": make_cvat(shapes)})
    assert [annotation.xyxy for annotation in annotations] == expected


def test_video_tracks(tmp_path):
    boxes = "".join(
        f'<box frame="{frame}" outside="{frame}" xtl="20" ytl="10" xbr="60" ybr="50"/>'
        for frame in (0, 1)
    )
    files = {
        "images/frame_000000.PNG": "",
        "images/frame_000001.PNG": "",
        "annotations.xml": f'<annotations><track label="mask">{boxes}</track></annotations>',
    }
    annotations, issues = run_format_reader(read_xml_annotations, tmp_path, files)
    assert {entry.image_path.stem: entry.xyxy for entry in annotations} == {
        "frame_000000": BOXES[:1],
        "frame_000001": [],
    }
    assert not issues
