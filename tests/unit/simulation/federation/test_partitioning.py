import pickle
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmask.common.errors import ConfigError
from fedmask.data.face_crops import FaceCrops
from fedmask_simulation.config import PartitionMethod
from fedmask_simulation.federation.partitioning import count_classes, partition_faces
from tests.helpers.simulation import load_simulation_config

# Each face's crop is its index, and each image has two faces of one class.
FACE_INDICES = np.arange(3000)
FACES = FaceCrops(crops=FACE_INDICES, label=FACE_INDICES // 2 % 3, group=FACE_INDICES // 2)
CONFIG = replace(load_simulation_config(), holdout_fraction=0)


def compute_class_counts(**changes):
    """Return the (clients, classes) counts of training faces."""
    partitions = partition_faces(FACES, replace(CONFIG, **changes))
    return np.array(list(count_classes(partitions).values()))


def compute_mean_majority_fraction(class_counts):
    return (class_counts.max(1) / class_counts.sum(1)).mean()


def attach_source_images(directories):
    images = [SimpleNamespace(path=Path("data", directory, "x.png")) for directory in directories]
    return replace(FACES, source_image=np.array(images))


@given(
    partition_method=st.sampled_from(["even", "dirichlet", "size", "central"]),
    client_count=st.integers(1, 31),
    holdout_fraction=st.sampled_from([0, 0.3]),
    seed=st.integers(0, 99),
)
def test_partitions_are_disjoint_and_keep_images_together(**changes):
    config = replace(CONFIG, dirichlet_alpha=0.01, **changes)
    partitions = partition_faces(FACES[:61], config).values()

    parts = [partition.load_training_faces() for partition in partitions]
    assert all(len(part) for part in parts)
    parts += [partition.load_evaluation_faces() for partition in partitions]
    assert sorted(np.concatenate([part.crops for part in parts])) == list(range(61))
    assert sum(part.count_groups() for part in parts) == 31
    is_central = config.partition_method is PartitionMethod.CENTRAL
    assert len(partitions) == (1 if is_central else config.client_count)


def test_even_partitions_have_equal_sizes_and_mixed_classes():
    counts = compute_class_counts()
    assert counts.sum(1).tolist() == [300] * 10
    assert compute_mean_majority_fraction(counts) < 0.5


def test_dirichlet_skews_the_classes():
    counts = compute_class_counts(partition_method="dirichlet", dirichlet_alpha=0.1)
    assert compute_mean_majority_fraction(counts) > 0.7


def test_size_skews_only_the_sizes():
    counts = compute_class_counts(partition_method="size")
    assert counts.sum(1).max() > 4 * counts.sum(1).min()
    assert compute_mean_majority_fraction(counts) < 0.5


def test_client_names_sort_in_order_of_creation():
    partitions = partition_faces(FACES, CONFIG)
    assert list(partitions) == sorted(partitions)
    assert partitions["client-01"].get_training_size() == (300, 150)


def test_more_clients_than_images_is_an_error():
    with pytest.raises(ConfigError, match="only 9 images"):
        partition_faces(FACES[:18], CONFIG)


def test_source_creates_a_client_per_top_level_directory():
    faces = attach_source_images(["b/images"] * 2000 + ["a"] * 998 + ["."] * 2)
    partitions = partition_faces(faces, replace(CONFIG, partition_method="source"))
    assert list(partitions) == [".", "a", "b"]
    assert partitions["a"].training_faces.crops.tolist() == list(range(2000, 2998))


def test_source_requires_several_directories():
    faces = attach_source_images(["a"] * 3000)
    with pytest.raises(ConfigError, match="a directory for each source"):
        partition_faces(faces, replace(CONFIG, partition_method="source"))


def test_label_noise_applies_only_to_training_faces():
    def compute_error_rate(faces):
        return (faces.label != FACES.label[faces.crops]).mean()

    config = replace(CONFIG, client_count=1, holdout_fraction=0.2, label_noise=0.3)
    (partition,) = partition_faces(FACES, config).values()
    assert compute_error_rate(partition.training_faces) == pytest.approx(0.3, abs=0.03)
    assert compute_error_rate(partition.evaluation_faces) == 0


def test_partition_shares_the_crops_and_pickles_only_its_own():
    config = replace(CONFIG, holdout_fraction=0.2, label_noise=0.3)
    partition = partition_faces(FACES, config)["client-02"]
    assert partition.faces is FACES
    copy = pickle.loads(pickle.dumps(partition))
    assert len(copy.faces) == 300
    for name in ("training_faces", "evaluation_faces"):
        np.testing.assert_equal(vars(getattr(copy, name)), vars(getattr(partition, name)))
