"""Drawing detections onto an image."""

import cv2

from fedmask.common.arrays import ImageArray
from fedmask.vision.detections import Detections
from fedmask.vision.labels import LABEL_COLORS_BGR, Label

_MIN_CAPTIONED_WIDTH = 40  # Captions on narrower boxes would cover neighboring faces.
_MIN_THICKNESS = 2  # Chroma subsampling in video desaturates thinner lines.
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_TEXT_COLOR = (0, 0, 0)


def draw_detections(bgr: ImageArray, detections: Detections) -> None:
    """Draw each box onto `bgr`, in place, in the color of its label."""
    thickness = max(_MIN_THICKNESS, round(max(bgr.shape) / 700))
    boxes = detections.xyxy.round().astype(int).tolist()
    for (x1, y1, x2, y2), label in zip(boxes, map(Label, detections.label), strict=True):
        cv2.rectangle(bgr, (x1, y1), (x2, y2), LABEL_COLORS_BGR[label], thickness)
        if x2 - x1 >= _MIN_CAPTIONED_WIDTH:
            font_scale = min((x2 - x1) / 130, 0.35 * thickness)
            _draw_caption(bgr, label, x1, y1, font_scale)


def _draw_caption(bgr: ImageArray, label: Label, left: int, bottom: int, font_scale: float) -> None:
    (width, height), baseline = cv2.getTextSize(label.name, _FONT, font_scale, 1)
    top = max(bottom - height - baseline, 0)
    bottom_right = (left + width + 2, top + height + baseline)
    cv2.rectangle(bgr, (left, top), bottom_right, LABEL_COLORS_BGR[label], cv2.FILLED)
    text_origin = (left + 1, top + height)
    cv2.putText(bgr, label.name, text_origin, _FONT, font_scale, _TEXT_COLOR, 1, cv2.LINE_AA)
