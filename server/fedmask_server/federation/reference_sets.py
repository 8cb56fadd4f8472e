"""The labeled faces on which the server itself checks each candidate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from fedmask.data.face_crops import FaceCrops
from fedmask.data.sample import generate_sample_crops

MIN_STANDALONE_FACE_COUNT = 200
"""An operator's set with fewer faces is used together with the generated set."""

_GENERATED_FACE_COUNT = 900
# The generated faces are difficult: a loss of a point on real faces costs about four on them.
_GENERATED_TOLERANCE = 0.02
# Accuracy on one person's face misses forgetting on real faces, which this divergence follows.
_GENERATED_MAX_DRIFT = 0.04


@dataclass(frozen=True, eq=False)
class ReferenceSet:
    """Faces that no site trains on.

    Attributes:
        name: Its name in messages.
        faces: The crops and their labels.
        tolerance: The loss of accuracy that is allowed in addition to the setting `margin`.
        max_drift: A limit on the mean KL divergence from the starting model's predictions.
    """

    name: str
    faces: FaceCrops
    tolerance: float = 0
    max_drift: float | None = None


type ReferenceLoader = Callable[[], Sequence[ReferenceSet]]
"""Returns the current sets. Predictions are cached while it returns the same objects."""


def create_reference_sets(operator_faces: FaceCrops | None = None) -> list[ReferenceSet]:
    """Return the sets that a candidate must pass, given the operator's faces if there are any."""
    if not operator_faces:
        return [_generate_reference_set()]
    operator_set = ReferenceSet("the reference set", operator_faces)
    if len(operator_faces) < MIN_STANDALONE_FACE_COUNT:
        return [operator_set, _generate_reference_set()]
    return [operator_set]


@cache
def _generate_reference_set() -> ReferenceSet:
    faces = generate_sample_crops(_GENERATED_FACE_COUNT)
    return ReferenceSet(
        "the generated reference set", faces, _GENERATED_TOLERANCE, _GENERATED_MAX_DRIFT
    )
