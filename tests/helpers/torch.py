"""Device markers and tensor builders."""

import pytest
import torch

from fedmask import Label

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

DEVICES = ["cpu", pytest.param("cuda", marks=requires_cuda)]
"""Values for `pytest.mark.parametrize("device", DEVICES)`."""


def make_targets(boxes, *, complete=True):
    """Build the `DetectionTargets` of one image, with a masked face in each of `boxes`.

    `complete` states whether every face in the image is annotated.
    """
    from fedmask.training.augmentation.detection_batches import DetectionTargets  # noqa: PLC0415

    xyxy = torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)
    face_count = len(xyxy)
    return DetectionTargets(
        torch.zeros(face_count, dtype=torch.long),
        xyxy,
        torch.full((face_count, 5, 2), torch.nan),
        torch.full((face_count,), int(Label.mask)),
        torch.ones(face_count),
        torch.tensor([complete]),
    )
