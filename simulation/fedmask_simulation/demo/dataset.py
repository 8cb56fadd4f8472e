"""The demo's faces: as infrared cameras see them, and for the test also in daylight."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray, IntArray
from fedmask.common.errors import DataError
from fedmask.common.hashing import compute_sha256
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.decoding import decode_images
from fedmask.data.face_crops import MIN_TRAINING_SIDE, FaceCrops
from fedmask.data.sample import generate_sample_portrait
from fedmask.vision.boxes import get_shorter_sides
from fedmask.vision.crops import extract_crops
from fedmask.vision.images import resize_image
from fedmask.vision.labels import UNLABELED, Label
from fedmask_simulation.experiments.conditions import apply_infrared


class DatasetSize(NamedTuple):
    """The number of images at each site and in the test set."""

    images_per_site: int
    test_image_count: int

    def count_images(self, site_count: int) -> int:
        """Return the total for `site_count` sites."""
        return site_count * self.images_per_site + self.test_image_count


SAMPLE_SIZE = DatasetSize(images_per_site=200, test_image_count=400)
MAX_DATA_SIZE = DatasetSize(images_per_site=400, test_image_count=1000)

_SAMPLE_LABELS = (Label.no_mask, Label.mask)
_SAMPLE_SCALE = 0.28  # The face is then 30 pixels high, like that of a distant person.
_MAX_FRAME_SIDE = 1280  # It bounds the time for an image of DATA.


@dataclass(frozen=True, kw_only=True)
class DemoDataset:
    """Faces with one group for each image. No site has an image of the test set.

    Attributes:
        site_faces: Each site's infrared faces.
        infrared_faces: The test set in infrared.
        daylight_faces: The same faces, from the unmodified images.
        is_sample: Whether the images are generated.
    """

    site_faces: list[FaceCrops]
    infrared_faces: FaceCrops
    daylight_faces: FaceCrops
    is_sample: bool


class _Frame(NamedTuple):
    """A daylight image, its (n, 4) faces, and their (n,) labels."""

    bgr: ImageArray
    xyxy: FloatArray
    labels: IntArray


def generate_demo_dataset(site_count: int, seed: int) -> DemoDataset:
    """Generate images of one face each. The unit of privacy is an image, not a face."""
    rng = np.random.default_rng(seed)

    def generate_frames() -> Iterator[_Frame]:
        for label in rng.choice(_SAMPLE_LABELS, SAMPLE_SIZE.count_images(site_count)):
            bgr, xyxy = generate_sample_portrait(Label(label), _SAMPLE_SCALE, rng)
            yield _Frame(bgr, xyxy[None], np.array([label]))

    return _divide_frames(generate_frames(), site_count, rng, is_sample=True)


def load_demo_dataset(
    images: Sequence[AnnotatedImage], site_count: int, seed: int, issues: IssueCollector
) -> DemoDataset:
    """Use a random subset of `images` and of their faces, within `MAX_DATA_SIZE` for both.

    Raises:
        DataError: There are too few distinct images with a labeled face.
    """
    rng = np.random.default_rng(seed)
    max_count = MAX_DATA_SIZE.count_images(site_count)
    usable = [image for image in images if len(_find_usable_faces(image))]
    selected = [usable[index] for index in rng.permutation(len(usable))[:max_count]]

    def read_frames() -> Iterator[_Frame]:
        digests = set()
        for image, bgr in decode_images(selected, "Extracting faces", issues):
            digest = compute_sha256(bgr.tobytes())
            if digest in digests:  # A copy could be at a site and also in the test set.
                continue
            digests.add(digest)
            indices = rng.permutation(_find_usable_faces(image))[: max_count // len(selected)]
            yield _limit_frame_size(_Frame(bgr, image.xyxy[indices], image.label[indices]))

    return _divide_frames(read_frames(), site_count, rng, is_sample=False)


def _find_usable_faces(image: AnnotatedImage) -> IntArray:
    is_large_enough = get_shorter_sides(image.xyxy) >= MIN_TRAINING_SIDE
    return np.flatnonzero((image.label != UNLABELED) & is_large_enough)


def _limit_frame_size(frame: _Frame) -> _Frame:
    height, width = frame.bgr.shape[:2]
    scale = _MAX_FRAME_SIDE / max(height, width)
    if scale >= 1:
        return frame
    size_wh = (max(round(scale * width), 1), max(round(scale * height), 1))
    return _Frame(resize_image(frame.bgr, size_wh), scale * frame.xyxy, frame.labels)


def _divide_frames(
    frames: Iterable[_Frame], site_count: int, rng: np.random.Generator, *, is_sample: bool
) -> DemoDataset:
    """Divide `frames`, which are in random order, in the proportions of the full size."""
    daylight = []
    infrared = []
    for bgr, xyxy, labels in frames:
        daylight.append((extract_crops(bgr, xyxy), labels))
        infrared.append((extract_crops(apply_infrared(bgr, rng), xyxy), labels))
    if len(infrared) <= site_count:
        raise DataError(
            f"the demo needs at least {site_count + 1} labeled images, and has {len(infrared)}",
            f"each needs a face of at least {MIN_TRAINING_SIDE} pixels, such as mask or no_mask",
        )
    size = SAMPLE_SIZE if is_sample else MAX_DATA_SIZE
    test_count = max(len(infrared) * size.test_image_count // size.count_images(site_count), 1)
    return DemoDataset(
        site_faces=[
            FaceCrops.concatenate(infrared[test_count + index :: site_count])
            for index in range(site_count)
        ],
        infrared_faces=FaceCrops.concatenate(infrared[:test_count]),
        daylight_faces=FaceCrops.concatenate(daylight[:test_count]),
        is_sample=is_sample,
    )
