"""The colors of a person's mask and clothing, which are held in memory only.

A descriptor has color quantiles and no spatial layout, so it cannot recognize a face.
"""

import math
from collections import deque
from typing import Self

import cv2
import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, ImageArray, IntArray
from fedmask_client.cameras.tracking.motion import compute_face_sides

MASK_BAND = 0
_CHEST_BAND = 1
_WAIST_BAND = 2

# Each band's half width, top and bottom, in face sides from the middle of the chin.
_BANDS = np.array(
    [
        (0.25, -0.45, -0.12),  # where a mask is worn
        (0.6, 0.4, 1.2),  # the chest
        (0.6, 1.4, 2.4),  # the waist
    ]
)
_COLUMN_OFFSETS = np.linspace(-_BANDS[:, 0], _BANDS[:, 0], 8, axis=1)[:, None, :]
_ROW_OFFSETS = np.linspace(_BANDS[:, 1], _BANDS[:, 2], 4, axis=1)[:, :, None]
_BAND_SAMPLE_COUNT = 8 * 4
_QUANTILES = np.array([0.15, 0.38, 0.62, 0.85])
_MIN_VISIBLE_FRACTION = 0.35
# Lighting multiplies the lightness, so its logarithm changes equally for dark and light colors.
_LOG_LIGHTNESS_WEIGHT = 35
_LIGHTNESS_OFFSET = 40  # keeps the noise of black from dominating
_BODY_HALF_WIDTH = 1.3  # in face sides

_AVERAGE_GAIN = 0.3
_GALLERY_INTERVAL_SECONDS = 0.3
_GALLERY_SIZE = 8
_GALLERY_QUANTILE = 0.1  # A low quantile ignores the samples in which the band was occluded.


def describe_appearance(bgr: ImageArray, xyxy: FloatArray, occluder_xyxy: FloatArray) -> FloatArray:
    """Return (n, 3, 12) quantiles of Lab colors, for the three bands of n faces.

    A band is NaN if most of it is outside the frame, blacked out, or behind the body of a larger
    face among the (m, 4) `occluder_xyxy`. n must be positive.
    """
    height, width = bgr.shape[:2]
    chin_x, chin_y, sides = _measure_faces(xyxy)[..., None, None, None]
    columns = (chin_x + sides * _COLUMN_OFFSETS).astype(int)
    rows = (chin_y + sides * _ROW_OFFSETS).astype(int)
    pixels = bgr[rows.clip(0, height - 1), columns.clip(0, width - 1)]
    is_visible = (rows < height) & (columns >= 0) & (columns < width) & pixels.any(-1)
    is_occluded = _find_occluded_samples(columns, rows, sides, occluder_xyxy)
    is_visible[:, _CHEST_BAND:] &= ~is_occluded[:, _CHEST_BAND:]
    is_visible = is_visible.reshape(-1, _BAND_SAMPLE_COUNT)

    lab = cv2.cvtColor(pixels.reshape(-1, _BAND_SAMPLE_COUNT, 3), cv2.COLOR_BGR2Lab).astype(
        np.float32
    )
    lab[..., 0] = _LOG_LIGHTNESS_WEIGHT * np.log(lab[..., 0] + _LIGHTNESS_OFFSET)
    lab[~is_visible] = np.nan  # which sorts last
    lab.sort(axis=1)
    visible_counts = is_visible.sum(1)
    ranks = (visible_counts[:, None] * _QUANTILES).astype(int)
    quantiles = lab[np.arange(len(lab))[:, None], ranks]
    quantiles[visible_counts < _MIN_VISIBLE_FRACTION * _BAND_SAMPLE_COUNT] = np.nan
    return np.asarray(quantiles.reshape(len(xyxy), len(_BANDS), -1))


def compute_band_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the (n, m, 3) distances between descriptors; NaN where a band is not in both.

    Each is the Wasserstein distance of a channel, summed over the channels.
    """
    return np.asarray(abs(first[:, None] - second).sum(-1) / len(_QUANTILES))


def _measure_faces(xyxy: FloatArray) -> FloatArray:
    """Return (3, n): the x and y of each chin, and each face's side."""
    return np.array([(xyxy[:, 0] + xyxy[:, 2]) / 2, xyxy[:, 3], compute_face_sides(xyxy)])


def _find_occluded_samples(
    columns: IntArray, rows: IntArray, sides: FloatArray, occluder_xyxy: FloatArray
) -> BoolArray:
    chin_x, chin_y, occluder_sides = _measure_faces(occluder_xyxy)
    is_nearer = occluder_sides > sides[..., None]
    covers_column = is_nearer & (
        abs(columns[..., None] - chin_x) < _BODY_HALF_WIDTH * occluder_sides
    )
    covers_row = rows[..., None] > chin_y
    return np.asarray((covers_column & covers_row).any(-1))


def combine_torso_bands(band_distances: FloatArray) -> FloatArray:
    """Reduce the last axis to one distance. The closer band dominates: the other may be hidden."""
    chest = band_distances[..., _CHEST_BAND]
    waist = band_distances[..., _WAIST_BAND]
    return np.asarray(0.75 * np.fmin(chest, waist) + 0.25 * np.fmax(chest, waist))


class AppearanceGallery:
    """The first and the latest descriptors of one track.

    Attributes:
        latest: The descriptor that was added last.
        average: The exponential moving average of the descriptors.
    """

    def __init__(self, descriptor: FloatArray) -> None:
        self.latest = descriptor
        self.average = descriptor
        self._first: list[FloatArray] = []
        self._recent: deque[FloatArray] = deque(maxlen=_GALLERY_SIZE)
        self._next_sample_time = -math.inf

    def add_descriptor(self, descriptor: FloatArray, now: float) -> None:
        """Record one row of `describe_appearance`."""
        self.latest = descriptor
        blended = self.average + _AVERAGE_GAIN * (descriptor - self.average)
        self.average = np.where(np.isnan(blended), np.fmax(self.average, descriptor), blended)
        if now >= self._next_sample_time:
            self._next_sample_time = now + _GALLERY_INTERVAL_SECONDS
            samples = self._first if len(self._first) < _GALLERY_SIZE // 2 else self._recent
            samples.append(descriptor.copy())

    def prepend(self, earlier: Self) -> None:
        """Take over the samples of the same person's `earlier` track."""
        samples = [*earlier._recent, *self._first, *self._recent]
        self._recent = deque(samples, maxlen=_GALLERY_SIZE)
        self._first = earlier._first

    def get_descriptors(self) -> FloatArray:
        """Return the samples and their average."""
        return np.array([*self._first, *self._recent, self.average])

    def measure_distances(self, descriptors: FloatArray) -> tuple[float, float]:
        """Return the mask's and the torso's distance to `descriptors`; NaN where it is unknown."""
        pairs = compute_band_distances(self.get_descriptors(), descriptors).reshape(-1, len(_BANDS))
        ranks = (np.isfinite(pairs).sum(0) * _GALLERY_QUANTILE).astype(int)
        distances = np.sort(pairs, axis=0)[ranks, np.arange(len(_BANDS))]
        return float(distances[MASK_BAND]), float(combine_torso_bands(distances))
