from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmask.vision.video_timing import Timeline, clear_outliers
from tests.helpers.clips import draw_quadrants, encode_clip, read_clip


def repair_timestamps(timestamps):
    timeline = Timeline(0, nominal_interval=1, max_gap=10)
    cleared = clear_outliers((None, timestamp) for timestamp in timestamps)
    return [timeline.repair_timestamp(timestamp) for _, timestamp in cleared]


@pytest.mark.parametrize(
    ("timestamps", "expected"),
    [
        pytest.param([5, 6, 14, 15], [5, 6, 14, 15], id="variable rate"),
        pytest.param([None] * 3, [0, 1, 2], id="missing"),
        pytest.param([0, 2, 4, None, 8], [0, 2, 4, 6, 8], id="one missing"),
        pytest.param([7, 7, 7, 10, 10, 10], [7, 8, 9, 10, 11, 12], id="coarse"),
        pytest.param([20, 21, 0, 1, 3], [20, 21, 22, 23, 25], id="reset"),
        pytest.param([0, 1, 500, 501], [0, 1, 2, 3], id="jump"),
        pytest.param([0, 1, 9, 3, 4], [0, 1, 2, 3, 4], id="outlier"),
        pytest.param([0, 1, 3, 2, 4], [0, 1, 3, 3.25, 4], id="reordered"),
    ],
)
def test_repair(timestamps, expected):
    assert repair_timestamps(timestamps) == expected


@given(st.lists(st.none() | st.integers(-(10**6), 10**6).map(lambda value: value / 1000)))
def test_any_timestamps_become_increasing(timestamps):
    repaired = repair_timestamps(timestamps)
    assert len(repaired) == len(timestamps)
    assert all(first < second for first, second in pairwise(repaired))


@pytest.mark.parametrize(
    ("suffix", "gap_ms", "expected_gap"),
    [(".ts", 5000, 5), (".ts", 60_000, 0.04), (".mkv", 60_000, 60), (".mkv", 10**7, 0.04)],
)
def test_gap_limit_depends_on_the_format(tmp_path, suffix, gap_ms, expected_gap):
    timestamps = [0, 40, 80, 80 + gap_ms, 120 + gap_ms]
    path = encode_clip(tmp_path / f"a{suffix}", [draw_quadrants()] * 5, timestamps_ms=timestamps)
    frames, error = read_clip(path)
    assert error is None
    gaps = np.diff([frame.timestamp for frame in frames])
    assert gaps == pytest.approx([0.04, 0.04, expected_gap, 0.04])


@pytest.mark.parametrize("suffix", [".ts", ".h264"])
def test_joined_files_play_one_after_the_other(tmp_path, suffix):
    path = encode_clip(tmp_path / f"a{suffix}", [draw_quadrants()] * 10)
    path.write_bytes(2 * path.read_bytes())
    frames, error = read_clip(path)
    assert error is None
    assert np.diff([frame.timestamp for frame in frames]) == pytest.approx([0.04] * 19)
