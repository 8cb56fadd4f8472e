"""The JSON form of a track, which the Review and Labels tabs show as a card."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query
from pydantic import Field

from fedmask_client.storage.review import ReviewLabel
from fedmask_client.storage.review_queue import ReviewTrack

_MAX_IDS_PER_QUERY = 100

RowId = Annotated[int, Field(ge=0, lt=2**63)]  # the range of an SQLite row ID
TrackIdsQuery = Annotated[
    list[RowId], Query(alias="id", default_factory=list, max_length=_MAX_IDS_PER_QUERY)
]


@dataclass(frozen=True, kw_only=True)
class TrackCard:
    """A `ReviewTrack`, with its crops as base64 PNG."""

    id: int
    camera: str
    start_time: Annotated[float, Field(serialization_alias="time")]
    predicted_label: Annotated[str, Field(serialization_alias="guess")]
    is_sampled: bool
    label: ReviewLabel | None
    user_name: Annotated[str | None, Field(serialization_alias="user")]
    revision: int | None
    crops: list[str]


def create_cards(tracks: Iterable[ReviewTrack]) -> list[TrackCard]:
    """Convert stored tracks."""
    return [
        TrackCard(
            id=track.id,
            camera=track.camera,
            start_time=track.start_time,
            predicted_label=track.predicted_label.name,
            is_sampled=track.is_sampled,
            label=track.label,
            user_name=track.user_name,
            revision=track.revision,
            crops=[base64.b64encode(png).decode() for png in track.crops],
        )
        for track in tracks
    ]
