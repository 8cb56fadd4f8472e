import torch
from torch import nn

from fedmask.models.backbones import DeformableConv, build_backbone
from tests.helpers.config import load_training_config


def build_named_backbone(model_name):
    return build_backbone(load_training_config(f"model={model_name}").model.backbone)


def test_resnet_blocks_cycle_through_the_dilations():
    _, resnet = build_named_backbone("rhf_small")
    assert [block.conv2.dilation[0] for block in resnet.layer3] == [1, 2, 3]


def test_stage_numbers_select_deformable_and_non_local_stages():
    """`fmd_yolo_small` has `deformable: [5]` and `non_local: [4]`. timm's stages start at 1."""
    _, resnet = build_named_backbone("fmd_yolo_small")

    def find_stages(class_name):
        layers = resnet.named_modules()
        return {name.split(".")[0] for name, layer in layers if type(layer).__name__ == class_name}

    assert find_stages("DeformableConv") == {"layer4"}
    assert find_stages("NonLocalAttn") == {"layer3"}


def test_deformable_convolution_starts_plain_and_follows_its_offsets():
    conv = nn.Conv2d(2, 2, 3, padding=1, bias=False)
    deformable = DeformableConv(conv)
    x = torch.randn(1, 2, 6, 6)
    torch.testing.assert_close(deformable(x), conv(x))

    deformable.offsets.bias.data[0::2] = 1  # Every tap moves down by one row.
    torch.testing.assert_close(deformable(x)[:, :, :-1], conv(x)[:, :, 1:])
