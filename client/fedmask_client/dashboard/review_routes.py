"""The routes of the Review tab."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import Field

from fedmask.common.users import Role
from fedmask.web.access import CurrentUser, allow_role
from fedmask_client.dashboard.reranking import QueueReranker, RankingStatus
from fedmask_client.dashboard.review_grid import GridSelector
from fedmask_client.dashboard.track_cards import RowId, TrackCard, TrackIdsQuery, create_cards
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.review import ReviewLabel
from fedmask_client.storage.review_queue import ReviewTrack

_MAX_LABELS_PER_REQUEST = 1000

LabelsBody = Annotated[dict[RowId, ReviewLabel], Body(max_length=_MAX_LABELS_PER_REQUEST)]
RevisionsBody = Annotated[dict[RowId, RowId], Body(max_length=_MAX_LABELS_PER_REQUEST)]


@dataclass(frozen=True)
class Correction:
    """A track's new label, or None to return it to the queue, and the revision that it replaces."""

    label: ReviewLabel | None
    revision: RowId


@dataclass(frozen=True, kw_only=True)
class TracksResponse:
    """Tracks, and the length of the review queue."""

    tracks: list[TrackCard]
    pending_count: Annotated[int, Field(serialization_alias="waiting")]


@dataclass(frozen=True, kw_only=True)
class GridResponse(TracksResponse):
    """Tracks for the grid, and the state of the ranking that they were chosen by."""

    ranking: RankingStatus


@dataclass(frozen=True, kw_only=True)
class ChangeResponse(TracksResponse):
    """The requested tracks that still exist, and the IDs of those that the request changed."""

    changed_ids: list[int]


def create_review_router(directory: SiteDirectory) -> APIRouter:
    """Create the routes that list the review queue, and that change labels."""
    router = APIRouter()
    queue = directory.open_crop_store()
    selector = GridSelector(queue, directory.rate_sample)
    reranker = QueueReranker(directory, queue)
    review = directory.review

    def create_tracks_response(tracks: Sequence[ReviewTrack]) -> TracksResponse:
        return TracksResponse(
            tracks=create_cards(tracks), pending_count=review.count_pending_tracks()
        )

    def create_change_response(track_ids: list[int], changed_ids: list[int]) -> ChangeResponse:
        """Call this in the change's transaction, so that the revisions are those of the change."""
        response = create_tracks_response(queue.list_tracks(track_ids))
        return ChangeResponse(**vars(response), changed_ids=changed_ids)

    @router.get("/api/review")
    @allow_role(Role.REVIEWER)
    def fill_grid(user: CurrentUser, displayed_ids: TrackIdsQuery) -> GridResponse:
        ranking = reranker.rerank_batch()
        response = create_tracks_response(selector.select_tracks(user.name, displayed_ids))
        return GridResponse(**vars(response), ranking=ranking)

    @router.post("/api/review/ranking")
    @allow_role(Role.REVIEWER)
    def rerank_queue() -> RankingStatus:
        return reranker.rerank_batch()

    @router.get("/api/tracks")
    @allow_role(Role.REVIEWER)
    def get_tracks(
        user: CurrentUser, track_ids: TrackIdsQuery, *, crops: bool = False, lease: bool = False
    ) -> TracksResponse:
        if lease:
            selector.renew_leases(user.name, track_ids)
        get_stored_tracks = queue.load_tracks if crops else queue.list_tracks
        return create_tracks_response(get_stored_tracks(track_ids))

    @router.post("/api/labels")
    @allow_role(Role.REVIEWER)
    def label_pending_tracks(user: CurrentUser, labels: LabelsBody) -> ChangeResponse:
        with directory.database.open_transaction():
            revisions = review.set_labels(labels, user.name, dict.fromkeys(labels))
            return create_change_response(list(labels), list(revisions))

    @router.post("/api/tracks/{track_id}/label")
    @allow_role(Role.REVIEWER)
    def correct_label(user: CurrentUser, track_id: RowId, correction: Correction) -> ChangeResponse:
        with directory.database.open_transaction():
            revisions = review.set_labels(
                {track_id: correction.label}, user.name, {track_id: correction.revision}
            )
            return create_change_response([track_id], list(revisions))

    @router.post("/api/labels/undo")
    @allow_role(Role.REVIEWER)
    def undo_labels(user: CurrentUser, revisions_by_track_id: RevisionsBody) -> ChangeResponse:
        with directory.database.open_transaction():
            changed_ids = review.undo_changes(revisions_by_track_id, user.name)
            return create_change_response(list(revisions_by_track_id), changed_ids)

    return router
