import numpy as np

from fedmask_client.cameras.tracking.crop_selection import CropSelector, CropSource

BOX = np.array([40.0, 40, 60, 60])
CONFIDENT = np.array([0.0, 1, 0])
UNCERTAIN = np.array([0.5, 0.5, 0])


def select_frame_ids(rows):
    selector = CropSelector(start_time=0)
    for frame_id, now, probabilities, quality_score, color in rows:
        source = CropSource(BOX, probabilities, quality_score, np.full((3, 12), color))
        selector.offer_crop(np.full((100, 100, 3), frame_id, np.uint8), source, now)
    return [crop.max() for crop in selector.select_crops()]


def test_crops_are_the_best_the_most_uncertain_and_the_most_distant():
    rows = [
        (1, 0.1, CONFIDENT, 5, 0),
        (2, 0.2, CONFIDENT, 9, 0),  # It replaces frame 1 in the first time slot.
        (3, 0.3, CONFIDENT, 7, 0),
        (4, 0.6, UNCERTAIN, 1, 0),
        (5, 1.1, CONFIDENT, 8, 0),
        (6, 1.6, CONFIDENT, 1, 0),
    ]
    assert select_frame_ids(rows) == [2, 4, 6]


def test_crop_with_other_colors_than_the_best_is_omitted():
    assert select_frame_ids([(1, 0, CONFIDENT, 9, 0), (2, 1, UNCERTAIN, 5, 20)]) == [1]
