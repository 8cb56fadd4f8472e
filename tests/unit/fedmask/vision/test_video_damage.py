import numpy as np
import pytest

from tests.helpers.clips import encode_clip, read_clip

FRAME_COUNT = 60
IMAGES = list(np.random.default_rng(0).integers(0, 256, (FRAME_COUNT, 32, 32, 3), np.uint8))


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        (".mp4", "libx264"),
        (".mkv", "libx264"),
        (".ts", "libx264"),
        (".flv", "libx264"),
        (".avi", "mjpeg"),
        (".mov", "mjpeg"),
        (".hevc", "libx265"),
    ],
)
def test_damage_in_the_middle_is_skipped_and_reported(tmp_path, suffix, codec):
    path = encode_clip(tmp_path / f"a{suffix}", IMAGES, codec=codec, g="10")
    intact_frames, error = read_clip(path)
    assert (len(intact_frames), error) == (FRAME_COUNT, None)
    content = bytearray(path.read_bytes())
    start, end = len(content) * 40 // 100, len(content) * 48 // 100
    content[start:end] = bytes(end - start)
    path.write_bytes(content)

    frames, error = read_clip(path)

    assert error.startswith(f"{path.name}: ")
    assert FRAME_COUNT / 2 < len(frames) < FRAME_COUNT
    np.testing.assert_array_equal(frames[-1].bgr, intact_frames[-1].bgr)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".flv", ".avi"])
def test_truncation_is_reported_after_the_readable_frames(tmp_path, suffix):
    path = encode_clip(tmp_path / f"a{suffix}", IMAGES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames, error = read_clip(path)
    assert frames
    assert f"truncated or incomplete, with {len(frames)} readable frames" in error


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".flv", ".avi"])
def test_variable_frame_rate_is_no_damage(tmp_path, suffix):
    timestamps = [40 * index + 2000 * (index // 5) for index in range(15)]
    frames, error = read_clip(
        encode_clip(tmp_path / f"a{suffix}", IMAGES[:15], timestamps_ms=timestamps)
    )
    assert (len(frames), error) == (15, None)


def test_stream_that_starts_between_key_frames_is_no_damage(tmp_path):
    path = encode_clip(tmp_path / "a.ts", IMAGES, g="10")
    path.write_bytes(path.read_bytes()[188 * 20 :])
    frames, error = read_clip(path)
    assert (len(frames), error) == (FRAME_COUNT - 10, None)
