"""A client's weight in the mean update."""

from fedmask.common.arrays import FloatArray

MAX_SITE_EPOCH_SIZE = 512
"""The most faces in an epoch of a deployed site, whose weight is always 1."""

_SIGNIFICANT_BITS = 2


def compute_client_weight(example_count: int, max_examples: int) -> float:
    """Return a weight from 0 to 1, which grows with `example_count` up to `max_examples`.

    The count is first rounded down to 1, 2, 3, 4, 6, 8, 12, 16 and so on, which hides its value.
    """
    dropped_bits = max(example_count.bit_length() - _SIGNIFICANT_BITS, 0)
    coarse_count = (example_count >> dropped_bits) << dropped_bits
    return min(coarse_count, max_examples) / max_examples


def apply_weight(values: FloatArray, weight: float) -> None:
    """Multiply `values` by `weight`, in place."""
    values *= weight
