"""Drawn people with known boxes, for testing the tracker without a locator."""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from fedmask import Detections
from fedmask_client.cameras.tracker import Tracker
from tests.helpers.site import make_camera_config

FRAME_WH = (640, 200)
MASK = (0.02, 0.96, 0.02)
NO_MASK = (0.96, 0.02, 0.02)
RED = (40, 40, 200)
BLUE = (200, 60, 40)


class Person(NamedTuple):
    """A face above a torso. With `score=0`, it is drawn but not detected."""

    left: float
    probabilities: tuple = MASK
    side: int = 30
    score: float = 0.8
    top: int = 40
    shirt: tuple | None = RED
    texture_seed: int = 0


@cache
def create_texture(seed, size_wh):
    coarse = np.random.default_rng(seed).integers(70, 200, (size_wh[1] // 5, size_wh[0] // 5))
    gray = cv2.resize(coarse.astype(np.uint8), size_wh, interpolation=cv2.INTER_CUBIC)
    return cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR)


def draw_frame(people):
    frame = create_texture(1000, FRAME_WH).copy()
    for person in people:
        if person.shirt:
            top_left = np.array([person.left - 0.7 * person.side, person.top + person.side])
            corners = np.array([top_left, top_left + person.side * np.array([2.4, 3])], int)
            cv2.rectangle(frame, *corners.tolist(), person.shirt, -1)
        scale = person.side / 30
        left, left_fraction = divmod(person.left, 1)
        transform = np.array([[scale, 0, left_fraction], [0, scale, 0]])
        region = frame[person.top :, int(left) :][: person.side + 1, : person.side + 1]
        face = create_texture(person.texture_seed, (30, 30))
        region[:] = cv2.warpAffine(
            face, transform, region.shape[1::-1], region.copy(), borderMode=cv2.BORDER_TRANSPARENT
        )
    return frame


def detect_people(people):
    seen = [person for person in people if person.score]
    xyxy = [(item.left, item.top, item.left + item.side, item.top + item.side) for item in seen]
    return Detections.from_boxes(
        np.array(xyxy, np.float32).reshape(-1, 4),
        score=np.array([person.score for person in seen], np.float32),
        probabilities=np.array([person.probabilities for person in seen]).reshape(-1, 3),
    )


def run_tracker(
    frames, get_timestamp=lambda index: index / 10, edit_frame=None, line_xy=None, **config_changes
):
    """Track lists of people, by default at ten frames per second, and return all results."""
    tracker = Tracker(make_camera_config(**config_changes))
    results = []
    for index, people in enumerate(frames):
        bgr = edit_frame(index, draw_frame(people)) if edit_frame else draw_frame(people)
        tracker.update(bgr, detect_people(people), get_timestamp(index), line_xy=line_xy)
        results += tracker.finalize_tracks(get_timestamp(index))
    return results + tracker.finalize_tracks(math.inf)


def create_walk(start, stop, step=15, hidden=(0, 0), **attributes):
    """Return the frames of one person, who is invisible between the `hidden` x coordinates."""
    return [
        [] if hidden[0] < left < hidden[1] else [Person(left, **attributes)]
        for left in range(start, stop, step if stop > start else -step)
    ]


def create_stay(frame_count, left=300, amplitude=1.0, **attributes):
    """Return the frames of one person who sways by `amplitude` pixels."""
    offsets = amplitude * np.sin(np.arange(frame_count) / 3)
    return [[Person(left + offset, **attributes)] for offset in offsets]


def overlay_frames(*sequences):
    """Combine frames that all start at index 0. Later sequences are drawn in front."""
    return [
        [person for frames in sequences if index < len(frames) for person in frames[index]]
        for index in range(max(map(len, sequences)))
    ]
