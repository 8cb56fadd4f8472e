"""`settings.txt`: the `key=value` overrides that apply to every run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedmask.common.filesystem import read_text, write_atomic
from fedmask.config.overrides import QUOTED_VALUE

_HEADER = "# One key=value per line. Overrides on the command line take precedence."


@dataclass(frozen=True)
class SettingsFile:
    """A text file with one override per line, and `#` comments."""

    path: Path

    def create(self, overrides: Sequence[str]) -> None:
        """Write a new file with `overrides`."""
        self._write([_HEADER, *overrides])

    def append_overrides(self, overrides: Sequence[str]) -> None:
        """Add `overrides` at the end, where they take precedence over earlier lines."""
        self._write([read_text(self.path).rstrip(), *overrides])

    def read_overrides(self) -> list[str]:
        """Return the overrides in order, without comments or spaces around `=`.

        A quoted value may contain ` #`. It keeps its quotes, which `load_config` interprets.
        """
        overrides = []
        for line in read_text(self.path).splitlines():
            content = line.partition(" #")[0].strip()
            if content and not content.startswith("#"):
                key, separator, value = content.partition("=")
                overrides.append(
                    key.strip() + separator + (_find_quoted_value(line) or value.strip())
                )
        return overrides

    def _write(self, lines: Sequence[str]) -> None:
        write_atomic(self.path, "\n".join([*lines, ""]), private=True)


def _find_quoted_value(line: str) -> str | None:
    """Return the value of `line` if it is quoted, and only a comment follows it."""
    value = line.partition("=")[2].strip()
    match = QUOTED_VALUE.match(value)
    return match[0] if match and value[match.end() :].lstrip()[:1] in ("", "#") else None
