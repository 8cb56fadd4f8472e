"""Dividing a dataset among simulated clients. The faces of one image always stay together."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, override

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, IntArray
from fedmask.common.errors import ConfigError
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.face_crops import FaceCrops, sample_holdout_mask
from fedmask.vision.labels import Label
from fedmask_simulation.config import PartitionMethod, SimulationConfig

_ROOT_SOURCE_NAME = "."


@dataclass(frozen=True, slots=True)
class ClientPartition:
    """One client's faces. It implements the client's `ClientDataset` protocol.

    Its crops are copied from `faces`, which all clients share, only while they are in use.

    Attributes:
        training_labels: The labels at `training_indices`, with the run's label noise.
        training_group_count: The number of images at `training_indices`.
    """

    faces: FaceCrops
    training_indices: IntArray
    training_labels: IntArray
    training_group_count: int
    evaluation_indices: IntArray

    @classmethod
    def from_faces(cls, faces: FaceCrops, is_evaluation: BoolArray | None = None) -> Self:
        """Train on `faces`, except those that the (n,) mask `is_evaluation` holds out."""
        if is_evaluation is None:
            is_evaluation = np.zeros(len(faces), bool)
        training_indices = np.flatnonzero(~is_evaluation)
        return cls(
            faces=faces,
            training_indices=training_indices,
            training_labels=faces.label[training_indices],
            training_group_count=len(np.unique(faces.group[training_indices])),
            evaluation_indices=np.flatnonzero(is_evaluation),
        )

    @property
    def training_faces(self) -> FaceCrops:
        """The faces that the client trains on."""
        is_everything = len(self.training_indices) == len(self.faces)
        faces = self.faces if is_everything else self.faces[self.training_indices]
        return replace(faces, label=self.training_labels)

    @property
    def evaluation_faces(self) -> FaceCrops:
        """The held-out faces."""
        return self.faces[self.evaluation_indices]

    def load_training_faces(self, max_groups: int | None = None) -> FaceCrops:
        """Return all training faces. They are already in memory, so `max_groups` is ignored."""
        return self.training_faces

    def load_evaluation_faces(self) -> FaceCrops:
        """Return the held-out faces."""
        return self.evaluation_faces

    def get_training_size(self) -> tuple[int, int]:
        """Return the number of training faces, and the number of their images."""
        return len(self.training_indices), self.training_group_count

    @override
    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only this client's faces."""
        faces = self.faces[np.concatenate([self.training_indices, self.evaluation_indices])]
        training, evaluation = np.split(np.arange(len(faces)), [len(self.training_indices)])
        arguments = faces, training, self.training_labels, self.training_group_count, evaluation
        return type(self), arguments


class _Assignment(NamedTuple):
    client_names: list[str]
    client_indices: IntArray  # for each image, an index into `client_names`


def partition_faces(faces: FaceCrops, config: SimulationConfig) -> dict[str, ClientPartition]:
    """Return each client's partition by name, with its holdout and its label noise applied."""
    rng = np.random.default_rng(config.seed)
    _, image_indices = np.unique(faces.group, return_inverse=True)
    if config.partition_method is PartitionMethod.SOURCE:
        assignment = _assign_by_source(faces)
    else:
        image_classes = _compute_dominant_classes(faces.label, image_indices)
        assignment = _assign_randomly(image_classes, config, rng)

    face_client_indices = assignment.client_indices[image_indices]
    boundaries = np.bincount(face_client_indices).cumsum()[:-1]
    indices_by_client = np.split(face_client_indices.argsort(stable=True), boundaries)
    partitions = {}
    for name, indices in zip(assignment.client_names, indices_by_client, strict=True):
        groups = faces.group[indices]
        is_held_out = sample_holdout_mask(groups, config.holdout_fraction, config.seed)
        training_indices = indices[~is_held_out]
        partitions[name] = ClientPartition(
            faces=faces,
            training_indices=training_indices,
            training_labels=_add_label_noise(
                faces.label[training_indices], config.label_noise, rng
            ),
            training_group_count=len(np.unique(groups[~is_held_out])),
            evaluation_indices=indices[is_held_out],
        )
    return partitions


def count_classes(partitions: Mapping[str, ClientPartition]) -> dict[str, list[int]]:
    """Return each client's number of training faces in each class."""
    return {
        name: np.bincount(partition.training_labels, minlength=len(Label)).tolist()
        for name, partition in partitions.items()
    }


def list_sources(images: Sequence[AnnotatedImage]) -> list[str]:
    """Return each image's source: its directory directly below the images' common ancestor."""
    directories = [image.path.absolute().parent for image in images]
    root = os.path.commonpath(directories)
    sources = []
    for directory in directories:
        parts = directory.relative_to(root).parts
        sources.append(parts[0] if parts else _ROOT_SOURCE_NAME)
    return sources


def _assign_by_source(faces: FaceCrops) -> _Assignment:
    """Create a client for each source."""
    sources = list_sources(faces.get_source_images())
    names, client_indices = np.unique(sources, return_inverse=True)
    if len(names) == 1:
        raise ConfigError("split=source needs DATA with a directory for each source")
    return _Assignment(names.tolist(), client_indices)


def _assign_randomly(
    image_classes: IntArray, config: SimulationConfig, rng: np.random.Generator
) -> _Assignment:
    """Assign one image to each client, and the others as `config.partition_method` specifies."""
    method = config.partition_method
    client_count = 1 if method is PartitionMethod.CENTRAL else config.client_count
    image_count = len(image_classes)
    if image_count < client_count:
        raise ConfigError(
            f"clients={client_count}: the data has only {image_count} images with faces",
            "use fewer clients",
        )

    shuffled_images = rng.permutation(image_count)
    client_indices = np.empty_like(shuffled_images)
    client_indices[shuffled_images] = np.arange(image_count) % client_count
    other_images = shuffled_images[client_count:]
    if method is PartitionMethod.SIZE:
        weights = rng.lognormal(0, config.size_skew, client_count)
        client_indices[other_images] = _allocate_proportionally(len(other_images), weights)
    elif method is PartitionMethod.DIRICHLET:  # Yurochkin et al. 2019, section 4
        for label in Label:
            class_images = other_images[image_classes[other_images] == label]
            weights = rng.dirichlet([config.dirichlet_alpha] * client_count)
            client_indices[class_images] = _allocate_proportionally(len(class_images), weights)

    digit_count = len(str(client_count))
    names = [f"client-{number:0{digit_count}}" for number in range(1, client_count + 1)]
    return _Assignment(names, client_indices)


def _compute_dominant_classes(labels: IntArray, image_indices: IntArray) -> IntArray:
    """Return each image's most frequent class, with counts relative to the class's total."""
    counts = np.zeros((image_indices.max(initial=-1) + 1, len(Label)))
    np.add.at(counts, (image_indices, labels), 1)
    return np.asarray((counts / counts.sum(0).clip(1)).argmax(1))


def _allocate_proportionally(item_count: int, weights: FloatArray) -> IntArray:
    """Return `item_count` sorted indices into `weights`, each as frequent as its weight implies."""
    quantiles = (np.arange(item_count) + 0.5) / item_count
    return np.searchsorted(weights.cumsum() / weights.sum(), quantiles)


def _add_label_noise(labels: IntArray, probability: float, rng: np.random.Generator) -> IntArray:
    """Replace each label, with `probability`, by one of the other classes."""
    offsets = rng.integers(1, len(Label), len(labels))
    is_corrupted = rng.random(len(labels)) < probability
    return np.where(is_corrupted, (labels + offsets) % len(Label), labels)
