"""Small installations, which have a dependency group of `pyproject.toml` and so cannot train."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from fedmask.common.errors import ConfigError

FULL_INSTALL_REMEDY = "run `pip install .` in fedmask's source directory, or see docs/install.md"

_TRAINING_MODULES = ("torch", "flwr", "onnx")


def has_training_packages() -> bool:
    """Return whether the packages for training are installed, without importing them."""
    return all(map(find_spec, _TRAINING_MODULES))


@contextmanager
def convert_missing_package_errors() -> Iterator[None]:
    """Raise `ConfigError` if the block imports a package that a small installation omits."""
    try:
        yield
    except ModuleNotFoundError as error:
        if has_training_packages():
            raise
        raise ConfigError(
            f"this requires the Python package {error.name}, which a small installation omits",
            FULL_INSTALL_REMEDY,
        ) from None
