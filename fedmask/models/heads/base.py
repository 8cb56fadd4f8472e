"""The interface of detection heads, and the code that they have in common."""

from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn

MAX_LOG_SCALE = 5
"""The upper bound on the logarithm of a box's size divided by its prior's."""

_INITIAL_SCORE_LOGIT = -4.6  # A score of 0.01, as in RetinaNet (Lin et al. 2017, section 4.1).
_INITIAL_WEIGHT_STD = 0.01


class Candidates(NamedTuple):
    """The n boxes of one image before non-maximum suppression, in input pixels.

    Attributes:
        score: (n,) confidences.
        xyxy: (n, 4) boxes.
        attributes: (n, 5, 2) landmarks for a locator; (n, 3) class probabilities for a detector.
    """

    score: Tensor
    xyxy: Tensor
    attributes: Tensor

    def filter_by_score(self, min_score: Tensor) -> Self:
        """Keep the candidates whose score is at least `min_score`."""
        indices = find_indices(self.score >= min_score)
        return type(self)(self.score[indices], self.xyxy[indices], self.attributes[indices])


class DetectionHead[Raw](Protocol):
    """The last component of a `DetectionModel`. `Raw` is the output that its losses take."""

    def __call__(self, levels: list[Tensor]) -> Raw:
        """Compute the raw output from (n, c, h, w) features at strides 8, 16 and 32."""

    def predict(self, raw: Raw, height: int, width: int, min_score: Tensor) -> Candidates:
        """Decode the raw output for one image of that size, and keep scores from `min_score`."""


def find_indices(mask: Tensor) -> Tensor:
    """Return the indices at which the one-dimensional `mask` is true."""
    return mask.nonzero().flatten()


def build_prediction_conv(in_channels: int, prior_count: int, values_per_prior: int) -> nn.Conv2d:
    """Build a head's final 1x1 convolution. Each prior's first value is its score logit."""
    conv = nn.Conv2d(in_channels, prior_count * values_per_prior, kernel_size=1)
    nn.init.normal_(conv.weight, std=_INITIAL_WEIGHT_STD)
    bias = torch.zeros(prior_count, values_per_prior)
    bias[:, 0] = _INITIAL_SCORE_LOGIT
    conv.bias = nn.Parameter(bias.flatten())
    return conv
