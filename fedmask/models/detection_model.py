"""The network of DRFL and of the detectors: a backbone, a neck and a head."""

from pkgutil import resolve_name

from torch import Tensor, nn

from fedmask.models.backbones import build_backbone
from fedmask.models.config import DetectionModelConfig
from fedmask.models.heads.base import DetectionHead

# Each class takes `(in_channels, config)`. They are imported on use, because some need
# torchvision or timm, which take seconds to import and which the shipped DRFL does not use.
_NECK_CLASSES = {
    "erfc": "fedmask.models.necks.erfc:ErfcPyramid",
    "fpn": "fedmask.models.necks.fpn:Fpn",
    "am_nfpn": "fedmask.models.necks.am_nfpn:AmNfpn",
    "en_pan": "fedmask.models.necks.en_pan:EnPan",
}
_HEAD_CLASSES = {
    "drfl": "fedmask.models.heads.drfl:DrflHead",
    "yolo": "fedmask.models.heads.yolo:YoloHead",
    "rcnn": "fedmask.models.heads.rcnn:RcnnHead",
}


class DetectionModel(nn.Module):
    """A locator or a detector. With `pretrained`, a timm backbone downloads ImageNet weights."""

    def __init__(self, config: DetectionModelConfig, *, pretrained: bool = False) -> None:
        super().__init__()
        neck_class = resolve_name(_NECK_CLASSES[config.neck.kind])
        head_class = resolve_name(_HEAD_CLASSES[config.head.kind])
        self.config = config
        self.backbone = build_backbone(config.backbone, pretrained=pretrained)
        self.neck = neck_class(self.backbone.out_channels, config.neck)
        self.head: DetectionHead[Tensor | list[Tensor]] = head_class(
            self.neck.out_channels, config.head
        )

    def forward(self, bgr: Tensor) -> Tensor | list[Tensor]:
        """Return the head's raw output for (n, 3, height, width) values from 0 to 255.

        The height and width must be multiples of `config.input_alignment`.
        """
        return self.head(self.neck(self.backbone(bgr)))
