from dataclasses import replace

import numpy as np
import pytest

from fedmask.common.errors import ConfigError
from fedmask.data.face_crops import FaceCrops
from fedmask_simulation.experiments.datasets import SimulationData
from tests.helpers.simulation import load_simulation_config

FACE_INDICES = np.arange(100)
FACES = FaceCrops(crops=FACE_INDICES, label=FACE_INDICES % 3, group=FACE_INDICES)
DATA = SimulationData(images=[], faces=FACES, validation_faces=None)
CONFIG = load_simulation_config()


@pytest.mark.parametrize(
    ("changes", "validation_faces", "expected_count"),
    [
        ({}, None, 0),
        ({"holdout_fraction": 0}, None, 10),
        ({"holdout_fraction": 0}, FACES, 0),
        ({"holdout_fraction": 0, "dev_fraction": 0}, None, 0),
        ({"dev_fraction": 0.3}, FACES, 30),
    ],
)
def test_dev_split_size(changes, validation_faces, expected_count):
    data = replace(DATA, validation_faces=validation_faces)
    assert len(data.split(replace(CONFIG, **changes)).dev) == expected_count


def test_splits_are_disjoint_fractions_of_all_faces_for_any_seed():
    config = replace(CONFIG, dev_fraction=0.5, public_fraction=0.2)
    indices = [faces.crops.tolist() for faces in DATA.split(config)]
    assert [len(split) for split in indices] == [30, 50, 20]
    assert sorted(np.concatenate(indices)) == FACE_INDICES.tolist()
    assert [faces.crops.tolist() for faces in DATA.split(replace(config, seed=1))] == indices


def test_empty_public_split_is_an_error():
    with pytest.raises(ConfigError, match="less than one image"):
        DATA.split(replace(CONFIG, public_fraction=0.001))
