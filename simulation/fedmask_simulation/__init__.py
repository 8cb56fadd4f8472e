"""Simulated federations, experiments on them, and the demo."""

from importlib import import_module
from typing import TYPE_CHECKING

import fedmask  # noqa: F401 - disables Flower's telemetry, so it must precede any import of Flower

if TYPE_CHECKING:
    from fedmask_simulation.api import simulate
    from fedmask_simulation.federation.hooks import ClientRound
    from fedmask_simulation.results import Metrics, RoundResult, SimulatedRun, SimulationResult

__all__ = ["ClientRound", "Metrics", "RoundResult", "SimulatedRun", "SimulationResult", "simulate"]

_MODULES_BY_EXPORT = dict.fromkeys(__all__, "results") | {
    "ClientRound": "federation.hooks",
    "simulate": "api",
}


def __getattr__(name: str) -> object:
    """Import a public name on first use, so that `fedmask --help` does not load torch."""
    if name not in _MODULES_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES_BY_EXPORT[name]}"), name)
