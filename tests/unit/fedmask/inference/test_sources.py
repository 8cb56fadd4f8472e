from pathlib import Path

import pytest

from fedmask.common.issues import IssueCollector
from fedmask.inference.sources import resolve_sources


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def resolve_output_paths(*arguments, output_directory="out"):
    issues = IssueCollector()
    sources = resolve_sources(arguments, Path(output_directory), issues)
    assert not list(issues)
    return [source.output_path.as_posix() for source in sources]


def test_directory_layout_is_kept_with_writable_suffixes():
    create_files("in/a.jfif", "in/b.mov", "in/b.HEIC", "in/nested/c.PNG")
    assert resolve_output_paths("in") == ["out/a.jpg", "out/b.jpg", "out/b.mp4", "out/nested/c.PNG"]


def test_repeated_input_is_processed_once(tmp_path):
    create_files("in/a.png")
    assert resolve_output_paths("in", "in/a.png", str(tmp_path / "in/a.png")) == ["out/a.png"]


def test_names_that_differ_only_in_case_get_a_number():
    create_files("first/a.png", "second/A.png", "third/a.png")
    output_paths = resolve_output_paths("first", "second", "third")
    assert output_paths == ["out/a.png", "out/A-2.png", "out/a-3.png"]


def test_only_copies_from_earlier_runs_are_replaced():
    create_files("a.png", "out/a.png")
    assert resolve_output_paths("a.png") == ["out/a-2.png"]
    create_files("out/a-2.png")
    assert resolve_output_paths("a.png") == ["out/a-2.png"]


def test_earlier_copy_is_not_replaced_when_it_is_an_input():
    create_files("a.png")
    create_files(*resolve_output_paths("a.png"))
    assert resolve_output_paths("out/a.png") == ["out/a-2.png"]


def test_nested_output_directory_is_not_an_input():
    create_files("in/a.png", "in/out/b.png")
    assert resolve_output_paths("in", output_directory="in/out") == ["in/out/a.png"]


def test_url_credentials_stay_in_the_location():
    url = "rtsp://user:secret@127.0.0.1/live?token=1"
    (source,) = resolve_sources([url], Path("out"), IssueCollector())
    assert source.location == url
    assert source.name == "rtsp://127.0.0.1/live"
    assert source.output_path == Path("out/127_0_0_1_live.mp4")


@pytest.mark.parametrize(
    ("argument", "message"),
    [("missing", "no such file"), ("text", "no images or videos"), ("out", "is also --out")],
)
def test_invalid_argument_is_reported_and_skipped(argument, message):
    create_files("a.png", "text/notes.txt", "out/b.png")
    issues = IssueCollector()
    sources = resolve_sources([argument, "a.png"], Path("out"), issues)
    assert [source.name for source in sources] == ["a.png"]
    assert issues.has_errors
    *_, issue = issues
    assert message in issue.message
