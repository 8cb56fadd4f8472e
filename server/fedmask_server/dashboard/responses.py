"""The JSON bodies of the dashboard's API."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Self

from fedmask.evaluation.intervals import Interval
from fedmask_server.federation.round_record import RoundRecord
from fedmask_server.status import ServerStatus


@dataclass(frozen=True, kw_only=True)
class StatusResponse(ServerStatus):
    """The server's status. The page fetches its other reports when `last_event_id` changes."""

    last_event_id: int
    can_restore_start: bool


@dataclass(frozen=True)
class Page[T]:
    """Items, newest first. `next_cursor` is the next page's `before`, or None on the last page."""

    items: list[T]
    next_cursor: int | None

    @classmethod
    def from_items(cls, items: Iterable[T], size: int, get_cursor: Callable[[T], int]) -> Self:
        """Take `size` items, and read one more to learn whether another page follows."""
        taken = list(islice(items, size + 1))
        has_next_page = len(taken) > size
        return cls(taken[:size], get_cursor(taken[size - 1]) if has_next_page else None)


@dataclass(frozen=True, kw_only=True)
class RoundRow:
    """A round, and what has become of its model.

    Attributes:
        is_current: Its model is the published one.
        is_abandoned: A rollback has removed it from the published model's ancestry.
        can_restore: A rollback can publish its model.
        included_rounds: The unpublished rounds before it, whose training its version includes.
        trained_by: The participants of this round and of `included_rounds`, sorted.
    """

    record: RoundRecord
    is_current: bool
    is_abandoned: bool
    can_restore: bool
    included_rounds: list[int]
    trained_by: list[str]


@dataclass(frozen=True, kw_only=True)
class AccuracyPoint:
    """A round's accuracy at the sites, and that of the model that was published before it."""

    round_number: int
    accuracy: float
    interval: Interval
    published_accuracy: float | None
    is_published: bool
    is_abandoned: bool


@dataclass(frozen=True)
class ActionResponse:
    """What an action has done, for the operator."""

    message: str


@dataclass(frozen=True, kw_only=True)
class InviteResponse:
    """A new invite. `content` is the text of its file."""

    site: str
    expires: datetime
    content: str
