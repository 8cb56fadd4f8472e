"""Applying one frame's detections to the tracks, in stages of falling certainty."""

from collections.abc import Callable

import numpy as np

from fedmask.common.arrays import BoolArray, ImageArray
from fedmask.vision.boxes import compute_iou_matrix, get_box_sizes, match_boxes
from fedmask.vision.detections import Detections
from fedmask_client.cameras.tracking.appearance import describe_appearance
from fedmask_client.cameras.tracking.association import associate_detections
from fedmask_client.cameras.tracking.patch_shift import FrameSampler
from fedmask_client.cameras.tracking.stillness import StillnessProbe
from fedmask_client.cameras.tracking.track import Track

_MIN_SAME_POSITION_IOU = 0.4
_MAX_DUPLICATE_OVERLAP = 0.6  # as a fraction of the smaller box


class FrameMatcher:
    """Assigns each detection of the frame `bgr` to one track at most."""

    def __init__(
        self, bgr: ImageArray, detections: Detections, min_score: float, now: float
    ) -> None:
        self._frame = FrameSampler(bgr)
        self._detections = detections
        self._is_confident = detections.score >= min_score
        self._now = now
        self._is_unmatched = ~_find_duplicates(detections)
        face_xyxy = detections.xyxy[self._is_confident & self._is_unmatched]
        self._appearance = describe_appearance(bgr, detections.xyxy, face_xyxy)
        self._hits: dict[int, Track] = {}

    def update_tracks(self, tracks: list[Track]) -> dict[int, Track]:
        """Continue, replace and append to `tracks`. Return the track of each used detection."""
        is_any = np.ones(len(self._detections), bool)
        # A poster takes its own detection first, so that a passerby's track cannot stick to it.
        static_tracks = [track for track in tracks if track.is_static]
        self._match_by_position(static_tracks, is_any, self._is_unchanged)
        moving_tracks = [track for track in tracks if not track.is_lost and not track.is_static]
        self._match_by_motion(moving_tracks, is_weak=False)
        unmoved_tracks = [track for track in tracks if not track.has_moved]
        self._match_by_position(unmoved_tracks, self._is_confident, lambda _: True)
        self._match_by_motion(moving_tracks, is_weak=True)

        for index, track in self._hits.items():
            self._hits[index] = self._continue_track(track, index)
            if self._hits[index] is not track:
                tracks.remove(track)
                tracks.append(self._hits[index])
        for index in np.flatnonzero(self._is_unmatched & self._is_confident).tolist():
            score = float(self._detections.score[index])
            probe = StillnessProbe(self._frame, self._detections.xyxy[index], score, self._now)
            self._hits[index] = self._start_track(index, probe)
            tracks.append(self._hits[index])
        return self._hits

    def _is_unchanged(self, track: Track) -> bool:
        return track.probe is not None and track.probe.is_unchanged(self._frame)

    def _match_by_position(
        self, tracks: list[Track], is_eligible: BoolArray, accepts: Callable[[Track], bool]
    ) -> None:
        tracks = self._select_unmatched(tracks)
        indices = np.flatnonzero(self._is_unmatched & is_eligible)
        if not tracks or not len(indices):
            return
        track_xyxy = np.array([track.motion.xyxy for track in tracks])
        pairs = match_boxes(track_xyxy, self._detections.xyxy[indices], _MIN_SAME_POSITION_IOU)
        for row, column in zip(*pairs, strict=True):
            if accepts(tracks[row]):
                self._assign_detection(int(indices[column]), tracks[row])

    def _match_by_motion(self, tracks: list[Track], *, is_weak: bool) -> None:
        tracks = self._select_unmatched(tracks)
        indices = np.flatnonzero(self._is_unmatched & (self._is_confident != is_weak))
        xyxy = self._detections.xyxy[indices]
        pairs = associate_detections(
            tracks, xyxy, self._appearance[indices], self._now, is_weak=is_weak
        )
        for row, column in pairs:
            self._assign_detection(int(indices[column]), tracks[row])

    def _select_unmatched(self, tracks: list[Track]) -> list[Track]:
        matched_tracks = set(self._hits.values())
        return [track for track in tracks if track not in matched_tracks]

    def _assign_detection(self, index: int, track: Track) -> None:
        self._hits[index] = track
        self._is_unmatched[index] = False

    def _continue_track(self, track: Track, index: int) -> Track:
        """Update `track`, or return its replacement if the face may be another one by now."""
        xyxy = self._detections.xyxy[index]
        if probe := track.probe:
            was_static = probe.is_static
            if self._is_confident[index]:
                probe.observe(self._frame, xyxy, float(self._detections.score[index]), self._now)
            if not probe.is_static and (was_static or track.is_lost):
                return self._start_track(index, probe)
            track.is_lost = False
        track.record_hit(xyxy, self._now)
        self._record_evidence(track, index)
        return track

    def _start_track(self, index: int, probe: StillnessProbe) -> Track:
        track = Track(self._detections.xyxy[index], self._appearance[index], probe, self._now)
        self._record_evidence(track, index)
        return track

    def _record_evidence(self, track: Track, index: int) -> None:
        if self._is_confident[index]:
            track.record_scores(float(self._detections.score[index]))
            track.appearance.add_descriptor(self._appearance[index], self._now)
        if track.probe and track.probe.has_moved:
            track.probe = None


def _find_duplicates(detections: Detections) -> BoolArray:
    """Mark each box that mostly contains, or lies within, a box with a higher score."""
    areas = get_box_sizes(detections.xyxy).prod(1)
    iou = compute_iou_matrix(detections.xyxy, detections.xyxy)
    intersections = iou / (1 + iou) * (areas[:, None] + areas)
    overlaps = intersections > _MAX_DUPLICATE_OVERLAP * np.minimum(areas[:, None], areas)
    return np.asarray((overlaps & (detections.score[:, None] < detections.score)).any(1))
