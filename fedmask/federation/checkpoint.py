"""The server's statement of its history, which sites store so that a restored server learns it."""

from typing import Annotated

from pydantic import Field

from fedmask.common.schema import schema

MAX_ROLLBACK_COUNT = 1000
"""How many of the latest rollbacks a checkpoint describes."""

MAX_RECOVERABLE_VERSIONS = 10
"""How many of the latest versions a server can recognize when a site returns one."""

_MAX_CIPHERTEXT_BYTES = 2**19

StoredInteger = Annotated[int, Field(ge=0, lt=2**63)]
"""A count or a version that fits an SQLite integer."""


@schema
class Checkpoint:
    """One point of the server's history.

    Attributes:
        sequence: It increases with every checkpoint. A site keeps the highest one.
        abandoned_rounds: The first and last number of each range of rounds that a rollback has
            removed from the published model's ancestry.
        ciphertext: The roster and the head, which only the server can read or produce. It also
            authenticates the other fields.
    """

    sequence: StoredInteger
    abandoned_rounds: Annotated[
        list[tuple[StoredInteger, StoredInteger]], Field(max_length=MAX_ROLLBACK_COUNT)
    ]
    ciphertext: Annotated[bytes, Field(max_length=_MAX_CIPHERTEXT_BYTES)]


def is_abandoned(round_number: int, abandoned_rounds: list[tuple[int, int]]) -> bool:
    """Return whether one of the inclusive ranges in `abandoned_rounds` contains `round_number`."""
    return any(first <= round_number <= last for first, last in abandoned_rounds)
