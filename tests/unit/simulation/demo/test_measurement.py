import numpy as np
import pytest

from fedmask.data.face_crops import FaceCrops
from fedmask.evaluation.intervals import compute_wilson_interval
from fedmask_simulation.demo.measurement import measure_accuracy


def make_faces(groups):
    """Build faces that all have label 0."""
    groups = np.array(groups)
    return FaceCrops(np.zeros((len(groups), 1, 1, 3), np.uint8), np.zeros_like(groups), groups)


def test_each_image_is_one_trial():
    before = np.eye(3)[[1, 1, 1, 1, 0]]
    after = np.eye(3)[[0, 0, 0, 2, 0]]
    history = measure_accuracy([before, before, after], make_faces([0, 0, 0, 0, 7]))
    assert [estimate.value for estimate in history.by_round] == [0.5, 0.5, 0.875]
    assert history.by_round[0].interval == compute_wilson_interval(1, 2)
    assert history.change.value == 0.375


@pytest.mark.parametrize(
    ("after", "expected"), [([0] * 25 + [1] * 75, (0.152, 0.348)), ([1] * 100, (-0.0196, 0.0196))]
)
def test_change_has_a_paired_interval(after, expected):
    history = measure_accuracy([np.eye(3)[[1] * 100], np.eye(3)[after]], make_faces(range(100)))
    assert history.change.interval == pytest.approx(expected)
