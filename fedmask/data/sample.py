"""A synthetic dataset: copies of one public-domain portrait, with synthetic masks.

The portrait, of Grace Hopper, is a work of the United States Navy that ships with matplotlib.
"""

from functools import cache
from importlib.metadata import distribution
from itertools import cycle, islice
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import cv2
import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray, IntArray
from fedmask.common.filesystem import write_atomic
from fedmask.data.face_crops import FaceCrops
from fedmask.data.synthetic_masks import draw_mask
from fedmask.vision.crops import CROP_SCALE, STORED_CROP_SIZE
from fedmask.vision.images import read_image, resize_image, write_image
from fedmask.vision.labels import Label

_ROW_COUNT = 2
_COLUMN_COUNT = 4
_CELL_SIZE = 160
_PORTRAIT_WH = (256, 300)
_PORTRAIT_FILE = "matplotlib/mpl-data/sample_data/grace_hopper.jpg"
# The face in the portrait at `_PORTRAIT_WH`.
_FACE_XYXY = np.array([86.04, 59.35, 177.78, 165.33], np.float32)
_LANDMARKS = np.array(
    [(109.67, 101.67), (152.12, 97.49), (133.91, 120.56), (118.03, 138.24), (154.03, 134.48)],
    np.float32,
)
_FLIP_PROBABILITY = 0.5
_CROP_SOURCE_SCALE = 0.5  # of `_PORTRAIT_WH`; drawing a mask is slow on more pixels
# Incorrect masks are rare, as in real data. Otherwise a bias toward them would look like a gain.
_CROP_LABELS = (Label.incorrect, *(Label.no_mask, Label.mask) * 7)


def read_portrait() -> ImageArray:
    """Return the portrait as (600, 512, 3) BGR."""
    # Importing matplotlib would create its cache in the home directory, which a service lacks.
    return read_image(Path(str(distribution("matplotlib").locate_file(_PORTRAIT_FILE))))


def write_sample(directory: Path, image_count: int, seed: int = 0) -> None:
    """Write images of eight faces each as `crowd-NNN.jpg`, with Pascal VOC annotations."""
    rng = np.random.default_rng(seed)
    portrait = resize_image(read_portrait(), _PORTRAIT_WH)
    for index in range(image_count):
        image = _create_background(rng)
        annotation = Element("annotation")
        for row, column in np.ndindex(_ROW_COUNT, _COLUMN_COUNT):
            label = Label(int(rng.integers(len(Label))))
            masked_portrait = draw_mask(portrait, _FACE_XYXY, _LANDMARKS, label, rng)
            cell_xy = np.array([column, row]) * _CELL_SIZE
            pasted_xyxy = _paste_portrait(image, masked_portrait, cell_xy, rng)
            _add_voc_object(annotation, label, pasted_xyxy)
        write_image(directory / f"crowd-{index:03}.jpg", image)
        write_atomic(directory / f"crowd-{index:03}.xml", tostring(annotation))


def generate_sample_portrait(
    label: Label, scale: float, rng: np.random.Generator
) -> tuple[ImageArray, FloatArray]:
    """Return the portrait with a random mask of class `label`, and its face's (4,) box.

    At a `scale` of 1, the face is about 100 pixels high.
    """
    xyxy = scale * _FACE_XYXY
    return draw_mask(_read_scaled_portrait(scale), xyxy, scale * _LANDMARKS, label, rng), xyxy


def generate_sample_crops(face_count: int, seed: int = 0) -> FaceCrops:
    """Return difficult crops: turned, partly occluded, and with the low quality of distant faces.

    The sampling ranges are heuristic. They put many faces near a classifier's decision boundary,
    so that its accuracy on them responds to small changes.
    """
    rng = np.random.default_rng(seed)
    groups = []
    for label in islice(cycle(_CROP_LABELS), face_count):
        crop = _warp_face(*generate_sample_portrait(label, _CROP_SOURCE_SCALE, rng), rng)
        _draw_occlusion(crop, rng)
        groups.append((_degrade_crop(crop, rng)[None], np.array([label])))
    return FaceCrops.concatenate(groups)


@cache
def _read_scaled_portrait(scale: float) -> ImageArray:
    width, height = (round(scale * side) for side in _PORTRAIT_WH)
    return resize_image(read_portrait(), (width, height))


def _warp_face(portrait: ImageArray, xyxy: FloatArray, rng: np.random.Generator) -> ImageArray:
    """Crop the face with a random rotation, scale, foreshortening, offset and flip."""
    center = (xyxy[:2] + xyxy[2:]) / 2
    scale = STORED_CROP_SIZE / (CROP_SCALE * float((xyxy[2:] - xyxy[:2]).max()))
    rotation = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 15), scale * rng.uniform(0.8, 1.3))
    flip = -1 if rng.random() < _FLIP_PROBABILITY else 1
    linear = rotation[:, :2] * [flip * rng.uniform(0.6, 1.1), 1]
    offset = STORED_CROP_SIZE * rng.normal(0.5, 0.06, 2) - linear @ center
    size_wh = (STORED_CROP_SIZE, STORED_CROP_SIZE)
    crop = cv2.warpAffine(portrait, np.column_stack([linear, offset]), size_wh)
    return np.asarray(crop, np.uint8)


def _draw_occlusion(crop: ImageArray, rng: np.random.Generator) -> None:
    """Draw an ellipse beside the center, in the color of a random pixel."""
    center = STORED_CROP_SIZE * np.array([rng.choice([0.2, 0.8]), rng.uniform(0.4, 1)])
    axes = STORED_CROP_SIZE * rng.uniform(0.1, 0.6, 2)
    row, column = rng.integers(STORED_CROP_SIZE, size=2)
    ellipse = (center.tolist(), axes.tolist(), rng.uniform(0, 180))
    cv2.ellipse(crop, ellipse, crop[row, column].tolist(), cv2.FILLED)


def _degrade_crop(crop: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Apply a random resolution, exposure, white balance, saturation and noise."""
    side = round(np.exp(rng.uniform(np.log(9), np.log(40))))
    pixels = resize_image(crop, (side, side)) / 255
    gray = pixels.mean(2, keepdims=True)
    pixels = (gray + rng.uniform(0.4, 1.1) * (pixels - gray)).clip(0, 1)
    pixels = pixels ** rng.uniform(0.6, 1.5) * rng.uniform(0.5, 1.1) * rng.uniform(0.9, 1.1, 3)
    pixels += rng.uniform(0, 0.15) + rng.normal(0, rng.uniform(0, 0.02), pixels.shape)
    degraded = (255 * pixels).clip(0, 255).astype(np.uint8)
    return resize_image(degraded, (STORED_CROP_SIZE, STORED_CROP_SIZE))


def _create_background(rng: np.random.Generator) -> ImageArray:
    """Interpolate a grid of random colors to the full image size."""
    colors = rng.uniform(60, 220, (3, 4, 3)).astype(np.uint8)
    return resize_image(colors, (_COLUMN_COUNT * _CELL_SIZE, _ROW_COUNT * _CELL_SIZE))


def _paste_portrait(
    image: ImageArray,
    portrait: ImageArray,
    cell_xy: IntArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Paste an augmented `portrait` into the cell at `cell_xy`, and return its face's box."""
    scale = rng.uniform(0.7, 1) * _CELL_SIZE / max(_PORTRAIT_WH)
    width, height = (round(side * scale) for side in _PORTRAIT_WH)
    brightness = rng.uniform(0.8, 1.15)
    channel_gains = rng.uniform(0.93, 1.07, 3)
    patch = resize_image(portrait, (width, height)) * brightness * channel_gains
    xyxy = _FACE_XYXY * scale
    if rng.random() < _FLIP_PROBABILITY:
        patch = np.fliplr(patch)
        xyxy[[0, 2]] = width - xyxy[[2, 0]]
    offset_xy = rng.integers(0, [_CELL_SIZE - width + 1, _CELL_SIZE - height + 1])
    x, y = (cell_xy + offset_xy).astype(int)
    image[y : y + height, x : x + width] = patch.clip(0, 255)
    return np.asarray(xyxy + np.tile([x, y], 2))


def _add_voc_object(annotation: Element, label: Label, xyxy: FloatArray) -> None:
    voc_object = SubElement(annotation, "object")
    SubElement(voc_object, "name").text = label.name
    box = SubElement(voc_object, "bndbox")
    for tag, coordinate in zip(("xmin", "ymin", "xmax", "ymax"), xyxy, strict=True):
        SubElement(box, tag).text = f"{coordinate:.0f}"
