"""The package's logger, and the handler that commands print it with."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("fedmask")

# A URL with credentials, a query or a value in its path. A `Path` reduces its // to one slash.
_URL_WITH_SECRET = re.compile(
    r"((?:rt[sm]ps?|https?|mqtts?):/+)(?:[^/:@\s]*:.*@|[^\s@?=]*(?:[@?]|=(?!\*\*\*)))"
    r"\S*?(?=[':;,]*(?:\s|\Z))",
    re.I | re.S,
)


class _SanitizingHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        # A misplaced camera URL on a command line is quoted in errors as a path or a setting.
        message = _URL_WITH_SECRET.sub(r"\1***", record.getMessage())
        # Messages quote files and peers, whose control characters must not reach the terminal.
        escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in message)
        # sys.stderr is resolved on each call, because a progress bar replaces it.
        print(prefix + escaped, file=sys.stderr, flush=True)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print `logger` to standard error, without URL credentials or control characters."""
    handler = _SanitizingHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # Opacus adds a root handler, which would repeat lines unsanitized.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
