"""DRFL's head: a score, a box and five landmarks for each square prior."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from fedmask.models.component_config import STRIDES, DrflHeadConfig
from fedmask.models.heads.base import (
    MAX_LOG_SCALE,
    Candidates,
    build_prediction_conv,
    find_indices,
)

_LANDMARK_COUNT = 5
# The score logit, the center offset, the log size and the landmark offsets, in this order.
_VALUES_PER_PRIOR = 1 + 2 + 2 + 2 * _LANDMARK_COUNT


class DrflPredictions(NamedTuple):
    """Decoded outputs in pixels: `logit` (...), `xyxy` (..., 4) and `landmarks` (..., 5, 2)."""

    logit: Tensor
    xyxy: Tensor
    landmarks: Tensor


class DrflHead(nn.Module):
    """Predicts offsets from square priors. With one prior per cell, it is anchor-free."""

    def __init__(self, in_channels: list[int], config: DrflHeadConfig) -> None:
        super().__init__()
        self.config = config
        self.outputs = nn.ModuleList(
            build_prediction_conv(channels, len(sizes), _VALUES_PER_PRIOR)
            for channels, sizes in zip(in_channels, config.priors, strict=True)
        )

    def forward(self, levels: list[Tensor]) -> Tensor:
        """Return the (n, priors, 15) raw output."""
        # As matrix products, the 1x1 convolutions give one row per cell without a transpose.
        level_rows = []
        for conv, features in zip(cast("list[nn.Conv2d]", self.outputs), levels, strict=True):
            cells = features.permute(0, 2, 3, 1).reshape(-1, conv.in_channels)
            rows = nn.functional.linear(cells, conv.weight.flatten(1), conv.bias)
            level_rows.append(rows.view(features.shape[0], -1, _VALUES_PER_PRIOR))
        return torch.cat(level_rows, 1)

    def create_priors(self, height: int, width: int, device: torch.device) -> Tensor:
        """Return the (priors, 3) center x, center y and side, in the order of `forward`'s rows."""
        levels = []
        for stride, sizes in zip(STRIDES, self.config.priors, strict=True):
            ys = torch.arange(0, height, stride, device=device, dtype=torch.float32) + stride / 2
            xs = torch.arange(0, width, stride, device=device, dtype=torch.float32) + stride / 2
            sides = torch.tensor(sizes, device=device, dtype=torch.float32)
            y, x, side = torch.meshgrid(ys, xs, sides, indexing="ij")
            levels.append(torch.stack([x, y, side], -1).reshape(-1, 3))
        return torch.cat(levels)

    def decode(self, raw: Tensor, priors: Tensor) -> DrflPredictions:
        """Convert (..., 15) raw rows and their (..., 3) priors to pixel coordinates."""
        center_variance, size_variance = self.config.variances
        offset_unit = priors[..., 2:] * center_variance
        center = priors[..., :2] + raw[..., 1:3] * offset_unit
        scale = (raw[..., 3:5] * size_variance).clamp(max=MAX_LOG_SCALE).exp()
        half_size = scale * (priors[..., 2:] / 2)
        offsets = raw[..., 5:].reshape(*raw.shape[:-1], _LANDMARK_COUNT, 2)
        landmarks = priors[..., None, :2] + offsets * offset_unit[..., None]
        logit = raw[..., 0]
        xyxy = torch.cat([center - half_size, center + half_size], -1)
        return DrflPredictions(logit, xyxy, landmarks)

    def predict(self, raw: Tensor, height: int, width: int, min_score: Tensor) -> Candidates:
        """Return one image's candidates with landmarks. Only rows from `min_score` are decoded."""
        rows = raw.flatten(0, 1)
        score = rows[:, 0].sigmoid()
        indices = find_indices(score >= min_score)
        decoded = self.decode(rows[indices], self.create_priors(height, width, raw.device)[indices])
        return Candidates(score[indices], decoded.xyxy, decoded.landmarks)
