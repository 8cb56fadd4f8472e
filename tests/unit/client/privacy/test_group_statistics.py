from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from fedmask import Label
from fedmask.vision.labels import UNLABELED
from fedmask_client.privacy.group_statistics import add_pseudo_labels
from tests.helpers.crops import make_colored_crops


def test_clearest_crop_labels_its_track_only_if_it_is_confident():
    logits = np.array([[0, 5, 0], [9, 0, 0], [0, 3, 0], [0, 9, 0], [9, 0, 0], [9, 0, 0]], np.uint8)
    faces = make_colored_crops(6)
    faces.crops[:, 0, 0] = logits
    faces = replace(faces, label=np.array([UNLABELED] * 4 + [Label.incorrect] * 2))
    classifier = SimpleNamespace(compute_logits=lambda crops: crops[:, 0, 0].astype(float))

    labels = add_pseudo_labels(faces, classifier).label

    assert labels.tolist() == [Label.mask] * 2 + [UNLABELED] * 2 + [Label.incorrect] * 2
