"""YOLO's head: a confidence, a box and three class logits for each of three anchors per cell."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fedmask.models.blocks import build_conv_bn_leaky
from fedmask.models.component_config import ANCHORS_PER_LEVEL, STRIDES, YoloHeadConfig
from fedmask.models.heads.base import MAX_LOG_SCALE, Candidates, build_prediction_conv
from fedmask.vision.labels import Label

GRID_SENSITIVITY = 1.05
"""YOLOv4's scale on center offsets, which lets a center reach the edge of its cell."""

# The IoU's exponent in the score. FMD-Yolo does not say how it uses the IoU; this is PP-YOLO's.
_IOU_EXPONENT = 0.4


class YoloOutputs(NamedTuple):
    """The raw output, split along its last axis.

    Attributes:
        confidence: (..., 1) objectness logits.
        center: (..., 2) logits of the center's position in its cell.
        size: (..., 2) logarithms of the box's size divided by its anchor's.
        classes: (..., 3) class logits.
        iou: (..., 1) IoU logits, or (..., 0) unless the head is IoU-aware.
    """

    confidence: Tensor
    center: Tensor
    size: Tensor
    classes: Tensor
    iou: Tensor


class YoloHead(nn.Module):
    """Predicts boxes relative to `config.anchors`, which must be set before decoding."""

    def __init__(self, in_channels: list[int], config: YoloHeadConfig) -> None:
        super().__init__()
        self.config = config
        self._split_sizes = [1, 2, 2, len(Label), 1 if config.iou_aware else 0]  # of YoloOutputs
        self._values_per_anchor = sum(self._split_sizes)
        self.outputs = nn.ModuleList()
        for channels in in_channels:
            conv = build_prediction_conv(channels, ANCHORS_PER_LEVEL, self._values_per_anchor)
            self.outputs.append(build_conv_bn_leaky(channels, channels).append(conv))

    def forward(self, levels: list[Tensor]) -> Tensor:
        """Return the (n, priors, values) raw output."""
        level_rows = []
        for layers, features in zip(self.outputs, levels, strict=True):
            cells = layers(features).permute(0, 2, 3, 1)
            level_rows.append(cells.reshape(features.shape[0], -1, self._values_per_anchor))
        return torch.cat(level_rows, 1)

    def split_outputs(self, raw: Tensor) -> YoloOutputs:
        """Split (..., values) raw rows into named views."""
        return YoloOutputs(*torch.split(raw, self._split_sizes, -1))

    def create_priors(self, height: int, width: int, device: torch.device) -> Tensor:
        """Return the (priors, 5) cell left, cell top, stride, anchor width and anchor height.

        They are in the order of `forward`'s rows.
        """
        anchors = torch.tensor(self.config.anchors, device=device).view(len(STRIDES), -1, 2)
        anchor_indices = torch.arange(ANCHORS_PER_LEVEL, device=device)
        levels = []
        for stride, anchors_wh in zip(STRIDES, anchors.unbind(), strict=True):
            ys = torch.arange(height // stride, device=device) * stride
            xs = torch.arange(width // stride, device=device) * stride
            grids = torch.meshgrid(ys, xs, anchor_indices, indexing="ij")
            y, x, anchor_index = (grid.flatten() for grid in grids)
            cells = torch.stack([x, y, torch.full_like(x, stride)], 1).float()
            levels.append(torch.cat([cells, anchors_wh[anchor_index]], 1))
        return torch.cat(levels)

    def decode_boxes(self, outputs: YoloOutputs, priors: Tensor) -> Tensor:
        """Return the (..., 4) boxes in pixels for `outputs` and their (..., 5) priors."""
        cell_offset = GRID_SENSITIVITY * (outputs.center.sigmoid() - 0.5) + 0.5
        center = priors[..., :2] + cell_offset * priors[..., 2:3]
        half_size = outputs.size.clamp(max=MAX_LOG_SCALE).exp() * priors[..., 3:] / 2
        return torch.cat([center - half_size, center + half_size], -1)

    def predict(self, raw: Tensor, height: int, width: int, min_score: Tensor) -> Candidates:
        """Return one image's candidates with class probabilities."""
        outputs = self.split_outputs(raw[0])
        score = outputs.confidence.sigmoid()
        if self.config.iou_aware:
            score = score ** (1 - _IOU_EXPONENT) * outputs.iou.sigmoid() ** _IOU_EXPONENT
        xyxy = self.decode_boxes(outputs, self.create_priors(height, width, raw.device))
        return Candidates(score[:, 0], xyxy, outputs.classes.softmax(1)).filter_by_score(min_score)
