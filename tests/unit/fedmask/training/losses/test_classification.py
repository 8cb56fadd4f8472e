import math
from functools import partial

import pytest
import torch
from torch.nn.functional import cross_entropy

from fedmask import Label
from fedmask.training.losses.classification import (
    NON_FACE,
    compute_face_loss,
    compute_partial_label_loss,
)
from fedmask.vision.labels import UNLABELED
from tests.helpers.torch import DEVICES


@pytest.mark.parametrize("device", DEVICES)
def test_three_class_examples_have_cross_entropy(device):
    logits = torch.randn(9, 3, generator=torch.Generator().manual_seed(0)).to(device)
    labels = torch.arange(9, device=device) % 3
    actual = compute_partial_label_loss(logits, labels, torch.zeros_like(labels, dtype=torch.bool))
    torch.testing.assert_close(actual, cross_entropy(logits, labels))


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [(Label.mask, 0), (Label.incorrect, math.log(2)), (Label.no_mask, 200 - math.log(1.5))],
)
def test_loss_of_confident_predictions_for_a_two_class_label(prediction, expected):
    logits = (200 * torch.eye(3)[None, int(prediction)]).requires_grad_()
    loss = compute_partial_label_loss(logits, torch.tensor([int(Label.mask)]), torch.tensor([True]))
    loss.backward()
    assert loss.item() == pytest.approx(expected, abs=1e-4)
    assert logits.grad.isfinite().all()


def compute_gradient(compute_loss, logits):
    logits = torch.tensor(logits, requires_grad=True)
    compute_loss(logits).backward()
    return logits.grad


def test_label_errors_down_weight_only_confidently_contradicted_labels():
    labels = torch.tensor([0, 0, 0])
    is_two_class = torch.zeros(3, dtype=torch.bool)
    plain, robust = (
        compute_gradient(
            partial(
                compute_partial_label_loss,
                labels=labels,
                is_two_class=is_two_class,
                error_rate=error_rate,
            ),
            [[0.0, 1, 0], [0, 10, 0], [0, 500, 0]],
        )
        for error_rate in (0, 0.015)
    )
    torch.testing.assert_close(robust[0], plain[0], rtol=0.03, atol=0)
    assert robust[1:].abs().max() < 0.02 * plain[1:].abs().max()


def test_crops_without_a_class_have_no_class_loss():
    labels = torch.tensor([UNLABELED, NON_FACE])
    assert compute_partial_label_loss(torch.eye(3)[:2], labels, torch.tensor([False, True])) == 0


def test_face_loss_moves_the_sum_of_logits_and_only_the_classes_of_non_faces():
    labels = torch.tensor([int(Label.mask), UNLABELED, NON_FACE])
    gradient = compute_gradient(partial(compute_face_loss, labels=labels), [[2.0, 0, -2]] * 3)
    assert gradient.sum(1).sign().tolist() == [-1, -1, 1]
    assert gradient[:2].std(1).max() < 1e-7
    assert gradient[2, 0] > gradient[2, 2]
