"""Reading a backup's passphrase. It is never an argument, which other users could see."""

import os
import sys
from getpass import getpass
from pathlib import Path
from typing import Annotated

import typer

from fedmask.common.errors import ConfigError
from fedmask.common.filesystem import MAX_SMALL_FILE_BYTES, read_text
from fedmask.common.logging import logger

PASSPHRASE_VARIABLE = "FEDMASK_PASSPHRASE"  # noqa: S105 - a variable's name

_RECOMMENDED_LENGTH = 12

PassphraseFileOption = Annotated[
    Path | None,
    typer.Option(
        "--passphrase-file",
        metavar="FILE",
        help=f"A file with the passphrase. Otherwise it is read from {PASSPHRASE_VARIABLE}, "
        "a prompt or standard input.",
    ),
]


def read_passphrase(path: Path | None, *, is_new: bool) -> str:
    """Return the passphrase in `path`, else in the environment, else from standard input.

    Surrounding whitespace is ignored. If `is_new`, a prompt asks twice, and a short passphrase
    gives a warning.
    """
    if path:
        passphrase = read_text(path, MAX_SMALL_FILE_BYTES).strip()
        if len(passphrase.splitlines()) > 1:
            raise ConfigError(f"{path}: has several lines", "keep only the passphrase in it")
    else:
        text = os.environ.get(PASSPHRASE_VARIABLE) or _read_standard_input(confirm=is_new)
        passphrase = text.strip()
    if not passphrase:
        raise ConfigError(
            "the passphrase is empty",
            f"type one at the prompt, or give it by --passphrase-file or {PASSPHRASE_VARIABLE}",
        )
    if is_new and len(passphrase) < _RECOMMENDED_LENGTH:
        logger.warning(
            "anyone who has the file can guess a passphrase of under %d characters offline",
            _RECOMMENDED_LENGTH,
        )
    return passphrase


def _read_standard_input(*, confirm: bool) -> str:
    if sys.stdin is None:  # The caller has closed it.
        return ""
    try:
        if not sys.stdin.isatty():
            return sys.stdin.readline(MAX_SMALL_FILE_BYTES).removeprefix("\N{BYTE ORDER MARK}")
        passphrase = getpass("Passphrase: ")
        if confirm and getpass("Repeat the passphrase: ") != passphrase:
            raise ConfigError("the two passphrases differ", "repeat the command")
    except UnicodeDecodeError:
        raise ConfigError("the passphrase is not valid text", "encode it as UTF-8") from None
    return passphrase
