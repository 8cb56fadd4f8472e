"""The reply times of one request to many clients, from which its timeouts follow."""

import math
from bisect import insort
from typing import NamedTuple


class _Answer(NamedTuple):
    seconds: float
    is_usable: bool


class Stage:
    """One stage of an attempt, or the delivery of one model version.

    Args:
        description: What the clients do, such as "downloading model version 3".
        quorum: The number of usable replies without which the round cannot continue.
        is_task: Whether the clients compute on their data.
    """

    def __init__(self, description: str, quorum: int, *, is_task: bool = False) -> None:
        self.description = description
        self.is_task = is_task
        self._quorum = quorum
        self._pending_names: set[str] = set()
        self._answers: dict[str, _Answer] = {}
        self._reply_seconds: list[float] = []  # sorted
        self._usable_reply_seconds: list[float] = []  # sorted

    def add_recipient(self, name: str) -> None:
        """Expect a reply from a client, in place of any that it gave before it reconnected."""
        self._pending_names.add(name)
        if answer := self._answers.pop(name, None):
            self._reply_seconds.remove(answer.seconds)
            if answer.is_usable:
                self._usable_reply_seconds.remove(answer.seconds)

    def remove_recipient(self, name: str) -> None:
        """Stop expecting a reply from a client whose request is lost."""
        self._pending_names.remove(name)

    def record_reply(self, name: str, seconds: float, *, is_usable: bool) -> None:
        """Record a reply that took `seconds`. A rejection is not usable."""
        self._pending_names.remove(name)
        self._answers[name] = _Answer(seconds, is_usable)
        insort(self._reply_seconds, seconds)
        if is_usable:
            insort(self._usable_reply_seconds, seconds)

    def get_median_seconds(self) -> float:
        """Return the time within which half of the recipients replied; infinity until then."""
        return _get_nth(self._reply_seconds, math.ceil(self._count_recipients() / 2))

    def get_decision_seconds(self) -> float:
        """Return the time after which the round did not depend on the other replies.

        That is when half of the recipients had replied, and the quorum was reached or had become
        unreachable. Until then, it is infinity.
        """
        if len(self._usable_reply_seconds) + len(self._pending_names) >= self._quorum:
            quorum_seconds = _get_nth(self._usable_reply_seconds, self._quorum)
        else:
            reply_count = min(self._quorum, self._count_recipients())
            quorum_seconds = _get_nth(self._reply_seconds, reply_count)
        return max(quorum_seconds, self.get_median_seconds())

    def _count_recipients(self) -> int:
        return len(self._answers) + len(self._pending_names)


def _get_nth(sorted_seconds: list[float], rank: int) -> float:
    """Return the value at `rank`, counted from 1, or infinity if there is none."""
    return sorted_seconds[rank - 1] if 0 < rank <= len(sorted_seconds) else math.inf
