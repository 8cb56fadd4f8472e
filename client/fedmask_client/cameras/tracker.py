"""Following faces across frames, so that each person is counted once and a poster never."""

import math
from collections.abc import Callable

import numpy as np

from fedmask.common.arrays import BoolArray, FloatArray, ImageArray
from fedmask.inference.detector import DEFAULT_MIN_SCORE
from fedmask.vision.boxes import get_shorter_sides
from fedmask.vision.detections import Detections
from fedmask.vision.labels import Label
from fedmask_client.camera_config import CameraConfig
from fedmask_client.cameras.regions import get_frame_size
from fedmask_client.cameras.tracking.crop_selection import CropSource
from fedmask_client.cameras.tracking.frame_matching import FrameMatcher
from fedmask_client.cameras.tracking.line_crossing import CountingLine
from fedmask_client.cameras.tracking.linking import (
    MAX_WALKING_GAP_SECONDS,
    find_predecessor,
    get_link_deadline,
    is_clothing_present,
    is_staying,
)
from fedmask_client.cameras.tracking.track import Track
from fedmask_client.storage.tracks import TrackResult

MIN_TRACKING_SCORE = 0.2
"""A detection from this score up to `min_score` may continue a track, but not start one.

This is the second association of ByteTrack (Zhang et al. 2022).
"""

_CONFIRMATION_MARGIN = 0.3  # of the distance from `min_score` to 1
_TRUNCATED_FACE_WEIGHT = 0.1  # in the quality score of a face at the frame's edge

_MAX_FRAGMENT_SECONDS = 0.45
_MAX_MISS_COUNT = 2
_MAX_MISS_SECONDS = 0.6
_OUT_OF_VIEW_SECONDS = 2.0
_LINK_ATTEMPT_AGES = (1.0, 2.5, 6.0)  # The torso is often still occluded at the first attempt.
_FINALIZE_AFTER_SECONDS = 10.0
_FINALIZE_UNSURE_AFTER_SECONDS = 60.0
_STATIC_MEMORY_SECONDS = 120.0
_PRESENCE_CHECK_INTERVAL_SECONDS = 1.0
_FINALIZE_INTERVAL_SECONDS = 0.2
_MAX_LOST_TRACK_COUNT = 200


class Tracker:
    """Turns the detections of successive frames into one `TrackResult` for each person.

    All times, including those of the results, are in seconds on the caller's monotonic clock.
    """

    def __init__(self, config: CameraConfig) -> None:
        self._config = config
        self._min_score = DEFAULT_MIN_SCORE if config.min_score is None else config.min_score
        self._min_confirmed_score = self._min_score + _CONFIRMATION_MARGIN * (1 - self._min_score)
        self._tracks: list[Track] = []
        self._line: CountingLine | None = None
        self._next_presence_check_time = -math.inf
        self._next_finalize_time = -math.inf

    def predict_boxes(self, now: float) -> FloatArray:
        """Return the (n, 4) boxes of the faces in view at `now`, including those just missed."""
        return _predict_boxes(self._list_tracks_in_view(now), now)

    def get_probabilities(self, now: float) -> FloatArray:
        """Return the (n, 3) votes for the rows of `predict_boxes`; zeros where there are none."""
        rows = [track.votes.probabilities for track in self._list_tracks_in_view(now)]
        return np.array(rows, np.float32).reshape(-1, len(Label))

    def rescale(self, scale_xy: FloatArray) -> None:
        """Scale all tracks by the (2,) factors for x and y, after a change of resolution."""
        for track in self._tracks:
            track.rescale(scale_xy)

    def update(
        self,
        bgr: ImageArray,
        detections: Detections,
        now: float,
        *,
        classify: Callable[[FloatArray], FloatArray] | None = None,
        was_searched: Callable[[FloatArray], BoolArray] | None = None,
        line_xy: FloatArray | None = None,
    ) -> None:
        """Continue or start tracks with the `detections` of the frame `bgr`.

        Args:
            bgr: The whole upright frame.
            detections: The faces, from `MIN_TRACKING_SCORE` up.
            now: The frame's time.
            classify: Returns the (k, 3) probabilities of the k boxes that still need a vote. By
                default, every detection votes with its own probabilities.
            was_searched: Returns for each of n boxes whether the locator covered it. A face
                elsewhere keeps its state. By default the whole frame was searched.
            line_xy: The (2, 2) points of the camera's `line`, in pixels of `bgr`.
        """
        self._line = None if line_xy is None else CountingLine.from_config(self._config, line_xy)
        self._check_presence(bgr, now)
        hits: dict[int, Track] = {}
        if len(detections):
            matcher = FrameMatcher(bgr, detections, self._min_score, now)
            hits = matcher.update_tracks(self._tracks)
            self._add_votes(bgr, detections, hits, now, classify)
        if self._line:
            for track in hits.values():
                track.crossing.observe(
                    self._line, track.motion.predict_center(now), track.motion.side
                )
        self._record_misses(set(hits.values()), get_frame_size(bgr), now, was_searched)

    def finalize_tracks(self, now: float) -> list[TrackResult]:
        """Return the results of the people who are due, and drop the tracks that have expired.

        With `now=math.inf`, everyone is due and every track expires.
        """
        for track in self._tracks:
            unseen_seconds = now - track.last_seen_time
            is_missing = track.miss_count > _MAX_MISS_COUNT and unseen_seconds > _MAX_MISS_SECONDS
            if is_missing or unseen_seconds > _OUT_OF_VIEW_SECONDS:
                track.is_lost = True
        if now < self._next_finalize_time:
            return []
        if math.isfinite(now):
            self._next_finalize_time = now + _FINALIZE_INTERVAL_SECONDS
        self._link_tracks(now)
        expired = self._select_expired_tracks(now)
        results = [
            track.finalize(self._config.min_confidence)
            for track in self._tracks
            if self._is_countable(track) and (track in expired or self._is_due(track, now))
        ]
        self._tracks = [track for track in self._tracks if track not in expired]
        return results

    def _list_tracks_in_view(self, now: float) -> list[Track]:
        return [
            track for track in self._tracks if now - track.last_seen_time <= _OUT_OF_VIEW_SECONDS
        ]

    def _add_votes(
        self,
        bgr: ImageArray,
        detections: Detections,
        hits: dict[int, Track],
        now: float,
        classify: Callable[[FloatArray], FloatArray] | None,
    ) -> None:
        quality_scores = _compute_quality_scores(detections, get_frame_size(bgr)).tolist()
        is_large = get_shorter_sides(detections.xyxy) >= self._config.min_face
        can_vote = is_large & (detections.score >= self._min_score)
        indices = []
        for index, track in hits.items():
            if not can_vote[index] or track.is_finalized or track.is_static:
                continue
            if classify is None or track.votes.needs_vote(quality_scores[index], now):
                indices.append(index)
            else:
                track.votes.skip_vote(quality_scores[index])
        if not indices:
            return
        xyxy = detections.xyxy[indices]
        rows = classify(xyxy) if classify else detections.probabilities[indices]
        for index, box, probabilities in zip(indices, xyxy, rows, strict=True):
            track = hits[index]
            track.votes.add_vote(probabilities, quality_scores[index], now)
            if self._config.collect:
                source = CropSource(
                    box, probabilities, quality_scores[index], track.appearance.latest
                )
                track.crops.offer_crop(bgr, source, now)

    def _record_misses(
        self,
        hit_tracks: set[Track],
        frame_wh: tuple[int, int],
        now: float,
        was_searched: Callable[[FloatArray], BoolArray] | None,
    ) -> None:
        tracks = [track for track in self._tracks if not track.is_lost and track not in hit_tracks]
        is_searched = np.ones(len(tracks), bool)
        if tracks and was_searched:
            is_searched = was_searched(_predict_boxes(tracks, now))
        for track, is_missed in zip(tracks, is_searched.tolist(), strict=True):
            if is_missed or track.miss_count:
                track.miss_count += 1
                # Someone who has left the frame must not take the next arrival's detection.
                x, y = track.motion.predict_center(now).tolist()
                track.has_left_frame = not (0 <= x <= frame_wh[0] and 0 <= y <= frame_wh[1])
                track.is_lost = track.has_left_frame
            else:
                track.last_seen_time = now
                track.last_presence_time = now

    def _check_presence(self, bgr: ImageArray, now: float) -> None:
        """Note whose clothing is still in its position, although the face is turned away."""
        if now < self._next_presence_check_time:
            return
        self._next_presence_check_time = now + _PRESENCE_CHECK_INTERVAL_SECONDS
        for track in self._tracks:
            is_candidate = track.is_lost and track.has_moved and is_staying(track)
            if is_candidate and is_clothing_present(track, bgr):
                track.last_presence_time = now

    def _link_tracks(self, now: float) -> None:
        """Link the tracks that are due for an attempt, oldest first."""
        pending = [
            track
            for track in self._tracks
            if track.link_attempt_count < len(_LINK_ATTEMPT_AGES) and track.confirmed_score
        ]
        for track in pending:
            age = now - track.motion.start_time
            if not track.is_lost and age < _LINK_ATTEMPT_AGES[track.link_attempt_count]:
                continue
            # A younger track that is in view at the same time may fit a lost one better.
            competitors = [
                other
                for other in pending
                if track.motion.start_time <= other.motion.start_time <= track.motion.last_time
                and other is not track
                and other in self._tracks
            ]
            earlier = find_predecessor(track, competitors, self._tracks)
            track.link_attempt_count += len(_LINK_ATTEMPT_AGES) if track.is_lost else 1
            if earlier:
                track.prepend(earlier, self._line)
                self._tracks.remove(earlier)

    def _select_expired_tracks(self, now: float) -> set[Track]:
        lost = [track for track in self._tracks if track.is_lost]
        expired = {track for track in lost if now > _get_expiry_time(track)}
        if len(lost) > _MAX_LOST_TRACK_COUNT:
            lost.sort(key=_get_expiry_time)
            expired.update(lost[:-_MAX_LOST_TRACK_COUNT])
        return expired

    def _is_countable(self, track: Track) -> bool:
        return (
            not track.is_finalized
            and track.has_moved
            and not _is_fragment(track)
            and track.confirmed_score >= self._min_confirmed_score
            and (self._line is None or track.crossing.has_crossed)
        )

    def _is_due(self, track: Track, now: float) -> bool:
        """A decided person is due early, and another one when no better view is expected."""
        has_label = track.votes.get_label(self._config.min_confidence) is not None
        if not track.is_lost:
            timeout = _FINALIZE_AFTER_SECONDS if has_label else _FINALIZE_UNSURE_AFTER_SECONDS
            if math.isinf(track.votes.first_vote_time):
                return track.motion.dwell_seconds > timeout
            return now - track.votes.first_vote_time > timeout
        unseen_seconds = now - track.last_seen_time
        if has_label and track.votes.is_decided:
            return unseen_seconds > _OUT_OF_VIEW_SECONDS
        if has_label or not is_staying(track):
            return unseen_seconds > MAX_WALKING_GAP_SECONDS
        return unseen_seconds > _FINALIZE_UNSURE_AFTER_SECONDS


def _is_fragment(track: Track) -> bool:
    """A face that is occluded again at once usually reappears, too far away to be linked."""
    is_occluded = track.miss_count > _MAX_MISS_COUNT and not track.has_left_frame
    return is_occluded and track.motion.duration_seconds < _MAX_FRAGMENT_SECONDS


def _get_expiry_time(track: Track) -> float:
    if track.has_moved:
        return get_link_deadline(track) + _LINK_ATTEMPT_AGES[-1] + _OUT_OF_VIEW_SECONDS
    memory_seconds = _STATIC_MEMORY_SECONDS if track.confirmed_score else _OUT_OF_VIEW_SECONDS
    return track.last_seen_time + memory_seconds


def _predict_boxes(tracks: list[Track], now: float) -> FloatArray:
    boxes = [track.motion.predict_box(now) for track in tracks]
    return np.array(boxes, np.float32).reshape(-1, 4)


def _compute_quality_scores(detections: Detections, frame_wh: tuple[int, int]) -> FloatArray:
    """Return the (n,) weights of the faces in votes and crop selection: score times size."""
    touches_top_left = detections.xyxy[:, :2] < 1
    touches_bottom_right = detections.xyxy[:, 2:] > np.array(frame_wh) - 1
    is_truncated = (touches_top_left | touches_bottom_right).any(1)
    weights = np.where(is_truncated, _TRUNCATED_FACE_WEIGHT, 1)
    return np.asarray(detections.score * get_shorter_sides(detections.xyxy) * weights)
