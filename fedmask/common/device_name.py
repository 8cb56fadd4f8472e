"""The syntax of a `device` setting, which can be checked without importing torch."""

import re

from fedmask.common.errors import ConfigError

_DEVICE_NAME = re.compile(r"auto|cpu|cuda(:(0|[1-9]\d?))?")


def validate_device_name(name: str) -> None:
    """Raise `ConfigError` unless `name` is `auto`, `cpu`, `cuda` or `cuda:N`."""
    if not _DEVICE_NAME.fullmatch(name):
        raise ConfigError(f"device={name}: unknown device", "choose auto, cpu, cuda or cuda:N")
