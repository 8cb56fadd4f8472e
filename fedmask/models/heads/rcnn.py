"""Faster R-CNN's two stages (Ren et al. 2015), assembled from torchvision."""

import torch
from torch import Tensor, nn
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign, roi_align
from torchvision.ops.poolers import LevelMapper

from fedmask.models.component_config import STRIDES, RcnnHeadConfig
from fedmask.models.heads.base import Candidates, find_indices
from fedmask.vision.labels import Label

_POOLED_SIZE = 7
_SAMPLING_RATIO = 2
_LEVEL_NAMES = [str(stride) for stride in STRIDES]
_MIN_PYRAMID_LEVEL = 3
_MAX_PYRAMID_LEVEL = 5


class RcnnHead(nn.Module):
    """A region proposal network and a box head. Class 0 is the background; `1 + Label` follow."""

    def __init__(self, in_channels: list[int], config: RcnnHeadConfig) -> None:
        super().__init__()
        channels = in_channels[0]
        placeholder_backbone = nn.Identity()
        vars(placeholder_backbone)["out_channels"] = channels
        ratios_by_level = [config.ratios] * len(config.sizes)
        faster_rcnn = FasterRCNN(
            placeholder_backbone,
            rpn_anchor_generator=AnchorGenerator(config.sizes, ratios_by_level),
            rpn_pre_nms_top_n_train=2 * config.proposals,
            rpn_pre_nms_top_n_test=2 * config.proposals,
            rpn_post_nms_top_n_train=config.proposals,
            rpn_post_nms_top_n_test=config.proposals,
            box_roi_pool=MultiScaleRoIAlign(_LEVEL_NAMES, _POOLED_SIZE, _SAMPLING_RATIO),
            box_head=TwoMLPHead(channels * _POOLED_SIZE**2, config.width),
            box_predictor=FastRCNNPredictor(config.width, 1 + len(Label)),
            box_batch_size_per_image=config.samples,
        )
        self.config = config
        self.rpn = faster_rcnn.rpn
        self.regions = faster_rcnn.roi_heads

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        """Return `levels` unchanged: both stages depend on the targets, and need float32."""
        return levels

    def compute_losses(
        self, levels: list[Tensor], input_size: int, targets: list[dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        """Return the losses of both stages for a batch of square images.

        `targets` has each image's `boxes` and `labels` in torchvision's format.
        """
        images, features = _create_rpn_inputs(levels, input_size, input_size)
        proposals, rpn_losses = self.rpn(images, features, targets)
        _, box_losses = self.regions(features, proposals, images.image_sizes, targets)
        losses = rpn_losses | box_losses
        return {name.removeprefix("loss_"): loss for name, loss in losses.items()}

    def predict(self, raw: list[Tensor], height: int, width: int, min_score: Tensor) -> Candidates:
        """Return one image's candidates, each with the box of its most probable class."""
        images, features = _create_rpn_inputs(raw, height, width)
        (proposals,), _ = self.rpn(images, features)
        pooled, proposals_by_level = _pool_regions(raw, proposals)
        logits, deltas = self.regions.box_predictor(self.regions.box_head(pooled))
        best_class = 1 + logits[:, 1:].argmax(1)
        delta_columns = 4 * best_class[:, None] + torch.arange(4, device=best_class.device)
        best_deltas = deltas.gather(1, delta_columns)
        xyxy = self.regions.box_coder.decode_single(best_deltas, torch.cat(proposals_by_level))
        score = 1 - logits.softmax(1)[:, 0]
        return Candidates(score, xyxy, logits[:, 1:].softmax(1)).filter_by_score(min_score)


def _create_rpn_inputs(
    levels: list[Tensor], height: int, width: int
) -> tuple[ImageList, dict[str, Tensor]]:
    """Return the images and features that torchvision takes. It reads only the images' shape."""
    placeholder = levels[0].new_zeros(1, 1, 1, 1).expand(1, 1, height, width)
    image_sizes = [(height, width)] * levels[0].shape[0]
    return ImageList(placeholder, image_sizes), dict(zip(_LEVEL_NAMES, levels, strict=True))


def _pool_regions(levels: list[Tensor], proposals: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the proposals' pooled features and the proposals, both grouped by pyramid level.

    This replaces `MultiScaleRoIAlign`, whose exported graph the quantizer cannot load.
    """
    level_indices = LevelMapper(_MIN_PYRAMID_LEVEL, _MAX_PYRAMID_LEVEL)([proposals])
    proposals_by_level = [
        proposals[find_indices(level_indices == index)] for index in range(len(levels))
    ]
    pooled = [
        roi_align(features, [boxes], _POOLED_SIZE, 1 / stride, _SAMPLING_RATIO)
        for features, boxes, stride in zip(levels, proposals_by_level, STRIDES, strict=True)
    ]
    return torch.cat(pooled), proposals_by_level
