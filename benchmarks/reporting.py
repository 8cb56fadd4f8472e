"""Timing commands, measuring memory, and summarizing the results."""

import math
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence

import psutil


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def compute_standard_error(values: Sequence[float]) -> float:
    """Return the standard error of the mean of `values`, or NaN for a single value."""
    if len(values) == 1:
        return math.nan
    return statistics.stdev(values) / math.sqrt(len(values))


def time_command(title: str, *arguments: object, repeat_count: int = 1) -> None:
    """Run `fedmask ARGUMENTS` in new processes, and print a row with the median wall time."""
    command = [sys.executable, "-m", "fedmask", *map(str, arguments)]
    durations = []
    for _ in range(repeat_count):
        start_time = time.monotonic()
        subprocess.run(command, check=True, capture_output=True)  # noqa: S603 - our own interpreter
        durations.append(time.monotonic() - start_time)
    print_row(title, f"{statistics.median(durations):.2f} s")


def get_rss_mib(process: psutil.Process) -> int:
    """Return the current resident memory of `process`, in MiB."""
    return process.memory_info().rss // 2**20


def get_peak_child_rss_mib() -> int:
    """Return the highest resident memory of any child process that has exited, in MiB."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 2**10
