"""The settings of `fedmask detect` and `fedmask evaluate`."""

from fedmask.common.schema import schema
from fedmask.vision.rotation import RotateSetting


@schema
class DetectConfig:
    """The `MaskDetector` arguments of the same names. None keeps the default."""

    side: int | None
    min_score: float | None
    threads: int | None
    device: str | None
    verify: bool | None = None


@schema
class DetectCommandConfig(DetectConfig):
    """The settings of `fedmask detect`, which also rotates its sources."""

    rotate: RotateSetting = "auto"
