"""Privacy-preserving mask detection. Importing this package loads neither torch nor Flower."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# These libraries send telemetry unless it is disabled before they are imported.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)
# By default torch's idle OpenMP threads spin 100 times as long, which starves other processes.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

if TYPE_CHECKING:
    from fedmask.common.errors import FedmaskError
    from fedmask.inference.detector import MaskDetector
    from fedmask.vision.detections import Detections
    from fedmask.vision.labels import Label

__all__ = ["Detections", "FedmaskError", "Label", "MaskDetector"]
__version__ = "0.2.0.dev1"

_LAZY_EXPORTS = {
    "Detections": "fedmask.vision.detections",
    "FedmaskError": "fedmask.common.errors",
    "Label": "fedmask.vision.labels",
    "MaskDetector": "fedmask.inference.detector",
}


def __getattr__(name: str) -> object:
    """Import a public name on first use, so that `fedmask --help` does not load OpenCV."""
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'fedmask' has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORTS[name]), name)
