"""The result type of every loss."""

from torch import Tensor

Losses = dict[str, Tensor]
"""The weighted scalar loss terms of one batch, by name. Training minimizes their sum."""
