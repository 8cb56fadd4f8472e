"""The data, training loop and metrics that the peers of `benchmarks.simulation` have in common.

They have fedmask's network, partitions, steps and learning rate schedule, and its crop cache. Their
augmentation is torchvision's equivalent of fedmask's.
"""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, override

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.datasets import create_issue_logger, read_images
from fedmask.common.arrays import ImageArray, IntArray
from fedmask.config.loader import load_config
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.experiments.datasets import SimulationData
from fedmask_simulation.federation.partitioning import ClientPartition, partition_faces

EVALUATION_BATCH_SIZE = 128
_FINAL_LEARNING_RATE_FACTOR = 0.02

type Example = tuple[Tensor, int]


class CropDataset(Dataset[Example]):
    """Face crops as (3, size, size) tensors from 0 to 255, with their labels."""

    def __init__(self, crops: ImageArray, labels: IntArray, size: int, *, augment: bool) -> None:
        self._crops = crops
        self._labels = labels
        steps = [transforms.Resize(size)]
        if augment:
            steps += [
                transforms.RandomHorizontalFlip(),
                transforms.RandomAffine(
                    degrees=15,
                    translate=(0.06, 0.06),
                    scale=(0.85, 1.3),
                    interpolation=transforms.InterpolationMode.BILINEAR,
                ),
                transforms.RandomApply([transforms.ColorJitter(0.3, 0.3, 0.5, 0.03)], p=0.8),
                transforms.RandomApply([transforms.GaussianBlur(3)], p=0.25),
            ]
        self._transform = transforms.Compose([*steps, transforms.ToTensor()])

    def __len__(self) -> int:
        return len(self._labels)

    @override
    def __getitem__(self, index: int) -> Example:
        return 255 * self._transform(Image.fromarray(self._crops[index])), int(self._labels[index])


@dataclass(frozen=True)
class Workload:
    """A run's settings, each client's partition, and the validation set."""

    config: SimulationConfig
    partitions: list[ClientPartition]
    validation_set: CropDataset

    @classmethod
    def load(cls, training_root: Path, validation_root: Path, overrides: Sequence[str]) -> Self:
        """Load and partition the data, as `fedmask simulate` does with `overrides`."""
        config = load_config(SimulationConfig, "simulate", overrides)
        data = SimulationData.load(
            read_images(training_root), read_images(validation_root), create_issue_logger()
        )
        faces = data.validation_faces
        assert faces
        validation_set = CropDataset(faces.crops, faces.label, config.model.size, augment=False)
        return cls(config, list(partition_faces(data.faces, config).values()), validation_set)

    def create_training_set(self, client_index: int) -> CropDataset:
        """Return a client's augmented faces."""
        faces = self.partitions[client_index].training_faces
        return CropDataset(faces.crops, faces.label, self.config.model.size, augment=True)


class RoundLog:
    """Writes each round's duration and accuracy to a `metrics.json` with fedmask's keys."""

    def __init__(self, output_directory: Path) -> None:
        output_directory.mkdir(parents=True, exist_ok=True)
        self._path = output_directory / "metrics.json"
        self._history: list[dict[str, object]] = []
        self._previous_time = time.monotonic()

    def record_round(self, accuracy: float) -> None:
        """Append a round that has just ended."""
        now = time.monotonic()
        self._history.append({"seconds": now - self._previous_time, "val": {"accuracy": accuracy}})
        self._previous_time = now
        self._path.write_text(json.dumps({"history": self._history}))


def compute_learning_rate(peak_rate: float, round_number: int, round_count: int) -> float:
    """Return the cosine-decayed learning rate of a round. Rounds are numbered from 1."""
    cosine = (1 + math.cos(math.pi * (round_number - 1) / round_count)) / 2
    return peak_rate * (_FINAL_LEARNING_RATE_FACTOR + (1 - _FINAL_LEARNING_RATE_FACTOR) * cosine)


def train_epoch(
    network: nn.Module,
    dataset: CropDataset,
    *,
    batch_size: int,
    learning_rate: float,
    weight_decay: float,
) -> None:
    """Train for one epoch with a new AdamW. Like fedmask, it omits a last, short batch."""
    loader = DataLoader(dataset, batch_size, shuffle=True, drop_last=len(dataset) > batch_size)
    optimizer = torch.optim.AdamW(network.parameters(), learning_rate, weight_decay=weight_decay)
    network.train()
    for bgr, labels in loader:
        optimizer.zero_grad()
        cross_entropy(network(bgr), labels).backward()  # type: ignore[no-untyped-call]
        optimizer.step()


@torch.no_grad()
def measure_accuracy(network: nn.Module, dataset: CropDataset) -> float:
    """Return the fraction of `dataset` that `network` classifies correctly."""
    network.eval()
    correct_count = 0
    for bgr, labels in DataLoader(dataset, EVALUATION_BATCH_SIZE):
        correct_count += int((network(bgr).argmax(1) == labels).sum())
    return correct_count / len(dataset)
