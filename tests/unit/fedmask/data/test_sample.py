import numpy as np

from fedmask.data.sample import generate_sample_crops


def test_crops_have_few_incorrect_masks_and_depend_only_on_the_seed():
    faces = generate_sample_crops(15)
    assert np.bincount(faces.label).tolist() == [7, 7, 1]
    assert faces.count_groups() == 15
    assert np.array_equal(faces.crops, generate_sample_crops(15).crops)
    assert not np.array_equal(faces.crops, generate_sample_crops(15, seed=1).crops)
