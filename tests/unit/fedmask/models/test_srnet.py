import pytest
import torch
from torch import nn

from fedmask.common.schema import to_dict
from fedmask.models.config import SrnetConfig
from fedmask.models.srnet import MixedKernelConv, Srnet

KERNELS = (3, 5, 7, 5, 3, 3, 7, 7, 5, 5, 3, 7, 3, 5, 7, 3)


@pytest.mark.parametrize(("bottleneck", "feature_count"), [(False, 32), (True, 128)])
def test_kernel_sizes_are_applied_in_order(bottleneck, feature_count):
    config = SrnetConfig(kind="srnet", size=16, width=4, kernels=KERNELS, bottleneck=bottleneck)
    network = Srnet(config)
    sizes = [layer.kernel_size[0] for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    assert [size for size in sizes[1:] if size > 1] == list(KERNELS)
    assert network[-1].in_features == feature_count
    assert network(torch.zeros(2, 3, 16, 16)).shape == (2, 3)


def test_mixed_kernel_conv_is_the_weighted_sum_of_its_branches():
    conv = MixedKernelConv(2, 4, 3, 2)
    weights = [0.5, 0.3, 0.2]
    conv.logits.data = torch.tensor(weights).log() + 1
    x = torch.randn(2, 2, 8, 8)
    expected = sum(
        weight * branch(x) for weight, branch in zip(weights, conv.branches, strict=True)
    )
    assert conv.compute_branch_weights().tolist() == pytest.approx(weights)
    torch.testing.assert_close(conv(x), expected)


@pytest.mark.parametrize("bottleneck", [False, True])
def test_dilations_and_equal_stage_widths_are_applied(bottleneck):
    dilations = (1, 2, 3, 2) * 4
    config = SrnetConfig(
        kind="srnet",
        size=18,
        width=4,
        kernels=KERNELS,
        bottleneck=bottleneck,
        dilations=dilations,
        widths=(4, 4, 6, 6),
    )
    network = Srnet(config)
    convolutions = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    searched = [layer for layer in convolutions[1:] if layer.kernel_size[0] > 1]
    assert tuple(layer.dilation[0] for layer in searched) == dilations
    assert {layer.out_channels for layer in searched} == {4, 6}
    assert network(torch.zeros(2, 3, 18, 18)).shape == (2, 3)


def test_width_bounds_every_stage():
    with pytest.raises(ValueError, match=r"exceeds \[4, 8, 16, 32\]"):
        SrnetConfig(kind="srnet", size=16, width=4, kernels=KERNELS, widths=(4, 8, 17, 32))


def test_json_form_has_no_new_keys_unless_they_are_used():
    config = SrnetConfig(kind="srnet", size=16, width=4, kernels=KERNELS)
    assert list(to_dict(config)) == ["kind", "size", "width", "kernels", "bottleneck"]
