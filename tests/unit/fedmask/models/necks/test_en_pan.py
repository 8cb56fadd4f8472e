import torch

from fedmask.models.necks.en_pan import CoordinateChannels


def test_coordinate_channels_hold_the_cell_centers():
    _, x_channel, y_channel = CoordinateChannels()(torch.zeros(1, 1, 2, 4))[0]
    assert x_channel[0].tolist() == [-0.75, -0.25, 0.25, 0.75]
    assert y_channel[:, 0].tolist() == [-0.5, 0.5]
