import numpy as np
import pytest

from fedmask_client.models.label_check import find_label_conflict


@pytest.mark.parametrize(
    ("confidence", "contradicted_count", "crops_per_track", "is_conflict"),
    [
        (0.99, 25, 1, True),
        (0.99, 16, 1, False),  # over half, but not significantly
        (0.6, 30, 1, False),  # the hard cases that review shows first
        (0.99, 30, 10, False),  # only three tracks
    ],
)
def test_conflict_needs_significant_majority_of_confident_tracks(
    confidence, contradicted_count, crops_per_track, is_conflict
):
    indices = np.arange(30)
    probabilities = np.tile([confidence, 1 - confidence, 0], (30, 1))
    labels = (indices < contradicted_count).astype(int)
    conflict = find_label_conflict(None, probabilities, labels, indices // crops_per_track)
    assert conflict == ((None, contradicted_count, 30) if is_conflict else None)
