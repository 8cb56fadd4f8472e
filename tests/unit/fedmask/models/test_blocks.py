import pytest
import torch
from torch.nn import functional

from fedmask.models.blocks import (
    ImageNetNormalization,
    SpatialPyramidPooling,
    build_conv_bn,
    upsample_2x,
)


@pytest.mark.parametrize(
    ("kernel_size", "stride", "dilation", "expected_side"),
    [(3, 1, 1, 8), (3, 1, 2, 8), (7, 2, 1, 4), (4, 4, 1, 2)],
)
def test_only_the_stride_changes_the_output_size(kernel_size, stride, dilation, expected_side):
    output = build_conv_bn(3, 4, kernel_size, stride, dilation)(torch.zeros(1, 3, 8, 8))
    assert output.shape == (1, 4, expected_side, expected_side)


def test_upsampling_equals_nearest_neighbor_interpolation():
    x = torch.randn(2, 3, 4, 5)
    expected = functional.interpolate(x, scale_factor=2)
    assert torch.equal(upsample_2x(x), expected)
    assert torch.equal(upsample_2x(x, crop_to=torch.empty(2, 3, 7, 9)), expected[..., :7, :9])


def test_chained_pools_equal_parallel_pools():
    x = torch.randn(1, 1, 20, 20)
    pools = [functional.max_pool2d(x, size, 1, size // 2) for size in (1, 5, 9, 13)]
    assert torch.equal(SpatialPyramidPooling()(x), torch.cat(pools, 1))


def test_imagenet_normalization_returns_standardized_rgb():
    red = torch.tensor([0.0, 0, 255]).view(1, 3, 1, 1)
    expected = [(1 - 0.485) / 0.229, -0.456 / 0.224, -0.406 / 0.225]
    assert ImageNetNormalization()(red).flatten().tolist() == pytest.approx(expected)
