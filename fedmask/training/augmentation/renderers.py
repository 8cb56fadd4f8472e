"""Rendering a mosaic layout to pixels, with OpenCV or from images held in a GPU's memory."""

from collections.abc import Sequence
from typing import Protocol

import cv2
import numpy as np
import torch
from torch import Tensor

from fedmask.common.arrays import ImageArray
from fedmask.common.issues import IssueCollector
from fedmask.common.resources import get_available_memory_bytes
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.decoding import decode_images
from fedmask.training.acceleration import copy_to_device
from fedmask.training.augmentation.mosaic import MosaicLayout
from fedmask.vision.images import read_image

# The fractions of the free memory that decoded images may use
_HOST_MEMORY_FRACTION = 0.6
_GPU_MEMORY_FRACTION = 0.5

_PROGRESS_TITLE = "Reading images"


class MosaicRenderer(Protocol):
    """Renders layouts whose image indices refer to `images`, the images that could be decoded."""

    images: list[AnnotatedImage]

    def render_layout(self, layout: MosaicLayout) -> Tensor:
        """Return the (n, 3, size, size) 8-bit BGR samples."""


def create_renderer(
    images: Sequence[AnnotatedImage],
    size: int,
    device: torch.device,
    issues: IssueCollector,
    *,
    compile: bool = False,
) -> MosaicRenderer:
    """Create a `DeviceRenderer` if `images` fit in a GPU's memory, or else an `OpenCvRenderer`."""
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        if 3 * _count_pixels(images) < _GPU_MEMORY_FRACTION * free_bytes:
            return DeviceRenderer(images, size, device, issues, compile=compile)
    return OpenCvRenderer(images, size, issues)


class OpenCvRenderer:
    """Renders on the CPU. Images that do not fit in its cache are decoded on each use."""

    def __init__(self, images: Sequence[AnnotatedImage], size: int, issues: IssueCollector) -> None:
        self.images: list[AnnotatedImage] = []
        self._size = size
        self._cache: list[ImageArray | None] = []
        free_bytes = _HOST_MEMORY_FRACTION * get_available_memory_bytes()
        for image, bgr in decode_images(images, _PROGRESS_TITLE, issues):
            free_bytes -= bgr.nbytes
            self.images.append(image)
            self._cache.append(bgr if free_bytes > 0 else None)

    def render_layout(self, layout: MosaicLayout) -> Tensor:
        """Return the (n, 3, size, size) 8-bit BGR samples."""
        samples = np.zeros((len(layout.image_index), self._size, self._size, 3), np.uint8)
        for sample, tile in np.ndindex(layout.image_index.shape):
            split_x, split_y = layout.split_xy[sample].tolist()
            tile_row, tile_column = divmod(tile, 2)
            left, right = (split_x, self._size) if tile_column else (0, split_x)
            top, bottom = (split_y, self._size) if tile_row else (0, split_y)
            if right == left or bottom == top:
                continue
            matrix = layout.sample_to_image[sample, tile].copy()
            # OpenCV's origin is the center of the first pixel; the layout's is its corner.
            matrix[:, 2] = matrix @ (left + 0.5, top + 0.5, 1) - 0.5
            samples[sample, top:bottom, left:right] = cv2.warpAffine(
                self._load_image(int(layout.image_index[sample, tile])),
                matrix,
                (right - left, bottom - top),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            )
        return torch.from_numpy(samples).permute(0, 3, 1, 2)

    def _load_image(self, index: int) -> ImageArray:
        cached = self._cache[index]
        return read_image(self.images[index].path) if cached is None else cached


class DeviceRenderer:
    """Holds all images in one flat tensor on `device`, and renders a whole batch by indexing it."""

    def __init__(
        self,
        images: Sequence[AnnotatedImage],
        size: int,
        device: torch.device,
        issues: IssueCollector,
        *,
        compile: bool = False,
    ) -> None:
        self.images: list[AnnotatedImage] = []
        self._size = size
        self._device = device
        self._pixels = torch.empty((_count_pixels(images), 3), dtype=torch.uint8, device=device)
        extents = []
        start = 0
        for image, bgr in decode_images(images, _PROGRESS_TITLE, issues):
            height, width = bgr.shape[:2]
            stop = start + height * width
            self._pixels[start:stop] = torch.from_numpy(bgr).view(-1, 3)
            extents.append((start, width, height))
            self.images.append(image)
            start = stop
        self._extents = np.array(extents, np.int64)
        self._interpolate_tiles = (
            torch.compile(_interpolate_tiles, dynamic=False) if compile else _interpolate_tiles
        )

    def render_layout(self, layout: MosaicLayout) -> Tensor:
        """Return the (n, 3, size, size) 8-bit BGR samples."""
        samples = self._interpolate_tiles(
            self._pixels,
            copy_to_device(self._extents[layout.image_index], self._device),
            copy_to_device(layout.sample_to_image, self._device),
            copy_to_device(layout.split_xy, self._device),
            self._size,
        )
        return samples.permute(0, 3, 1, 2)


def _count_pixels(images: Sequence[AnnotatedImage]) -> int:
    return sum(image.size_wh[0] * image.size_wh[1] for image in images)


def _interpolate_tiles(
    pixels: Tensor, extents: Tensor, sample_to_image: Tensor, split_xy: Tensor, size: int
) -> Tensor:
    """Render (n, size, size, 3) samples by bilinear interpolation, black outside each image.

    `extents` is (n, 4, 3): the offset in `pixels`, the width and the height of each tile's image.
    """
    x = torch.arange(size, device=pixels.device) + 0.5
    y = x[:, None]
    tile_column = (x > split_xy[:, 0, None, None]).long()
    tile_row = (y > split_xy[:, 1, None, None]).long()
    tile = tile_column + 2 * tile_row
    sample = torch.arange(len(extents), device=pixels.device)[:, None, None]
    start = extents[sample, tile, 0]
    width = extents[sample, tile, 1]
    height = extents[sample, tile, 2]
    image_x, image_y = (
        axis[sample, tile, 0] * x + axis[sample, tile, 1] * y + axis[sample, tile, 2] - 0.5
        for axis in sample_to_image.unbind(2)
    )
    total = torch.zeros((), device=pixels.device)
    for column in (image_x.floor(), image_x.floor() + 1):
        for row in (image_y.floor(), image_y.floor() + 1):
            inside_mask = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            weight = (1 - (image_x - column).abs()) * (1 - (image_y - row).abs()) * inside_mask
            index = start + (row.long() * width + column.long()) * inside_mask
            total = total + pixels[index] * weight[..., None]
    return total.round().to(torch.uint8)
