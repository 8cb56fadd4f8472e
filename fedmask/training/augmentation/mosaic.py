"""The geometry of mosaic augmentation: which image each tile shows, and where its faces are.

A sample is a square of four tiles that meet at a split point. Without mosaic, the split point is
the bottom right corner, and the first tile fills the sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, IntArray
from fedmask.data.annotations import AnnotatedImage, AnnotationFormat
from fedmask.training.augmentation.parameters import MosaicAugmentation, sample_zooms
from fedmask.vision.boxes import get_box_sizes, get_shorter_sides

TILES_PER_SAMPLE = 4

# For each tile, whether it lies to the right of the split point, and whether it lies below it.
_IS_AFTER_SPLIT = np.array([[False, False], [True, False], [False, True], [True, True]])
_SPLIT_RANGE = (0.25, 0.75)  # of the sample's side

# Most images stay upright. A few rotate far, to imitate people who lie or lean.
_ROTATION_MULTIPLIERS = (0, 1, 4)
_ROTATION_PROBABILITIES = (0.6, 0.35, 0.05)
_MAX_FOCUS_OFFSET = 0.8  # from a face to the tile's center, as a fraction of half the tile

_MIN_FACE_SIDE = 2.5  # pixels
_MIN_VISIBLE_FRACTION = 0.4  # of a face's area
_MIRRORED_LANDMARK_ORDER = [1, 0, 2, 4, 3]

# An image's sampling weight counts its faces from this fraction of its long side, up to a limit.
_MIN_COUNTED_FACE_FRACTION = 0.015
_MAX_COUNTED_FACES = 16


@dataclass(frozen=True)
class MosaicFaces:
    """The f faces that are visible in a batch, in the coordinates of their samples.

    Attributes:
        sample_index: (f,) the sample that shows each face.
        xyxy: (f, 4) boxes.
        landmarks: (f, 5, 2), NaN if unknown.
        label: (f,) classes.
    """

    sample_index: IntArray
    xyxy: FloatArray
    landmarks: FloatArray
    label: IntArray


@dataclass(frozen=True)
class MosaicLayout:
    """The layout of n samples.

    Attributes:
        image_index: (n, 4) the image that each tile shows.
        sample_to_image: (n, 4, 2, 3) affine maps from sample coordinates to each tile's image.
        split_xy: (n, 2) the points at which the tiles meet.
        is_fully_labeled: (n,) whether every face in the sample has a box.
        faces: The boxes.
    """

    image_index: IntArray
    sample_to_image: FloatArray
    split_xy: IntArray
    is_fully_labeled: BoolArray
    faces: MosaicFaces


class _Tiles(NamedTuple):
    """All t tiles of a batch: their (t,) images, and their (t, 2) corners in the sample."""

    image_index: IntArray
    top_left: IntArray
    bottom_right: IntArray


class _AffineMaps(NamedTuple):
    """The (t, 2, 2) and (t, 2) parts of each tile's map from image to sample coordinates."""

    linear: FloatArray
    offset: FloatArray


class MosaicSampler:
    """Samples random layouts of `images`, for samples whose side is `size` pixels."""

    def __init__(
        self, images: Sequence[AnnotatedImage], size: int, augmentation: MosaicAugmentation
    ) -> None:
        self._size = size
        self._augmentation = augmentation
        self._image_sizes = np.array([image.size_wh for image in images], float)
        self._sampling_weights = np.array([_compute_sampling_weight(image) for image in images])

        self._face_counts = np.array([len(image.xyxy) for image in images])
        self._first_face_indices = self._face_counts.cumsum() - self._face_counts
        # The extra row keeps the first face index valid for a last image without faces.
        self._xyxy = np.concatenate([image.xyxy for image in images] + [np.zeros((1, 4))])
        self._landmarks = np.concatenate([image.landmarks for image in images])
        self._labels = np.concatenate([image.label for image in images])

        is_fully_labeled = _find_fully_labeled_images(images)
        self._partly_labeled_pool = np.flatnonzero(~is_fully_labeled)
        self._fully_labeled_pool = np.flatnonzero(is_fully_labeled)
        partly_labeled_weight = self._compute_pool_weight(self._partly_labeled_pool)
        fully_labeled_weight = self._compute_pool_weight(self._fully_labeled_pool)
        total_weight = partly_labeled_weight + fully_labeled_weight
        self._fully_labeled_probability = fully_labeled_weight / total_weight

    def sample_layout(self, sample_count: int, rng: np.random.Generator) -> MosaicLayout:
        """Sample the layout of one batch."""
        is_fully_labeled = rng.random(sample_count) < self._fully_labeled_probability
        image_index = self._sample_images(is_fully_labeled, rng)
        split_xy = (rng.uniform(*_SPLIT_RANGE, (sample_count, 2)) * self._size).astype(np.int64)
        split_xy[rng.random(sample_count) >= self._augmentation.mosaic_probability] = self._size
        tiles = _Tiles(
            image_index=image_index.ravel(),
            top_left=np.where(_IS_AFTER_SPLIT, split_xy[:, None], 0).reshape(-1, 2),
            bottom_right=np.where(_IS_AFTER_SPLIT, self._size, split_xy[:, None]).reshape(-1, 2),
        )

        image_to_sample = self._sample_transforms(tiles, rng)
        inverse = np.linalg.inv(image_to_sample.linear)
        sample_to_image = np.concatenate([inverse, -inverse @ image_to_sample.offset[..., None]], 2)
        return MosaicLayout(
            image_index=image_index,
            sample_to_image=sample_to_image.reshape(-1, TILES_PER_SAMPLE, 2, 3),
            split_xy=split_xy,
            is_fully_labeled=is_fully_labeled,
            faces=self._transform_faces(tiles, image_to_sample),
        )

    def _compute_pool_weight(self, pool: IntArray) -> float:
        return float(np.sqrt(self._face_counts[pool].sum() + len(pool)))

    def _sample_images(self, is_fully_labeled: BoolArray, rng: np.random.Generator) -> IntArray:
        """Sample (n, 4) image indices. All tiles of one sample come from the same pool."""
        image_index = np.empty((len(is_fully_labeled), TILES_PER_SAMPLE), np.int64)
        for pool, uses_pool in (
            (self._partly_labeled_pool, ~is_fully_labeled),
            (self._fully_labeled_pool, is_fully_labeled),
        ):
            if len(pool):
                weights = self._sampling_weights[pool]
                shape = (uses_pool.sum(), TILES_PER_SAMPLE)
                image_index[uses_pool] = rng.choice(pool, shape, p=weights / weights.sum())
        return image_index

    def _sample_transforms(self, tiles: _Tiles, rng: np.random.Generator) -> _AffineMaps:
        """Sample each tile's zoom, rotation, flip and translation."""
        tile_count = len(tiles.image_index)
        zoom = sample_zooms(self._augmentation.zoom_range, tile_count, rng)
        scale = self._size * zoom / self._image_sizes[tiles.image_index].max(1)
        multiplier = rng.choice(_ROTATION_MULTIPLIERS, tile_count, p=_ROTATION_PROBABILITIES)
        max_angle = np.radians(multiplier * self._augmentation.rotation_degrees)
        angle = max_angle * rng.uniform(-1, 1, tile_count)
        flip_sign = rng.choice([-1, 1], tile_count)
        cos = scale * np.cos(angle)
        sin = scale * np.sin(angle)
        linear = np.stack([cos * flip_sign, -sin, sin * flip_sign, cos], 1).reshape(-1, 2, 2)

        focus_xy = self._sample_focus_points(tiles, scale, rng)
        tile_centers = (tiles.top_left + tiles.bottom_right) / 2
        return _AffineMaps(linear, tile_centers - (linear @ focus_xy[..., None])[..., 0])

    def _sample_focus_points(
        self, tiles: _Tiles, scale: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Sample the (t, 2) image point at each tile's center: near a face, or anywhere.

        The tile stays inside the image, or the image inside the tile if the image is smaller.
        """
        tile_count = len(tiles.image_index)
        face_counts = self._face_counts[tiles.image_index]
        face_index = self._first_face_indices[tiles.image_index] + rng.integers(face_counts.clip(1))
        half_view = (tiles.bottom_right - tiles.top_left) / 2 / scale[:, None]
        jitter = half_view * rng.uniform(-_MAX_FOCUS_OFFSET, _MAX_FOCUS_OFFSET, (tile_count, 2))
        near_face = _get_box_centers(self._xyxy[face_index]) + jitter

        image_sizes = self._image_sizes[tiles.image_index]
        min_xy, max_xy = np.sort([half_view, image_sizes - half_view], axis=0)
        focuses_face = rng.random(tile_count) < self._augmentation.face_focus_probability
        focuses_face &= face_counts > 0
        anywhere = rng.uniform(min_xy, max_xy)
        return np.where(focuses_face[:, None], near_face.clip(min_xy, max_xy), anywhere)

    def _transform_faces(self, tiles: _Tiles, image_to_sample: _AffineMaps) -> MosaicFaces:
        """Map each tile's faces into its sample, and drop those that are tiny or mostly cut off."""
        linear, offset = image_to_sample
        tile_index, face_index = self._list_faces(tiles)
        source_xyxy = self._xyxy[face_index]
        centers = np.einsum("fij,fj->fi", linear[tile_index], _get_box_centers(source_xyxy))
        centers += offset[tile_index]
        # A face is closer to an ellipse than to a rectangle, so rotation barely enlarges its box.
        source_half_wh = get_box_sizes(source_xyxy) / 2
        half_wh = np.sqrt(np.einsum("fij,fj->fi", linear[tile_index] ** 2, source_half_wh**2))
        corners = np.stack([centers - half_wh, centers + half_wh], 1)
        corners = corners.clip(
            tiles.top_left[tile_index, None], tiles.bottom_right[tile_index, None]
        )

        visible_wh = corners[:, 1] - corners[:, 0]
        is_kept = visible_wh.min(1) >= _MIN_FACE_SIDE
        is_kept &= visible_wh.prod(1) >= _MIN_VISIBLE_FRACTION * (2 * half_wh).prod(1)
        tile_index = tile_index[is_kept]
        face_index = face_index[is_kept]

        landmarks = self._landmarks[face_index] @ linear[tile_index].transpose(0, 2, 1)
        landmarks += offset[tile_index, None]
        is_mirrored = (np.linalg.det(linear) < 0)[tile_index]
        landmarks[is_mirrored] = landmarks[is_mirrored][:, _MIRRORED_LANDMARK_ORDER]
        return MosaicFaces(
            sample_index=tile_index // TILES_PER_SAMPLE,
            xyxy=corners[is_kept].reshape(-1, 4),
            landmarks=landmarks,
            label=self._labels[face_index],
        )

    def _list_faces(self, tiles: _Tiles) -> tuple[IntArray, IntArray]:
        """Return a tile index and a face index for each face in the image of each nonempty tile."""
        is_nonempty = (tiles.bottom_right > tiles.top_left).all(1)
        face_counts = np.where(is_nonempty, self._face_counts[tiles.image_index], 0)
        tile_index = np.repeat(np.arange(len(face_counts)), face_counts)
        first_rows = face_counts.cumsum() - face_counts
        index_in_image = np.arange(len(tile_index)) - first_rows[tile_index]
        return tile_index, self._first_face_indices[tiles.image_index][tile_index] + index_in_image


def _find_fully_labeled_images(images: Sequence[AnnotatedImage]) -> BoolArray:
    """Return which images are assumed to have a box for every face.

    WIDER FACE has; mask datasets often omit faces. Without WIDER FACE, all images count as fully
    labeled, because they are then the only source of background examples.
    """
    is_wider = np.array([image.format == AnnotationFormat.WIDER for image in images])
    return is_wider if is_wider.any() else np.ones_like(is_wider)


def _compute_sampling_weight(image: AnnotatedImage) -> float:
    """Weight an image by the root of its face count, since a sample shows only part of a group."""
    is_counted = get_shorter_sides(image.xyxy) >= _MIN_COUNTED_FACE_FRACTION * max(image.size_wh)
    return float(np.sqrt(is_counted.sum().clip(1, _MAX_COUNTED_FACES)))


def _get_box_centers(xyxy: FloatArray) -> FloatArray:
    return np.asarray((xyxy[:, :2] + xyxy[:, 2:]) / 2)
