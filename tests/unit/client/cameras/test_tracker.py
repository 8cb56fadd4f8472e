import math
import pickle

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmask import Label
from fedmask_client.cameras.tracker import Tracker
from tests.helpers.site import make_camera_config
from tests.helpers.tracking import (
    BLUE,
    FRAME_WH,
    MASK,
    NO_MASK,
    RED,
    Person,
    create_stay,
    create_walk,
    detect_people,
    draw_frame,
    overlay_frames,
    run_tracker,
)

PILLAR = (200, 400)
POSTER = Person(300, NO_MASK, texture_seed=5)


@settings(max_examples=10)
@given(speed=st.floats(1, 28), missed_indices=st.sets(st.integers(4, 16), max_size=8))
def test_moving_face_is_counted_once_despite_missed_frames(speed, missed_indices):
    frames = [
        [] if index in missed_indices else [Person(30 + speed * index)] for index in range(20)
    ]
    (result,) = run_tracker(frames)
    assert result.label == Label.mask
    assert 1 <= len(result.crops) <= 3


@settings(max_examples=10)
@given(speed=st.floats(1, 8), burst_start=st.integers(0, 12), burst_length=st.integers(1, 5))
def test_moving_face_is_counted_once_when_frames_arrive_in_a_burst(
    speed, burst_start, burst_length
):
    burst = range(burst_start, burst_start + burst_length)

    def get_timestamp(index):
        arrival_index = burst.stop if index in burst else index
        return arrival_index / 10 + index / 1e4

    frames = [[Person(30 + speed * index)] for index in range(24)]
    assert len(run_tracker(frames, get_timestamp)) == 1


def test_crossing_tracks_keep_their_own_votes():
    other = create_walk(500, 100, probabilities=NO_MASK, top=50, shirt=BLUE, texture_seed=1)
    results = run_tracker(overlay_frames(create_walk(100, 500), other))
    probabilities = sorted(result.probabilities.tolist() for result in results)
    np.testing.assert_allclose(probabilities, [MASK, NO_MASK], atol=1e-6)


@pytest.mark.parametrize("step", [5, 20])
@pytest.mark.parametrize("shirt", [RED, None])
def test_person_behind_a_pillar_is_counted_once(step, shirt):
    assert len(run_tracker(create_walk(10, 600, step, PILLAR, shirt=shirt))) == 1


@pytest.mark.parametrize("shirt", [RED, None])
@pytest.mark.parametrize("spacing", [5, 14])
@pytest.mark.parametrize("hidden", [PILLAR, (150, 640)])
def test_identical_people_in_single_file_are_counted_separately(shirt, spacing, hidden):
    walk = create_walk(10, 600, hidden=hidden, shirt=shirt)
    frames = overlay_frames(*([[]] * spacing * index + walk for index in range(4)))
    assert len(run_tracker(frames)) == 4


def test_identical_people_who_slowly_take_the_same_short_path_are_counted_separately():
    assert len(run_tracker((create_walk(100, 180, 2) + [[]] * 30) * 3)) == 3


def test_person_who_reverses_while_occluded_is_counted_once():
    assert len(run_tracker(create_walk(100, 300) + [[]] * 10 + create_walk(300, 100))) == 1


def test_short_track_with_an_occluded_torso_is_linked():
    frames = create_walk(100, 205, shirt=BLUE) + [[]] * 10 + create_walk(355, 600)
    assert len(run_tracker(frames)) == 1


@pytest.mark.parametrize(("start", "expected_count"), [(300, 0), (540, 1)])
def test_very_short_track_counts_only_if_it_leaves_the_frame(start, expected_count):
    assert len(run_tracker(create_walk(start, start + 80, 20) + [[]] * 20)) == expected_count


def test_person_who_enters_where_an_identical_one_left_is_new():
    assert len(run_tracker(create_walk(300, 620) + [[]] * 3 + create_walk(610, 300))) == 2


@pytest.mark.parametrize("shirt", [RED, None])
@pytest.mark.parametrize("left", [300, 330])
def test_receptionist_who_looks_away_is_counted_once(shirt, left):
    away = [[]] * 80
    frames = create_stay(15, shirt=shirt) + away + create_stay(15, left, shirt=shirt) + away
    assert len(run_tracker(frames + create_stay(15, shirt=shirt))) == 1


@pytest.mark.parametrize(("stays_visible", "expected_count"), [(True, 1), (False, 2)])
def test_person_is_remembered_only_while_the_clothing_stays(stays_visible, expected_count):
    away = [[Person(300, score=0)] if stays_visible else []] * 60

    def get_timestamp(index):
        return index / 10 + 10 * min(max(index - 20, 0), 59)  # ten minutes away

    assert (
        len(run_tracker(create_stay(20) + away + create_stay(20), get_timestamp)) == expected_count
    )


def test_person_in_other_clothes_in_the_same_position_is_new():
    frames = create_stay(20) + [[]] * 30 + create_stay(20, shirt=BLUE, texture_seed=1)
    assert len(run_tracker(frames)) == 2


def test_linked_tracks_give_a_card_from_only_one_of_them():
    frames = create_walk(10, 200) + [[]] * 13 + create_walk(400, 600, texture_seed=1)
    (result,) = run_tracker(frames)
    centers = np.array(result.crops, float)[:, 24:72, 24:72]
    assert len(centers) > 1
    assert abs(centers - centers[0]).mean() < 3


def test_nearly_still_person_is_counted_once_while_in_view():
    (result,) = run_tracker(create_stay(200, amplitude=0.8))
    assert result.end_time < 12


def test_person_who_shifts_by_one_pixel_every_five_seconds_is_counted_once():
    assert len(run_tracker([[Person(300 + index // 50 % 2)] for index in range(260)])) == 1


@pytest.mark.parametrize("disturbance", ["noise", "lighting", "vibration", "occlusion"])
def test_poster_is_never_counted(disturbance):
    rng = np.random.default_rng(0)

    def edit_frame(index, bgr):
        if disturbance == "noise":
            bgr[:100, 250:380] = (bgr[:100, 250:380] + rng.normal(0, 12, (100, 130, 3))).clip(
                0, 255
            )
        elif disturbance == "lighting":
            bgr = cv2.convertScaleAbs(bgr, alpha=rng.uniform(0.4, 1.2))
        elif disturbance == "vibration":
            transform = np.column_stack([np.eye(2), rng.uniform(-1, 1, 2)])
            bgr = cv2.warpAffine(bgr, transform, FRAME_WH)
        else:
            left = 200 + 3 * (index % 50)
            bgr[:, left : left + 50] = 30
        return bgr

    def detect_poster(index):
        is_hidden = 22 < index % 50 < 40
        return POSTER._replace(score=0 if is_hidden else 0.8)

    frames = [[detect_poster(index)] for index in range(200)]
    assert run_tracker(frames, edit_frame=edit_frame) == []


def test_poster_whose_appearance_changes_rarely_is_not_counted():
    visits = [[[POSTER._replace(texture_seed=seed)]] * 5 for seed in range(5)]
    frames = [people for visit in visits for people in visit]
    assert run_tracker(frames, lambda index: index / 10 + 15 * (index // 5)) == []


def test_poster_whose_box_jumps_and_returns_is_not_counted():
    occluded = POSTER._replace(top=53, texture_seed=1)
    assert run_tracker([[POSTER]] * 20 + [[occluded]] + [[POSTER]] * 10) == []


def test_standing_person_is_counted_while_the_camera_pans():
    tracker = Tracker(make_camera_config())
    bgr = draw_frame([Person(300, side=60)])
    for offset in range(15):
        detections = detect_people([Person(300 + offset, side=60)])
        tracker.update(np.roll(bgr, offset, axis=1), detections, offset / 10)
    assert len(tracker.finalize_tracks(math.inf)) == 1


def test_passerby_in_front_of_a_poster_is_counted_once():
    poster = [[] if abs(10 + 15 * (index - 25) - 300) < 25 else [POSTER] for index in range(90)]
    (result,) = run_tracker(overlay_frames(poster, [[]] * 25 + create_walk(10, 600, shirt=BLUE)))
    assert result.label == Label.mask


@pytest.mark.parametrize(
    ("direction", "path", "expected_count"),
    [
        ("both", [100, 500], 1),
        ("both", [500, 100], 1),
        ("right", [100, 500], 1),
        ("right", [500, 100], 0),
        ("left", [500, 100], 1),
        ("both", [100, 280], 0),
        ("right", [100, 400, 200, 400], 1),
    ],
)
@pytest.mark.parametrize("line", [((0.5, 0), (0.5, 1)), ((0.5, 1), (0.5, 0))])
def test_line_counts_crossings_in_its_direction(direction, path, expected_count, line):
    frames = []
    for index in range(len(path) - 1):
        frames += create_walk(path[index], path[index + 1], 10)
    results = run_tracker(
        frames, line_xy=np.multiply(line, FRAME_WH), line=line, direction=direction
    )
    assert len(results) == expected_count


@pytest.mark.parametrize(("line_top", "expected_count"), [(0, 1), (0.5, 0)])
def test_hidden_crossing_counts_only_within_the_segment(line_top, expected_count):
    line = ((0.5, line_top), (0.5, 1))
    frames = create_walk(10, 600, hidden=PILLAR)
    assert (
        len(run_tracker(frames, line_xy=np.multiply(line, FRAME_WH), line=line)) == expected_count
    )


@pytest.mark.parametrize(
    ("score", "min_score", "expected_count"),
    [(0.3, None, 0), (0.55, None, 0), (0.65, None, 1), (0.55, 0.3, 1), (0.8, 0.85, 0)],
)
def test_min_score(score, min_score, expected_count):
    frames = create_walk(10, 200, score=score)
    assert len(run_tracker(frames, min_score=min_score)) == expected_count


@pytest.mark.parametrize(
    ("faces", "expected_labels", "has_crops"),
    [
        pytest.param([(NO_MASK, 12)] * 9, [None], False, id="small"),
        pytest.param([((0.6, 0.4, 0), 30)] * 9, [None], True, id="low_confidence"),
        pytest.param([(NO_MASK, 30), (MASK, 30)] * 4, [None], True, id="tied_votes"),
        pytest.param([(NO_MASK, 30)] + [(MASK, 30)] * 9, [Label.mask], True, id="outlier"),
        pytest.param([(NO_MASK, 14)] * 120 + [(MASK, 18)] * 2, [Label.mask], True, id="approach"),
        pytest.param([(NO_MASK, 30)] * 2, [], False, id="too_few_hits"),
    ],
)
def test_weak_evidence_is_not_counted_as_no_mask(faces, expected_labels, has_crops):
    results = run_tracker([[Person(20 + 3 * index, *face)] for index, face in enumerate(faces)])
    assert [result.label for result in results] == expected_labels
    assert any(result.crops for result in results) == has_crops


def test_no_crops_without_collect():
    (result,) = run_tracker(create_walk(10, 200), collect=False)
    assert result.label == Label.mask
    assert result.crops == []


def test_decided_face_is_classified_sparsely():
    classified_boxes = []

    def classify(xyxy):
        classified_boxes.extend(xyxy)
        return np.tile(NO_MASK, (len(xyxy), 1))

    tracker = Tracker(make_camera_config())
    for index, people in enumerate(create_walk(10, 610)):
        tracker.update(draw_frame(people), detect_people(people), index / 10, classify=classify)
    assert [result.label for result in tracker.finalize_tracks(math.inf)] == [Label.no_mask]
    assert 3 <= len(classified_boxes) <= 11


@pytest.mark.parametrize(("is_searched", "expected_count"), [(False, 1), (True, 0)])
def test_face_in_an_unsearched_region_stays_in_view(is_searched, expected_count):
    tracker = Tracker(make_camera_config())
    for index, people in enumerate(create_stay(10) + [[]] * 50):
        tracker.update(
            draw_frame(people),
            detect_people(people),
            index / 10,
            was_searched=lambda xyxy: np.full(len(xyxy), is_searched),
        )
        tracker.finalize_tracks(index / 10)
    assert len(tracker.predict_boxes(6)) == len(tracker.get_probabilities(6)) == expected_count


def test_person_is_counted_once_across_a_change_of_resolution():
    tracker = Tracker(make_camera_config())
    for index in range(20):
        scale = 1 if index < 2 else 2
        if index == 2:
            tracker.rescale(np.array([2.0, 2.0]))
        people = [Person(scale * (50 + 8 * index), side=scale * 20, top=scale * 20)]
        tracker.update(draw_frame(people), detect_people(people), index / 10)
    np.testing.assert_allclose(tracker.predict_boxes(2), [[420, 40, 460, 80]], atol=2)
    assert len(tracker.finalize_tracks(math.inf)) == 1


def test_state_is_bounded_while_a_person_stays_for_hours():
    tracker = Tracker(make_camera_config())
    visit = create_stay(20) + [[Person(300, score=0)]] * 10
    visit = [(draw_frame(people), detect_people(people)) for people in visit]
    results = []
    state_sizes = []
    for visit_index in range(24):
        for index, (bgr, detections) in enumerate(visit):
            now = 200 * visit_index + index / 10 + 19 * max(index - 19, 0)
            tracker.update(bgr, detections, now)
            results += tracker.finalize_tracks(now)
        state_sizes.append(len(pickle.dumps(tracker)))
    assert len(results) == 1
    assert max(state_sizes[12:]) <= 1.1 * max(state_sizes[2:12])
