from types import SimpleNamespace
from unittest.mock import Mock

import torch

from fedmask.training.losses.rcnn import RcnnLoss
from tests.helpers.torch import make_targets


def test_targets_are_grouped_by_sample_without_empty_boxes():
    targets = make_targets([[1, 1, 5, 5], [3, 3, 3, 9], [2, 2, 8, 8]])._replace(
        sample_index=torch.tensor([2, 0, 0]),
        label=torch.tensor([0, 1, 2]),
        is_fully_labeled=torch.ones(3, dtype=torch.bool),
    )
    head = Mock()
    RcnnLoss(SimpleNamespace(size=64), head, torch.device("cpu"))([], targets)
    _, input_size, annotations = head.compute_losses.call_args.args
    assert input_size == 64
    boxes = [annotation["boxes"].tolist() for annotation in annotations]
    assert boxes == [[[2, 2, 8, 8]], [], [[1, 1, 5, 5]]]
    assert [annotation["labels"].tolist() for annotation in annotations] == [[3], [], [1]]
