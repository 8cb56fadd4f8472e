"""The two ways in which a federation trains. Settings import this, so it needs no NumPy."""

from enum import StrEnum, auto


class PrivacyMode(StrEnum):
    """What a client releases. A cohort never mixes the modes."""

    DP_ADAPTER = auto()  # noised gradients of the batch normalization parameters
    FULL_MODEL = auto()  # the delta of every parameter, without noise
