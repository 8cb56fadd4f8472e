"""The faces of a dataset under one condition, with a cache of their crops on disk."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, ImageArray, IntArray
from fedmask.common.errors import DataError
from fedmask.common.filesystem import open_atomic
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.decoding import map_images
from fedmask.data.face_crops import FaceCrops
from fedmask.evaluation.classification import MIN_EVALUATED_SIDE
from fedmask.vision.boxes import get_shorter_sides
from fedmask.vision.crops import extract_crops
from fedmask.vision.labels import UNLABELED
from fedmask_simulation.experiments.conditions import Condition


@dataclass(frozen=True)
class FacePool:
    """n labeled faces, each of which is a group of its own.

    Attributes:
        faces: The crops and labels. `source_image` is set, and `group` identifies a face.
        xyxy: The (n, 4) boxes in the source images.
    """

    faces: FaceCrops
    xyxy: FloatArray

    def __len__(self) -> int:
        return len(self.faces)

    def __getitem__(self, index: IntArray | BoolArray | slice) -> Self:
        return type(self)(self.faces[index], self.xyxy[index])

    def list_images(self) -> list[AnnotatedImage]:
        """Return each face's source image."""
        assert self.faces.source_image is not None
        return list(self.faces.source_image)


def compute_images_digest(images: Sequence[AnnotatedImage]) -> str:
    """Digest the files' names and sizes, and their annotations. The directory may move."""
    digest = hashlib.sha256()
    for image in images:
        digest.update(f"{image.path.name} {image.path.stat().st_size}".encode())
        digest.update(image.xyxy.tobytes() + image.label.tobytes())
    return digest.hexdigest()


def load_face_pool(
    images: Sequence[AnnotatedImage],
    condition: Condition,
    cache_directory: Path,
    issues: IssueCollector,
    *,
    noise_seed: int = 0,
) -> FacePool:
    """Apply `condition` to each image, and crop its faces of at least `MIN_EVALUATED_SIDE` pixels.

    Raises:
        DataError: There is no such face.
    """
    digest = compute_images_digest(images)[:16]
    path = cache_directory / f"{digest}-{condition.__name__}-{noise_seed}.npz"
    try:
        with np.load(path) as archive:
            crops, image_indices = archive["crops"], archive["image_indices"]
    except (FileNotFoundError, BadZipFile, EOFError, ValueError):
        crops, image_indices = _extract_crops(images, condition, noise_seed, issues)
        with open_atomic(path) as file:
            np.savez(file, crops=crops, image_indices=image_indices)
    decoded = [images[index] for index in image_indices]
    selections = [_select_faces(image) for image in decoded]
    pairs = list(zip(decoded, selections, strict=True))
    faces = FaceCrops(
        crops=crops,
        label=np.concatenate([image.label[is_selected] for image, is_selected in pairs]),
        group=np.arange(len(crops)),
        source_image=np.array(decoded, object).repeat([mask.sum() for mask in selections]),
    )
    return FacePool(faces, np.concatenate([image.xyxy[mask] for image, mask in pairs]))


def _extract_crops(
    images: Sequence[AnnotatedImage], condition: Condition, noise_seed: int, issues: IssueCollector
) -> tuple[ImageArray, IntArray]:
    """Return the crops, and the indices of the images that they come from."""
    indices_by_id = {id(image): index for index, image in enumerate(images)}

    def extract(image: AnnotatedImage, bgr: ImageArray) -> ImageArray:
        rng = np.random.default_rng([indices_by_id[id(image)], noise_seed])
        return extract_crops(condition(bgr, rng), image.xyxy[_select_faces(image)])

    usable_images = [image for image in images if _select_faces(image).any()]
    results = list(map_images(extract, usable_images, "Extracting faces", issues))
    if not results:
        raise DataError(
            f"the data has no face with a mask label and at least {MIN_EVALUATED_SIDE} pixels",
            "the classifier needs classes such as mask and no_mask",
        )
    image_indices = np.array([indices_by_id[id(image)] for image, _ in results])
    return np.concatenate([crops for _, crops in results]), image_indices


def _select_faces(image: AnnotatedImage) -> BoolArray:
    return (image.label != UNLABELED) & (get_shorter_sides(image.xyxy) >= MIN_EVALUATED_SIDE)
