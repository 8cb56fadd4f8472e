"""The `--since` and `--until` options of a command."""

import math

from fedmask.common.errors import ConfigError
from fedmask.common.local_time import parse_local_time


def parse_time_range(since: str | None, until: str | None) -> tuple[float, float]:
    """Convert ISO dates or times to Unix times. None is unbounded, and a date is its whole day."""
    start_time = -math.inf
    end_time = math.inf
    if since is not None:
        start_time = parse_local_time("--since", since, end_of_day=False)
    if until is not None:
        end_time = parse_local_time("--until", until, end_of_day=True)
    if start_time >= end_time:
        raise ConfigError(f"--since {since} is not before --until {until}", "swap them")
    return start_time, end_time
