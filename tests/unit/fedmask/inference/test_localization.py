import numpy as np
import pytest

from fedmask.inference.localization import locate_faces, resize_and_pad
from fedmask.inference.metadata import NetworkMetadata
from fedmask.models.family import ModelFamily

LOCATOR = NetworkMetadata(ModelFamily.LOCATOR, 256, suppression_iou=0.4, alignment=1)
DETECTOR = NetworkMetadata(ModelFamily.DETECTOR, 100, suppression_iou=0.4, alignment=1)


class FakeNetwork:
    """Returns the boxes listed for the input's long side, with score 0.8, and records that side."""

    def __init__(self, metadata, boxes_by_side=None):
        self.metadata = metadata
        self.boxes_by_side = boxes_by_side or {}
        self.input_sides = []

    def __call__(self, batch, min_score):
        side = max(batch.shape[1:3])
        self.input_sides.append(side)
        xyxy = np.array(self.boxes_by_side.get(side, []), np.float32).reshape(-1, 4)
        attribute_shape = (3,) if self.metadata.family is ModelFamily.DETECTOR else (5, 2)
        attributes = np.ones((len(xyxy), *attribute_shape), np.float32)
        return [np.full(len(xyxy), 0.8, np.float32), xyxy, attributes]


def make_image(side):
    return np.zeros((side, side, 3), np.uint8)


def test_resize_and_pad():
    batch, scale_xy = resize_and_pad(np.full((50, 200, 3), 9, np.uint8), 100, 32)
    assert batch.shape == (1, 32, 128, 3)
    assert (batch[0, :25, :100] == 9).all()
    assert np.count_nonzero(batch) == 25 * 100 * 3
    assert scale_xy.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("metadata", "image_side", "side", "expected"),
    [
        (LOCATOR, 100, None, [640, 256]),
        (LOCATOR, 800, None, [800, 256]),
        (LOCATOR, 800, 800, [800, 160]),
        (LOCATOR, 2000, None, [1920, 256]),
        (NetworkMetadata(ModelFamily.LOCATOR, 96, max_side=704), 800, None, [704, 96]),
        (LOCATOR, 800, 320, [320, 128]),
        (LOCATOR, 800, 160, [160]),
        (LOCATOR, 800, 32, [128]),
        (DETECTOR, 800, None, [100]),
        (DETECTOR, 800, 320, [320]),
    ],
)
def test_input_sides(metadata, image_side, side, expected):
    network = FakeNetwork(metadata)
    locate_faces(network, make_image(image_side), side, 0.5)
    assert network.input_sides == expected


@pytest.mark.parametrize(("side", "scale"), [(None, 1), (1280, 2)])
def test_fine_pass_gives_small_faces_and_coarse_pass_large_faces(side, scale):
    fine_boxes = [[0, 0, 50, 50], [100, 100, 400, 400]]
    coarse_boxes = [[50, 0, 60, 10], [128, 128, 228, 228]]
    network = FakeNetwork(LOCATOR, {1280: fine_boxes, 256: coarse_boxes})
    faces = locate_faces(network, make_image(1280 * scale), side, 0.5)
    expected_xyxy = [[0, 0, 50, 50], [640, 640, 1140, 1140]]
    np.testing.assert_allclose(faces.xyxy / scale, expected_xyxy, rtol=1e-6)
    assert faces.landmarks[:, 0, 0] / scale == pytest.approx([1, 5])


def test_boxes_are_clipped_to_the_image():
    network = FakeNetwork(DETECTOR, {100: [[-10, 80, 20, 120], [100, 0, 130, 30]]})
    assert locate_faces(network, make_image(100), None, 0.5).xyxy.tolist() == [[0, 80, 20, 100]]


@pytest.mark.parametrize(("metadata", "expected_left"), [(LOCATOR, 1), (DETECTOR, 0)])
def test_only_a_locator_uses_box_voting(metadata, expected_left):
    network = FakeNetwork(metadata, {128: [[0, 0, 20, 20], [2, 0, 22, 20]]})
    faces = locate_faces(network, make_image(128), 128, 0.5)
    assert faces.xyxy[:, 0].tolist() == pytest.approx([expected_left])


def test_metadata_selects_matrix_nms():
    metadata = NetworkMetadata(ModelFamily.DETECTOR, 100, suppression="matrix")
    network = FakeNetwork(metadata, {128: [[0, 0, 20, 10], [10, 0, 30, 10]]})
    faces = locate_faces(network, make_image(128), 128, 0.1)
    assert faces.score.tolist() == pytest.approx([0.8, 0.8 * 2 / 3])
    assert faces.probabilities.shape == (2, 3)
    assert np.isnan(faces.landmarks).all()
