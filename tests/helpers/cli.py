"""The result of the `cli` fixture."""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class CliResult:
    """The exit code and the captured output of one command."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        """The parsed standard output. Asserts that the command succeeded."""
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def error(self):
        """The `error: ` line. Asserts that the command failed, and printed exactly one."""
        assert self.exit_code != 0
        error_lines = [line for line in self.stderr.splitlines() if line.startswith("error: ")]
        assert len(error_lines) == 1, self.stderr
        return error_lines[0]
