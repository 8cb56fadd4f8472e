"""Hiding whether a task on private data fails."""

from collections.abc import Callable

from fedmask.common.logging import logger


def compute_or_default[T](compute: Callable[[], T], default: T) -> T:
    """Return `compute()`. If that raises any error, log it locally and return `default`."""
    try:
        return compute()
    except Exception as error:  # noqa: BLE001 - the server can make a failure depend on data
        logger.error("A task failed, so the site's faces contribute nothing to it: %r", error)
        return default
