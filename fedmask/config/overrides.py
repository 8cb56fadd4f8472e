"""`key=value` overrides as text. This module does not import Hydra, which is slow to load."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

QUOTED_VALUE = re.compile("\"[^\"]*\"|'[^']*'")

_OVERRIDE_PREFIX = re.compile(r"[+~]*[\w.-]+=")


def split_arguments(arguments: Iterable[str]) -> tuple[list[str], list[str]]:
    """Split command-line arguments into paths and overrides. An existing file is always a path."""
    paths = []
    overrides = []
    for argument in arguments:
        if _OVERRIDE_PREFIX.match(argument) and not Path(argument).exists():
            overrides.append(argument)
        else:
            paths.append(argument)
    return paths, overrides


def parse_overrides(overrides: Iterable[str]) -> dict[str, str]:
    """Map each key to the text of its value. The last override of a key takes precedence."""
    parts = (override.partition("=") for override in overrides)
    return {key: value for key, _, value in parts}


def remove_quotes(text: str) -> str:
    """Return `text` without one pair of enclosing single or double quotes."""
    match = QUOTED_VALUE.fullmatch(text)
    return match[0][1:-1] if match else text


def format_overrides(values: Mapping[str, str]) -> list[str]:
    """Write `values` as `key=value` overrides."""
    return [f"{key}={value}" for key, value in values.items()]
