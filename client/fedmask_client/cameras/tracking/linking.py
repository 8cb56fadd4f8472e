"""Joining a new track to the lost track of the same person.

A link's score is a log-likelihood ratio of "the same person" against "a new person". The person has
kept walking while hidden, has turned, or has stayed. Lengths are in face sides, times in seconds.
"""

import math
from collections.abc import Sequence

import numpy as np

from fedmask.common.arrays import ImageArray
from fedmask_client.cameras.tracking.appearance import describe_appearance
from fedmask_client.cameras.tracking.association import select_best_pairs
from fedmask_client.cameras.tracking.motion import Endpoint
from fedmask_client.cameras.tracking.track import Track

MAX_WALKING_GAP_SECONDS = 8.0

_ENTRY_AREA = 100.0  # over which new people appear
_MAX_OVERLAP_SECONDS = 0.3  # A track can hold a duplicate box after its successor has started.
_MAX_REVERSAL_SPEED = 2.5
_MIN_WALKING_SPEED = 0.25
_MIN_BACKWARD_DISTANCE = 0.8
_MAX_BACKWARD_SIDE_RATIO = 0.75
_MAX_STAYING_SPEED = 0.8
_MAX_STAYING_GROWTH_RATE = 0.06
_MIN_DWELL_SECONDS = 5.0
_MIN_ABSENCE_SECONDS = 15.0
_MAX_ABSENCE_SECONDS = 120.0
_ABSENCE_PER_DWELL_SECOND = 10.0
_MAX_STAYING_GAP_SECONDS = 3600.0
_MAX_GAP_WITHOUT_CLOTHING_SECONDS = 20.0

# A color distance below its neutral value is evidence for the same person, and above it against.
_NEUTRAL_MASK_DISTANCE = 11.0
_NEUTRAL_TORSO_DISTANCE = 13.0
_DISTANCE_PER_SCORE = 3.5
_MASK_SCORE_RANGE = (-3.5, 2.0)
_TORSO_SCORE_RANGE = (-4.5, 2.5)
_STAYING_TORSO_SCORE_RANGE = (-7.0, 2.5)  # The lighting in one position is constant.
_SHORT_TORSO_SCORE_RANGE = (-1.0, 2.5)  # A short track's torso may be occluded in all samples.
_MAX_SHORT_TRACK_SECONDS = 0.9
_MAX_APPEARANCE_SCORE = _MASK_SCORE_RANGE[1] + _TORSO_SCORE_RANGE[1]
_MIN_CLASS_CONFLICT_DISTANCE = 0.8  # in total variation
_MAX_BYSTANDER_COUNT = 8
_LOOKALIKE_SCORE_MARGIN = 0.7


def find_predecessor(
    track: Track, competitors: Sequence[Track], all_tracks: Sequence[Track]
) -> Track | None:
    """Return the lost track that `track` continues, unless one of `competitors` fits it better."""
    lost_tracks = [other for other in all_tracks if other.is_lost and other.has_moved]

    def score_links(later: Track) -> list[float]:
        start = later.motion.fit_start()
        return [_score_link(earlier, later, start, all_tracks) for earlier in lost_tracks]

    own_scores = score_links(track)
    if max(own_scores, default=0) <= 0:
        return None
    scores = np.array([own_scores, *map(score_links, competitors)])
    column = dict(select_best_pairs(scores)).get(0)
    return None if column is None else lost_tracks[column]


def is_clothing_present(track: Track, bgr: ImageArray) -> bool:
    """Return whether `bgr` shows the clothing of the lost `track` where it was last seen."""
    xyxy = track.motion.xyxy[None]
    _, torso_distance = track.appearance.measure_distances(describe_appearance(bgr, xyxy, xyxy))
    return torso_distance < _NEUTRAL_TORSO_DISTANCE


def is_staying(track: Track) -> bool:
    """Return whether the person of the lost `track` is likely to be where they were last seen."""
    return track.motion.dwell_seconds >= _MIN_DWELL_SECONDS or _is_stationary(track.get_end())


def get_link_deadline(track: Track) -> float:
    """Return the latest start time of a track that can continue the lost `track`."""
    if not is_staying(track):
        return track.motion.last_time + MAX_WALKING_GAP_SECONDS
    absence_seconds = _MIN_ABSENCE_SECONDS + _ABSENCE_PER_DWELL_SECOND * track.motion.dwell_seconds
    return min(
        track.last_presence_time + min(absence_seconds, _MAX_ABSENCE_SECONDS),
        track.motion.last_time + _MAX_STAYING_GAP_SECONDS,
    )


def _score_link(
    earlier: Track, later: Track, start: Endpoint, all_tracks: Sequence[Track]
) -> float:
    gap = start.time - earlier.motion.last_time
    if gap <= -_MAX_OVERLAP_SECONDS or start.time > get_link_deadline(earlier):
        return -math.inf
    end = earlier.get_end()
    if earlier.motion.dwell_seconds < _MIN_DWELL_SECONDS and _is_repeated_path(end, start):
        return -math.inf
    # A face that has not moved yet may be a poster's, which no walking person turns into.
    can_walk = later.has_moved and gap <= MAX_WALKING_GAP_SECONDS
    motion_score = max(
        _score_walking(end, start, has_left_frame=earlier.has_left_frame)
        if can_walk
        else -math.inf,
        _score_staying(end, start) if gap > 0 and is_staying(earlier) else -math.inf,
    )
    if motion_score + _MAX_APPEARANCE_SCORE <= 0:
        return -math.inf
    appearance_score = _score_appearance(earlier, later)
    if motion_score < 0 < motion_score + appearance_score:
        appearance_score = _discount_lookalikes(appearance_score, earlier, later, all_tracks)
    return motion_score + appearance_score


def _score_walking(end: Endpoint, start: Endpoint, *, has_left_frame: bool) -> float:
    gap = start.time - end.time
    side = math.sqrt(end.side * start.side)
    side_ratio = start.side / end.side
    # Under perspective, these both equal the mean image velocity of a uniform motion in the gap.
    end_velocity = end.velocity_xy * side_ratio / side
    start_velocity = start.velocity_xy / side_ratio / side
    summed_variance = end.speed_std**2 + start.speed_std**2
    end_weight = start.speed_std**2 / summed_variance
    velocity = end_weight * end_velocity + (1 - end_weight) * start_velocity
    speed = math.hypot(*velocity)

    drift_variance = 0.25**2 + (0.15 * speed) ** 2 + end_weight * end.speed_std**2
    position_error = math.hypot(*((start.xy - end.xy) / side - gap * velocity))
    position_score = _score_position(position_error, math.sqrt(0.4**2 + gap**2 * drift_variance))

    velocity_variance = 0.8**2 + 0.1 * gap + (0.3 * speed) ** 2 + 4 * summed_variance
    velocity_score = 1 - math.dist(end_velocity, start_velocity) ** 2 / (2 * velocity_variance)

    growth_rate = end_weight * end.growth_rate + (1 - end_weight) * start.growth_rate
    size_error = math.log(side_ratio) - 0.7 * gap * min(max(growth_rate, -0.4), 0.4)
    straight_score = position_score + velocity_score + _score_size(size_error, 0.15 + 0.06 * gap)

    # Someone who leaves the frame as another enters looks like a reversal, so that is never a turn.
    is_reversal = has_left_frame and end_velocity @ start_velocity < -(_MAX_REVERSAL_SPEED**2)
    turn_error = min(position_error, math.dist(start.xy, end.xy) / side)
    turn_score = _score_position(turn_error, 0.8 + 1.5 * gap) - 0.5
    turn_score += _score_size(size_error, 0.15 + 0.2 * gap)
    return max(straight_score, -math.inf if is_reversal else turn_score) - 0.4 * gap


def _score_staying(end: Endpoint, start: Endpoint) -> float:
    distance = math.dist(end.xy, start.xy) / math.sqrt(end.side * start.side)
    size_error = math.log(start.side / end.side)
    unmoved_score = _score_position(distance, 0.6) + _score_size(size_error, 0.15) - 2
    shifted_score = _score_position(distance, 2.5) + _score_size(size_error, 0.2) - 2.5
    return max(unmoved_score, shifted_score) - (0 if _is_stationary(start) else 2)


def _score_position(error: float, std: float) -> float:
    return math.log(_ENTRY_AREA / (2 * math.pi * std**2)) - (error / std) ** 2 / 2


def _score_size(log_error: float, std: float) -> float:
    return 0.5 - (log_error / std) ** 2 / 2


def _score_appearance(earlier: Track, later: Track) -> float:
    descriptors = later.appearance.get_descriptors()
    mask_distance, torso_distance = earlier.appearance.measure_distances(descriptors)
    gap = later.motion.start_time - earlier.motion.last_time
    if math.isnan(torso_distance) and gap > _MAX_GAP_WITHOUT_CLOTHING_SECONDS:
        return -math.inf
    mask_score = _score_distance(mask_distance, _NEUTRAL_MASK_DISTANCE, _MASK_SCORE_RANGE)
    class_distance = abs(earlier.votes.probabilities - later.votes.probabilities).sum() / 2
    if class_distance > _MIN_CLASS_CONFLICT_DISTANCE:
        mask_score = _MASK_SCORE_RANGE[0]
    torso_range = _STAYING_TORSO_SCORE_RANGE if is_staying(earlier) else _TORSO_SCORE_RANGE
    if min(track.motion.duration_seconds for track in (earlier, later)) < _MAX_SHORT_TRACK_SECONDS:
        torso_range = _SHORT_TORSO_SCORE_RANGE
    return mask_score + _score_distance(torso_distance, _NEUTRAL_TORSO_DISTANCE, torso_range)


def _score_distance(distance: float, neutral: float, score_range: tuple[float, float]) -> float:
    if math.isnan(distance):
        return 0
    return min(max((neutral - distance) / _DISTANCE_PER_SCORE, score_range[0]), score_range[1])


def _discount_lookalikes(
    score: float, earlier: Track, later: Track, all_tracks: Sequence[Track]
) -> float:
    """Limit `score` by how many other people match as well, as they do where all wear a uniform.

    A bystander was in view together with `earlier`, and so is certainly someone else.
    """
    bystanders = [
        track
        for track in all_tracks
        if track not in (earlier, later)
        and track.confirmed_score
        and track.motion.start_time < earlier.motion.last_time
        and track.motion.last_time > earlier.motion.start_time
    ][-_MAX_BYSTANDER_COUNT:]
    min_score = score - _LOOKALIKE_SCORE_MARGIN
    lookalike_count = sum(_score_appearance(track, later) > min_score for track in bystanders)
    return (
        min(score, math.log((len(bystanders) + 2) / lookalike_count)) if lookalike_count else score
    )


def _is_repeated_path(end: Endpoint, start: Endpoint) -> bool:
    """Return whether both move the same way, and `start` is behind `end`: the next in a file."""
    endpoints = (end, start)
    are_approaching = all(item.growth_rate > 2 * item.growth_rate_std for item in endpoints)
    if are_approaching and start.side < _MAX_BACKWARD_SIDE_RATIO * end.side:
        return True
    for item in endpoints:
        speed = math.hypot(*item.velocity_xy) / item.side
        if speed < _MIN_WALKING_SPEED + 2 * item.speed_std:
            return False
        forward_distance = (start.xy - end.xy) @ item.velocity_xy / (speed * item.side**2)
        if forward_distance > -_MIN_BACKWARD_DISTANCE:
            return False
    return True


def _is_stationary(endpoint: Endpoint) -> bool:
    """Someone who walks toward the camera hardly moves in the image, but grows."""
    speed = math.hypot(*endpoint.velocity_xy) / endpoint.side
    max_growth_rate = _MAX_STAYING_GROWTH_RATE + endpoint.growth_rate_std
    return speed < _MAX_STAYING_SPEED and abs(endpoint.growth_rate) < max_growth_rate
