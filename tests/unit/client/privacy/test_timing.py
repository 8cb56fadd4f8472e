from types import SimpleNamespace

import pytest

from fedmask_client.privacy import timing


@pytest.mark.parametrize(("elapsed", "expected"), [(0, 0.125), (0.3, 0.5), (2, 2), (2.1, 4)])
def test_duration_is_padded_to_power_of_two(monkeypatch, elapsed, expected):
    durations = []
    clock = SimpleNamespace(monotonic=lambda: sum(durations), sleep=durations.append)
    monkeypatch.setattr(timing, "time", clock)
    with timing.pad_duration():
        clock.sleep(elapsed)
    assert sum(durations) == pytest.approx(expected)
