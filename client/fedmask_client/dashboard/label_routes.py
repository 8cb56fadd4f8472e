"""The routes of the Labels tab. Corrections use the routes of the Review tab."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends

from fedmask.common.users import Role
from fedmask.web.access import allow_role
from fedmask_client.dashboard.track_cards import RowId, TrackCard, create_cards
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.labeled_tracks import LabelChange, LabelFilter

_PAGE_SIZE = 48


@dataclass(frozen=True, kw_only=True)
class LabelPageResponse:
    """One page of the matching tracks.

    Attributes:
        total_count: The number of matching tracks on all pages.
        next_cursor: The `before` parameter of the next page; None on the last one.
    """

    tracks: list[TrackCard]
    total_count: int
    next_cursor: int | None


@dataclass(frozen=True, kw_only=True)
class FilterOptionsResponse:
    """The cameras and the users that have labels."""

    cameras: list[str]
    users: list[str]


def create_label_router(directory: SiteDirectory) -> APIRouter:
    """Create the routes that search the labeled tracks."""
    router = APIRouter()
    store = directory.open_crop_store()
    labeled_tracks = directory.labeled_tracks

    @router.get("/api/labels")
    @allow_role(Role.REVIEWER)
    def find_labeled_tracks(
        label_filter: Annotated[LabelFilter, Depends()], before: RowId | None = None
    ) -> LabelPageResponse:
        track_ids = labeled_tracks.find_track_ids(label_filter, _PAGE_SIZE + 1, before)
        tracks = store.load_tracks(track_ids[:_PAGE_SIZE])
        has_next_page = len(track_ids) > _PAGE_SIZE and bool(tracks)
        return LabelPageResponse(
            tracks=create_cards(tracks),
            total_count=labeled_tracks.count_tracks(label_filter),
            next_cursor=tracks[-1].revision if has_next_page else None,
        )

    @router.get("/api/labels/filters")
    @allow_role(Role.REVIEWER)
    def get_filter_options() -> FilterOptionsResponse:
        return FilterOptionsResponse(
            cameras=labeled_tracks.list_cameras(), users=sorted(labeled_tracks.count_by_user())
        )

    @router.get("/api/tracks/{track_id}/history")
    @allow_role(Role.REVIEWER)
    def get_label_history(track_id: RowId) -> list[LabelChange]:
        return labeled_tracks.list_changes(track_id)

    return router
