import threading

import pytest

from fedmask_client.cameras.frame_reader import DecodedFrame
from fedmask_client.cameras.pacing import FrameSampler, ScanThrottle


class StubReader:
    def __init__(self, frame_count):
        self.decode_times = list(range(frame_count))
        self.finished = threading.Event()

    @property
    def is_finished(self):
        if not self.decode_times:
            self.finished.set()
        return self.finished.is_set()

    def pop_latest_frame(self, _timeout):
        return DecodedFrame(self.decode_times.pop(0), None)


def test_full_buffer_drops_the_oldest_frames_and_is_drained_at_the_end():
    reader = StubReader(20)
    sampler = FrameSampler(reader, fps=60)
    decode_times = []
    with sampler:
        assert reader.finished.wait(60)
        while not sampler.is_finished:
            if frame := sampler.pop_frame(0.01):
                decode_times.append(frame.decode_time)
    assert decode_times == list(range(5, 20))


def test_scans_slow_down_under_overload_and_recover():
    throttle = ScanThrottle()
    factors = []
    for phase, load in enumerate([0.8, 1, 0.8, 0.3]):
        for index in range(200):
            start_time = 20 * phase + index / 10
            throttle.record_frame(start_time=start_time, finish_time=start_time + load / 10)
        factors.append(throttle.interval_factor)
    assert factors == pytest.approx([1, 3, 3, 1])
