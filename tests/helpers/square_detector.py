"""A fast stand-in for the networks, to which a bright square is a masked face."""

import cv2
import numpy as np

from fedmask import Detections
from fedmask.inference.metadata import NetworkMetadata
from fedmask.inference.windows import locate_in_windows
from fedmask.models.family import ModelFamily

BACKGROUND = 60
_MIN_SIDE = 10


def draw_squares(xyxy, size_wh=(640, 360)):
    """Return a gray frame with a white square for each box."""
    bgr = np.full((size_wh[1], size_wh[0], 3), BACKGROUND, np.uint8)
    for left, top, right, bottom in np.reshape(xyxy, (-1, 4)).round().clip(0).astype(int):
        bgr[top:bottom, left:right] = 255
    return bgr


class SquareNetwork:
    """An `InferenceNetwork` that misses squares under 10 input pixels, and counts its pixels."""

    def __init__(self, alignment=8):
        self.metadata = NetworkMetadata(ModelFamily.LOCATOR, 320, 0.4, alignment=alignment)
        self.pixel_count = 0
        self.call_count = 0

    def __call__(self, batch, _min_score):
        (bgr,) = batch
        assert not (np.array(bgr.shape[:2]) % self.metadata.alignment).any()
        self.pixel_count += bgr.size // 3
        self.call_count += 1
        is_bright = (bgr[..., 0] > (BACKGROUND + 255) // 2).astype(np.uint8)
        xywh = cv2.connectedComponentsWithStats(is_bright)[2][1:, :4]
        corners = xywh[xywh[:, 2:].min(1) >= _MIN_SIDE].reshape(-1, 2, 2).cumsum(1)
        landmarks = corners.mean(1, keepdims=True).repeat(5, 1)
        score = np.full(len(corners), 0.9, np.float32)
        return [score, corners.reshape(-1, 4).astype(np.float32), landmarks]


class SquareDetector:
    """Has the methods of `MaskDetector` that cameras use."""

    def __init__(self):
        self.network = SquareNetwork()

    def locate_in_windows(self, bgr, windows):
        return locate_in_windows(self.network, bgr, windows, 0.2)

    def verify_faces(self, _bgr, faces, **_options):
        return faces

    def classify(self, _bgr, xyxy):
        return Detections.from_boxes(xyxy, probabilities=np.tile([0.0, 1, 0], (len(xyxy), 1)))
