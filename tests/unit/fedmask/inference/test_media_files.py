import os
from pathlib import Path

import pytest
from PIL import Image

from fedmask.common.issues import IssueCollector, Severity
from fedmask.inference.media_files import MediaKind, list_media_files
from tests.helpers.clips import draw_quadrants, encode_clip, read_clip

IMAGE = Image.fromarray(draw_quadrants())
OTHER_IMAGE = IMAGE.rotate(180)


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def list_directory():
    issues = IssueCollector()
    kinds = {str(path): kind for path, kind in list_media_files(Path(), None, issues)}
    return kinds, [(issue.severity, issue.message) for issue in issues]


def test_unknown_suffixes_are_classified_by_content():
    encode_clip(Path("a.ts"), [draw_quadrants()] * 5).rename("recording.dat")
    IMAGE.save("snapshot", "JPEG")
    Path("stream.cgi").write_bytes(Path("snapshot").read_bytes() * 5)
    expected = {
        "recording.dat": MediaKind.VIDEO,
        "snapshot": MediaKind.IMAGE,
        "stream.cgi": MediaKind.VIDEO,
    }
    assert list_directory() == (expected, [])


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.avif", "a.gif"])
def test_animation_is_a_video(name):
    IMAGE.save(name, save_all=True, append_images=[OTHER_IMAGE, IMAGE], duration=100)
    assert list_directory() == ({name: MediaKind.VIDEO}, [])
    frames, error = read_clip(Path(name))
    assert error is None
    assert [frame.timestamp for frame in frames] == pytest.approx([0, 0.1, 0.2])


def test_every_skipped_file_is_reported():
    for name in [*(f"{index}.txt" for index in range(7)), ".b.jpg", "c.NEF"]:
        Path(name).touch()
    Path("d.bin").write_bytes(bytes(range(256)) * 100)
    Path("e.jpg").symlink_to("missing")
    os.mkfifo("f.mp4")
    IMAGE.save("g.tif", save_all=True, append_images=[OTHER_IMAGE])

    kinds, issues = list_directory()

    assert kinds == {"g.tif": MediaKind.IMAGE}
    assert [(severity, message.partition(": ")[0]) for severity, message in issues] == [
        (Severity.ERROR, "c.NEF"),
        (Severity.ERROR, "e.jpg"),
        (Severity.WARNING, "g.tif"),
        (Severity.WARNING, "0.txt, 1.txt, 2.txt, 3.txt, 4.txt and 2 more"),
        (Severity.WARNING, "d.bin"),
        (Severity.WARNING, "f.mp4"),
        (Severity.WARNING, ".b.jpg"),
    ]


def test_unreadable_subdirectory_is_an_error(monkeypatch):
    def scan_directory(path, scandir=os.scandir):
        if Path(path).name == "private":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    Path("private").mkdir()
    monkeypatch.setattr(os, "scandir", scan_directory)
    _, [(severity, message)] = list_directory()
    assert severity is Severity.ERROR
    assert "private" in message
