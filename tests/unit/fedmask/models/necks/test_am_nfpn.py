import torch
from torch import nn

from fedmask.models.necks.am_nfpn import CrossStageLink, HybridAttention


def test_cross_stage_link_weights_each_input():
    link = CrossStageLink(1, 1)
    link.mix = nn.Identity()
    link.weights.data = torch.tensor([2.0, 3])
    ones = torch.ones(1, 1, 1, 1)
    assert link(ones, ones).flatten().tolist() == [2, 3]


@torch.no_grad()
def test_hybrid_attention_gates_each_channel_group():
    """With identity filters, each group of channels is gated by its own mean."""
    attention = HybridAttention(4).eval()
    nn.init.dirac_(attention.channel.weight)
    nn.init.dirac_(attention.spatial[0].weight)
    values = torch.tensor([0.5, -1, 2, 0.1])
    refined = values * (2 * values).sigmoid()  # The mean and the maximum each have weight 1.
    group_means = torch.stack([refined[[0, 2]].mean(), refined[[1, 3]].mean()])
    gates = group_means.relu().sigmoid()

    output = attention(values.view(1, 4, 1, 1)).flatten()

    torch.testing.assert_close(output, refined * gates[[0, 1, 0, 1]], atol=1e-5, rtol=0)
