"""Linear interpolation between two models of one architecture (Wortsman et al. 2022)."""

from fedmask.common.arrays import StateDict


def interpolate_weights(start: StateDict, end: StateDict, fraction: float) -> StateDict:
    """Return `start` for a `fraction` of 0, and `end` for 1. Equal values stay exactly equal."""
    return {name: start[name] + fraction * (array - start[name]) for name, array in end.items()}
