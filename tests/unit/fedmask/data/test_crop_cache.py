import os
from dataclasses import replace

import cv2
import numpy as np
import pytest

from fedmask.common.errors import ConfigError
from fedmask.common.issues import IssueCollector
from fedmask.data import crop_cache
from fedmask.data.annotations import AnnotationFormat
from fedmask.data.crop_cache import CACHE_VARIABLE, get_cache_directory, load_cached_face_crops
from fedmask.data.crop_groups import format_crop_file_name
from fedmask.data.face_crops import load_face_crops
from fedmask.vision.labels import UNLABELED
from tests.helpers.datasets import list_errors, make_annotated_image


def write_noise_image(path, seed):
    cv2.imwrite(str(path), np.random.default_rng(seed).integers(0, 256, (100, 200, 3), np.uint8))


def assert_matches_uncached(images):
    actual = load_cached_face_crops(images, IssueCollector())
    expected = load_face_crops(images, IssueCollector())
    for field in ("crops", "label", "group"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))
    assert list(map(id, actual.source_image)) == list(map(id, expected.source_image))


def list_entries():
    return sorted(get_cache_directory().glob("*"))


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(crop_cache, "MIN_CACHED_IMAGES", 2)
    images = [make_annotated_image(path=tmp_path / f"{index}.bmp") for index in range(3)]
    images[1] = replace(images[1], label=np.full(2, UNLABELED))
    for seed, image in enumerate(images):
        write_noise_image(image.path, seed)
    return images


def test_second_load_decodes_nothing(images, monkeypatch):
    assert_matches_uncached(images)
    monkeypatch.setattr(crop_cache, "load_face_crops", None)
    assert_matches_uncached(images)


def test_entries_are_private(images):
    assert_matches_uncached(images)
    (entry,) = list_entries()
    assert entry.stat().st_mode & 0o777 == 0o600
    assert entry.parent.stat().st_mode & 0o777 == 0o700


def test_changed_pixels_with_the_same_size_and_time_are_decoded(images):
    assert_matches_uncached(images)
    status = images[0].path.stat()
    write_noise_image(images[0].path, 99)
    os.utime(images[0].path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_matches_uncached(images)


def test_annotations_order_and_min_side_are_in_the_key(images):
    assert_matches_uncached(images)
    assert_matches_uncached(images[::-1])
    assert_matches_uncached([replace(image, xyxy=image.xyxy + 1) for image in images])
    assert_matches_uncached([replace(image, label=image.label[::-1]) for image in images])
    load_cached_face_crops(images, IssueCollector(), min_side=9)
    assert len(list_entries()) == 5


@pytest.mark.parametrize("kept_bytes", [0, 10, 40_000, None])
def test_damaged_entry_is_replaced(images, kept_bytes):
    assert_matches_uncached(images)
    (entry,) = list_entries()
    damaged = bytearray(entry.read_bytes())
    damaged[5000] ^= 1
    entry.write_bytes(damaged[:kept_bytes])
    assert_matches_uncached(images)
    assert entry.read_bytes() != damaged[:kept_bytes]


def test_unreadable_image_is_reported_by_every_load(images):
    images[0].path.write_bytes(b"damaged")
    for _ in range(2):
        issues = IssueCollector()
        assert len(load_cached_face_crops(images, issues)) == 2
        assert len(list_errors(issues)) == 1


def test_exported_crops_are_not_cached(images, tmp_path):
    path = images[0].path.rename(tmp_path / format_crop_file_name(b"track", 1))
    images[0] = replace(images[0], path=path, format=AnnotationFormat.CROPS)
    assert_matches_uncached(images)
    assert not list_entries()


def test_least_recently_used_and_expired_entries_are_deleted(images, monkeypatch):
    assert_matches_uncached(images)
    (first,) = list_entries()
    monkeypatch.setattr(crop_cache, "MAX_CACHE_BYTES", first.stat().st_size + 1000)
    assert_matches_uncached(images[::-1])
    (second,) = list_entries()
    assert second != first

    os.utime(second, (0, 0))
    assert_matches_uncached(images[:1])
    assert not list_entries()


def test_unusable_directory_is_bypassed(images, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert_matches_uncached(images)


def test_cache_directory_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.delenv(CACHE_VARIABLE, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert get_cache_directory() == tmp_path / "fedmask" / "crops"
    monkeypatch.setenv(CACHE_VARIABLE, "off")
    assert get_cache_directory() is None
    monkeypatch.setenv(CACHE_VARIABLE, "0")
    with pytest.raises(ConfigError, match="absolute path, or off"):
        get_cache_directory()
