"""How long rounds wait for clients that are slower than their peers."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple, Self

from fedmask_server.config import ServerConfig

PEER_TIME_FACTOR = 2
"""A client is on time, without using grace, within this multiple of its peers' reply time."""

TASK_GRACE_FACTOR = 20
"""A client has paid privacy budget for its task, so a task gets this multiple of the grace."""

_GRACE_REFILL_RATE = 0.5  # seconds of grace per second in which the client does not lag


@dataclass(frozen=True, kw_only=True)
class PaceConfig:
    """The limits on waiting, in seconds. With these defaults, every reply is awaited.

    Attributes:
        max_timeout: The upper bound on the wait for any reply.
        grace_seconds: The lag behind its peers that a client may accumulate.
        straggler_interval: The time from omitting a client until a round waits for all clients.
    """

    max_timeout: float = math.inf
    grace_seconds: float = math.inf
    straggler_interval: float = math.inf

    @classmethod
    def from_settings(cls, config: ServerConfig) -> Self:
        """Return the limits of a deployed server."""
        return cls(
            max_timeout=config.stage_timeout,
            grace_seconds=config.grace_seconds,
            straggler_interval=config.straggler_interval,
        )


class _GraceBalance(NamedTuple):
    seconds: float
    updated_at: float


class Pacer:
    """Keeps each client's grace, and schedules the inclusive rounds, which wait for all clients.

    Grace is a token bucket, so a client cannot delay every stage by the whole `grace_seconds`.

    Attributes:
        awaited_names: The clients for which the current try waits up to `max_timeout`.
        slow_task_names: The clients whose latest task exceeded its grace. They would spend their
            budget in vain, so they get a task only if the round waits for them.
    """

    def __init__(self, config: PaceConfig, get_time: Callable[[], float] = time.monotonic) -> None:
        self.config = config
        self.get_time = get_time
        self.awaited_names: set[str] = set()
        self.slow_task_names: set[str] = set()
        self._balances: dict[str, _GraceBalance] = {}
        self._next_inclusive_time = math.inf
        self._earliest_inclusive_time = -math.inf
        self._is_inclusive = False

    def get_grace(self, name: str, request_time: float) -> float:
        """Return the seconds of grace that a client had at `request_time`."""
        return max(self._get_balance(name, request_time), 0)

    def record_lag(self, name: str, lag_seconds: float, *, is_task: bool = False) -> None:
        """Record that a client has just replied, `lag_seconds` after it was expected to."""
        if is_task and lag_seconds > TASK_GRACE_FACTOR * self.config.grace_seconds:
            self.slow_task_names.add(name)
        elif is_task:
            self.slow_task_names.discard(name)
        if lag_seconds <= 0:
            return
        now = self.get_time()
        balance = self._get_balance(name, now - lag_seconds) - (0 if is_task else lag_seconds)
        self._balances[name] = _GraceBalance(max(balance, -self.config.grace_seconds), now)

    def start_try(self, online_names: Collection[str], required_names: Collection[str]) -> None:
        """Await `required_names`, or all `online_names` if an inclusive round is due."""
        self._is_inclusive = self.get_time() >= self._next_inclusive_time
        self.awaited_names = set(online_names if self._is_inclusive else required_names)

    def request_inclusive_round(self) -> None:
        """Wait for all clients from the next try on, until a round is complete."""
        self._next_inclusive_time = -math.inf

    def finish_round(self, duration_seconds: float, *, has_omitted_clients: bool) -> None:
        """Schedule the next inclusive round. Such rounds take at most half of the time."""
        now = self.get_time()
        if self._is_inclusive:
            self._next_inclusive_time = math.inf
            self._earliest_inclusive_time = now + duration_seconds
        if has_omitted_clients:
            due_time = max(now + self.config.straggler_interval, self._earliest_inclusive_time)
            self._next_inclusive_time = min(self._next_inclusive_time, due_time)

    def _get_balance(self, name: str, at_time: float) -> float:
        capacity = self.config.grace_seconds
        if name not in self._balances:
            return capacity
        seconds, updated_at = self._balances[name]
        return min(seconds + _GRACE_REFILL_RATE * max(at_time - updated_at, 0), capacity)
