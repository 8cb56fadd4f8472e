from fedmask_client.cameras.frame_stats import FrameStats


def test_statistics_cover_the_window_only():
    stats = FrameStats(window_seconds=2)
    stats.record_frame(decode_time=0, finish_time=1)
    stats.record_frame(decode_time=2, finish_time=2.5)
    stats.record_frame(decode_time=3, finish_time=3.25)
    stats.advance_window(now=3.5)
    assert (stats.frame_count, stats.fps, stats.max_latency) == (2, 1, 0.5)
    stats.advance_window(now=9)
    assert (stats.frame_count, stats.fps, stats.max_latency) == (0, 0, 0)
