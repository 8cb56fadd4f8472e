"""The people of the counting benchmark: photographed heads on drawn bodies."""

from itertools import chain
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.datasets import read_images
from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.common.errors import DataError
from fedmask.vision.boxes import expand_boxes, get_shorter_sides
from fedmask.vision.images import read_image, resize_image
from fedmask.vision.labels import Label

PIXELS_PER_METER = 400
SPRITE_WH = (280, 760)
FACE_CENTER_XY = (140, 70)

_MIN_SOURCE_FACE_SIDE = 64
_HEAD_MARGIN = 0.25  # around the face's box, as a fraction of its size
_HEAD_WH = (96, 120)  # The face is 16 cm wide.
# Dark and white clothing is the most common, so many people look alike.
_SHIRT_COLORS = [
    *[(30, 28, 28), (38, 35, 35), (70, 40, 25), (225, 225, 225), (205, 210, 215)] * 2,
    *[(120, 120, 120), (190, 150, 110), (45, 45, 170), (70, 110, 60), (140, 170, 195)],
]
_TROUSER_COLORS = [(28, 26, 26), (95, 60, 40), (70, 70, 70), (120, 150, 170)]
_UNIFORM_COLOR = (170, 120, 60)


class SourceFace(NamedTuple):
    """A labeled face, with the (4,) box of its whole head."""

    path: Path
    head_xyxy: FloatArray
    label: Label


class Sprite(NamedTuple):
    """A person from the front and from behind, as BGRA images of the size `SPRITE_WH`."""

    front: ImageArray
    back: ImageArray


def list_source_faces(roots: list[Path]) -> dict[Label, list[SourceFace]]:
    """List the large masked and bare faces below `roots` that are alone in their images."""
    faces: dict[Label, list[SourceFace]] = {Label.mask: [], Label.no_mask: []}
    for image in chain.from_iterable(map(read_images, roots)):
        if len(image.xyxy) != 1 or get_shorter_sides(image.xyxy)[0] < _MIN_SOURCE_FACE_SIDE:
            continue
        (head_xyxy,) = expand_boxes(image.xyxy, _HEAD_MARGIN)
        is_inside = (head_xyxy[:2] >= 0).all() and (head_xyxy[2:] <= image.size_wh).all()
        if is_inside and image.label[0] in faces:
            label = Label(image.label[0])
            faces[label].append(SourceFace(image.path, head_xyxy, label))
    if min(map(len, faces.values())) < 30:
        raise DataError("the datasets have under 30 large faces of a class", "pass more datasets")
    return faces


def draw_sprite(face: SourceFace, rng: np.random.Generator, *, has_uniform: bool) -> Sprite:
    """Put the head of `face` on a body with random clothing."""
    body = _draw_body(rng, has_uniform=has_uniform)
    left, top, right, bottom = face.head_xyxy.astype(int)
    head = resize_image(read_image(face.path)[top:bottom, left:right], _HEAD_WH)
    hair = rng.normal(rng.uniform(20, 60), 8, (1, _HEAD_WH[0], 1)) * (0.8, 0.9, 1.1)
    return Sprite(_attach_head(body, head), _attach_head(body, hair.clip(0).astype(np.uint8)))


def _draw_body(rng: np.random.Generator, *, has_uniform: bool) -> ImageArray:
    shirt = (rng.choice(_SHIRT_COLORS) + rng.normal(0, 6, 3)).clip(0, 255).tolist()
    trousers = rng.choice(_TROUSER_COLORS).tolist()
    if has_uniform:
        shirt = trousers = list(_UNIFORM_COLOR)
    width, height = SPRITE_WH
    body = np.zeros((height, width, 4), np.uint8)
    for hip_x, foot_x in [(108, 100), (172, 180)]:
        cv2.line(body, (hip_x, 370), (foot_x, 690), (*trousers, 255), 62)
    torso = np.array([(115, 118), (165, 118), (220, 145), (205, 380), (75, 380), (60, 145)])
    cv2.fillPoly(body, [torso], (*shirt, 255))
    for shoulder_x, hand_x in [(66, 42), (214, 238)]:
        cv2.line(body, (shoulder_x, 160), (hand_x, 370), (*shirt, 255), 38)
        cv2.circle(body, (hand_x, 395), 17, (120, 145, 190, 255), -1)
    if not has_uniform and rng.random() < 0.4:  # an open jacket
        cv2.rectangle(body, (120, 125), (160, 375), (*rng.choice(_SHIRT_COLORS).tolist(), 255), -1)
    folds = cv2.resize(rng.normal(1, 0.1, (14, 10)), SPRITE_WH, interpolation=cv2.INTER_CUBIC)
    body[..., :3] = (body[..., :3] * folds[..., None]).clip(0, 255)
    return body


def _attach_head(body: ImageArray, head: ImageArray) -> ImageArray:
    width, height = _HEAD_WH
    ellipse = np.zeros((height, width), np.uint8)
    cv2.ellipse(ellipse, (width // 2, height // 2), (42, 57), 0, 0, 360, 255, -1)
    alpha = cv2.blur(ellipse, (5, 5))[..., None] / 255
    sprite = body.copy()
    left = FACE_CENTER_XY[0] - width // 2
    top = FACE_CENTER_XY[1] - height // 2
    region = sprite[top : top + height, left : left + width]
    region[..., :3] = alpha * head + (1 - alpha) * region[..., :3]
    region[..., 3:] = 255 * alpha + (1 - alpha) * region[..., 3:]
    return sprite
