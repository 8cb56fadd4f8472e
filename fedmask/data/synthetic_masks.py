"""Synthetic masks, drawn on unmasked faces from their landmarks, worn correctly or incorrectly.

Landmarks are (5, 2): the eyes, the nose and the mouth corners. The sampling ranges are heuristic,
and lengths are fractions of the face's height unless they say otherwise.
"""

from collections.abc import Iterator
from typing import NamedTuple, cast

import cv2
import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray, IntArray
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.face_crops import extract_labeled_crops
from fedmask.vision.boxes import get_shorter_sides
from fedmask.vision.crops import CROP_SCALE, STORED_CROP_SIZE, extract_crops
from fedmask.vision.images import resize_image
from fedmask.vision.labels import UNLABELED, Label

_MIN_FACE_SIDE = 16
_TOO_HIGH_PROBABILITY = 0.15  # for an incorrect mask; otherwise it is too low
_BELOW_NOSE_PROBABILITY = 0.6  # for a mask that is too low; otherwise it is below the mouth
_IMAGE_TEXTURE_PROBABILITY = 0.3  # so that a classifier cannot detect masks by their smoothness
_STRAP_PROBABILITY = 0.7
_COMMON_COLOR_PROBABILITY = 0.75
_PATTERN_PROBABILITY = 0.2
_STRAP_ALPHA = 200
_MIN_BLUR_SIGMA = 0.4
_COMMON_COLORS_BGR = np.array(
    [
        (235, 205, 160),
        (225, 190, 130),
        (238, 238, 238),
        (215, 218, 215),
        (35, 32, 32),
        (45, 35, 28),
        (200, 210, 150),
    ]
)

_EYES = slice(0, 2)
_NOSE = 2
_MOUTH_CORNERS = slice(3, 5)
_TOP_CORNERS = [0, 4]  # indices into _MaskShape.outline


class _MaskShape(NamedTuple):
    outline: FloatArray  # (10, 2): from the left cheek over the nose, and around the chin
    ears: FloatArray  # (2, 2): the ends of the straps


def extract_crops_with_synthetic_masks(
    image: AnnotatedImage, bgr: ImageArray, *, fraction: float, rng: np.random.Generator
) -> tuple[ImageArray, IntArray]:
    """Return the crops and labels of the labeled faces, followed by synthetic examples.

    A random `fraction` of the unlabeled faces that have landmarks is assumed to be unmasked, and
    each of them yields one crop for each `Label`.
    """
    real_crops, real_labels = extract_labeled_crops(image, bgr)
    is_eligible = (image.label == UNLABELED) & (get_shorter_sides(image.xyxy) >= _MIN_FACE_SIDE)
    is_eligible &= np.isfinite(image.landmarks).all((1, 2))
    is_sampled = is_eligible & (rng.random(len(is_eligible)) < fraction)

    crops = list(real_crops)
    labels = list(real_labels)
    for xyxy, landmarks in zip(image.xyxy[is_sampled], image.landmarks[is_sampled], strict=True):
        for crop, label in _generate_examples(bgr, xyxy, landmarks, rng):
            crops.append(crop)
            labels.append(label)
    crop_shape = real_crops.shape[1:]
    return np.array(crops, np.uint8).reshape(-1, *crop_shape), np.array(labels, np.int64)


def draw_mask(
    bgr: ImageArray,
    xyxy: FloatArray,
    landmarks: FloatArray,
    label: Label,
    rng: np.random.Generator,
    *,
    blur_sigma: float | np.floating = 0.5,
    texture: ImageArray | None = None,
) -> ImageArray:
    """Return `bgr` with a mask of class `label` on the face at `xyxy`. `bgr` is not modified.

    Args:
        blur_sigma: The image's own blur in pixels. The mask gets a similar blur, so that
            sharpness does not reveal the class.
        texture: The mask's pixels, in the shape of `bgr`. By default they are generated.
    """
    if label == Label.no_mask:
        return bgr
    shape = _sample_mask_shape(xyxy, landmarks, label, rng)
    face_height = float(xyxy[3] - xyxy[1])
    coverage = np.zeros(bgr.shape[:2], np.uint8)
    cv2.fillPoly(coverage, [shape.outline.round().astype(np.int32)], 255, cv2.LINE_AA)
    if rng.random() < _STRAP_PROBABILITY:
        _draw_straps(coverage, shape, face_height)

    sigma = max(blur_sigma, _MIN_BLUR_SIGMA) * rng.uniform(0.8, 1.5)
    alpha = cv2.GaussianBlur(coverage, (0, 0), sigma)[..., None] / np.float32(255)
    if texture is None:
        fabric = _generate_fabric(bgr, coverage, face_height, rng)
    else:
        fabric = texture.astype(np.float32)
    blurred_fabric = cv2.GaussianBlur(fabric, (0, 0), sigma)
    blended = bgr + alpha * (blurred_fabric - bgr)
    return cast("ImageArray", blended.clip(0, 255).astype(np.uint8))


def _generate_examples(
    bgr: ImageArray, xyxy: FloatArray, landmarks: FloatArray, rng: np.random.Generator
) -> Iterator[tuple[ImageArray, Label]]:
    """Yield a crop of one unmasked face for each label."""
    crop = extract_crops(bgr, xyxy[None])[0]
    scale = STORED_CROP_SIZE / (CROP_SCALE * (xyxy[2:] - xyxy[:2]).max())
    center = (xyxy[:2] + xyxy[2:]) / 2
    crop_xyxy = ((xyxy.reshape(2, 2) - center) * scale + STORED_CROP_SIZE / 2).ravel()
    crop_landmarks = (landmarks - center) * scale + STORED_CROP_SIZE / 2

    for label in Label:
        mask_xyxy = crop_xyxy
        mask_landmarks = crop_landmarks
        drawn_label = label
        if label == Label.incorrect and rng.random() < _TOO_HIGH_PROBABILITY:
            offset = _sample_upward_offset(crop_xyxy, crop_landmarks, rng)
            mask_xyxy = crop_xyxy + np.tile(offset, 2)
            mask_landmarks = crop_landmarks + offset
            drawn_label = Label.mask
        texture = _sample_texture(bgr, rng) if rng.random() < _IMAGE_TEXTURE_PROBABILITY else None
        example = draw_mask(
            crop, mask_xyxy, mask_landmarks, drawn_label, rng, blur_sigma=scale / 2, texture=texture
        )
        yield example, label


def _sample_upward_offset(
    xyxy: FloatArray, landmarks: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return the (2,) offset that moves a correct mask to the nose, the eyes or the forehead."""
    eyes = landmarks[_EYES].mean(0)
    mouth = landmarks[_MOUTH_CORNERS].mean(0)
    chin = np.array([mouth[0], xyxy[3]])
    above_mouth = (eyes - mouth) * rng.choice([0.25, 0.6, 1.2]) * rng.uniform(0.9, 1.2)
    return np.asarray(mouth - chin + above_mouth)


def _sample_texture(bgr: ImageArray, rng: np.random.Generator) -> ImageArray:
    """Return a random patch of `bgr`, with its channels shuffled so that it rarely is skin."""
    side = min(int(rng.integers(16, 96)), *bgr.shape[:2])
    top, left = rng.integers(np.array(bgr.shape[:2]) - side + 1)
    patch = bgr[top : top + side, left : left + side, rng.permutation(3)]
    return resize_image(np.ascontiguousarray(patch), (STORED_CROP_SIZE, STORED_CROP_SIZE))


def _sample_mask_shape(
    xyxy: FloatArray, landmarks: FloatArray, label: Label, rng: np.random.Generator
) -> _MaskShape:
    eyes = landmarks[_EYES].mean(0)
    nose = landmarks[_NOSE]
    mouth = landmarks[_MOUTH_CORNERS].mean(0)
    height = xyxy[3] - xyxy[1]
    center = (xyxy[:2] + xyxy[2:]) / 2
    # The unit vectors of the face's own axes, which follow its roll.
    down = mouth - eyes + (0, 0.1 * height)
    down /= np.linalg.norm(down) + 1e-6
    across = np.array([down[1], -down[0]])

    # `sag` is the distance by which the top corners are lower than the middle of the top edge.
    chin = mouth + down * max((xyxy[3] - mouth[1]) * rng.uniform(0.95, 1.25), 0.15 * height)
    if label == Label.mask:
        top = nose + (eyes - nose) * rng.uniform(0.35, 0.85)
        sag = rng.uniform(0.03, 0.15)
    elif rng.random() < _BELOW_NOSE_PROBABILITY:
        top = nose + (mouth - nose) * rng.uniform(0.25, 0.7)
        sag = rng.uniform(-0.08, 0.03)
    else:
        top = mouth + (chin - mouth) * rng.uniform(0.2, 0.85)
        chin = chin + down * height * rng.uniform(0.05, 0.2)
        sag = rng.uniform(-0.16, -0.05)

    half_width = (xyxy[2] - xyxy[0]) / 2 * rng.uniform(0.85, 1.03) * across
    cheek_level = center + down * (np.dot(top - center, down) + sag * height)
    jaw_level = (cheek_level + chin) / 2 + down * 0.06 * height
    eye_level = center + down * np.dot(eyes - center, down)
    left_cheek = cheek_level - half_width
    right_cheek = cheek_level + half_width
    chin_curvature = down * 0.03 * height
    outline = np.array(
        [
            left_cheek,
            (left_cheek + top) / 2,
            top,
            (top + right_cheek) / 2,
            right_cheek,
            jaw_level + half_width * 0.88,
            chin + half_width * 0.4 - chin_curvature,
            chin,
            chin - half_width * 0.4 - chin_curvature,
            jaw_level - half_width * 0.88,
        ]
    )
    jitter = rng.normal(0, 0.012 * height, outline.shape)
    ears = np.array([eye_level - half_width * 1.1, eye_level + half_width * 1.1])
    return _MaskShape(outline + jitter, ears)


def _draw_straps(coverage: ImageArray, shape: _MaskShape, face_height: float) -> None:
    thickness = max(1, round(face_height / 70))
    for corner, ear in zip(shape.outline[_TOP_CORNERS], shape.ears, strict=True):
        strap = np.array([corner, ear]).round().astype(np.int32)
        cv2.polylines(coverage, [strap], False, _STRAP_ALPHA, thickness, cv2.LINE_AA)


def _generate_fabric(
    bgr: ImageArray, coverage: ImageArray, face_height: float, rng: np.random.Generator
) -> FloatArray:
    """Return pleated or patterned fabric in the shape of `bgr`, lit like the face below it."""
    if rng.random() < _COMMON_COLOR_PROBABILITY:
        color = rng.choice(_COMMON_COLORS_BGR) + rng.normal(0, 8, 3)
    else:
        color = rng.uniform(10, 245, 3)
    shading = _sample_shading(bgr, coverage, face_height, rng)
    pattern = _sample_pattern(bgr, face_height, rng)
    return np.asarray((color + pattern) * shading[..., None], np.float32)


def _sample_shading(
    bgr: ImageArray, coverage: ImageArray, face_height: float, rng: np.random.Generator
) -> FloatArray:
    """Return (height, width) gains, from the face's lighting, its exposure and the pleats."""
    gray = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY).astype(np.float32) + 10
    skin_brightness = cv2.mean(gray, coverage)[0] + 1
    kernel_side = int(face_height / 4) + 1
    relative_brightness = cv2.blur(gray, (kernel_side, kernel_side)) / skin_brightness
    shading: FloatArray = np.asarray(relative_brightness ** rng.uniform(0.3, 0.8), np.float32)
    shading *= min((skin_brightness / 140) ** 0.7, 1.05) * rng.uniform(0.8, 1.1)

    row_positions = np.arange(len(bgr))[:, None] / face_height
    pleat_amplitude = rng.uniform(0, 0.08)
    pleat_frequency = rng.uniform(35, 70)
    pleat_phase = rng.uniform(0, 6)
    shading *= 1 + pleat_amplitude * np.sin(row_positions * pleat_frequency + pleat_phase)
    return shading


def _sample_pattern(bgr: ImageArray, face_height: float, rng: np.random.Generator) -> FloatArray:
    """Return smooth color noise in the shape of `bgr`: a strong print, or a faint mottling."""
    if rng.random() < _PATTERN_PROBABILITY:
        cells_per_face = rng.uniform(10, 30)
        noise_std = 45
    else:
        cells_per_face = 6
        noise_std = 7
    height, width = bgr.shape[:2]
    cell_count = int(height / face_height * cells_per_face) + 2
    cells = rng.normal(0, noise_std, (cell_count, cell_count, 1)) * rng.uniform(0.6, 1.4, 3)
    pattern = cv2.resize(cells.astype(np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
    return cast("FloatArray", pattern)
