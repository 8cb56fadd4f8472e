import json
import shutil
from http.server import SimpleHTTPRequestHandler

import pytest

from fedmask.common.hashing import compute_sha256
from fedmask.data import download
from tests.helpers.datasets import make_voc, write_blank_image, write_files
from tests.helpers.http import serve_http


@pytest.fixture
def dataset_directory(sample_directory, tmp_path):
    return shutil.copytree(sample_directory, tmp_path / "dataset")


@pytest.fixture
def mirror_url(dataset_directory, monkeypatch):
    """Serve `dataset_directory` as md3, with its first five images in the validation split."""
    entries = []
    for index, path in enumerate(sorted(dataset_directory.iterdir())):
        split = "val" if index < 10 else "train"
        digest = compute_sha256(path.read_bytes())
        entries.append(download.ManifestEntry(path.name, f"{split}/{path.name}", digest))
    monkeypatch.setattr(download, "read_manifest", lambda _: entries)

    class FileHandler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=dataset_directory)

    with serve_http(FileHandler) as url:
        yield url


def test_get_verifies_each_file_and_resumes(dataset_directory, mirror_url, cli, tmp_path):
    output_directory = tmp_path / "md3"

    def run_get():
        return cli(
            "data", "get", "md3", "--out", output_directory, "--mirror", mirror_url, "--json"
        )

    last_path = dataset_directory / "crowd-029.xml"
    original = last_path.read_bytes()
    last_path.write_bytes(original + b" ")
    assert "crowd-029.xml: SHA-256 mismatch" in run_get().error
    last_path.unlink()
    assert "status 404" in run_get().error
    last_path.write_bytes(original)
    assert run_get().json == {
        "files": 60,
        "downloaded": 1,
        "train": str(output_directory / "train"),
        "val": str(output_directory / "val"),
    }
    assert cli("data", "check", output_directory / "val", "--json").json["pictures"] == 5

    edited_path = output_directory / "val/crowd-000.xml"
    edited_path.write_text("the user's corrections")
    assert "differs" in run_get().error
    assert edited_path.read_text() == "the user's corrections"


def test_check_counts_faces(sample_directory, cli):
    report = cli("data", "check", sample_directory, "--json").json
    assert report["pictures"] == 30
    assert report["formats"] == {"voc": 30}
    assert report["problems"] == []
    assert sum(counts["all"] for counts in report["faces"].values()) == 240
    for counts in report["faces"].values():
        total = counts.pop("all")
        assert sum(counts.values()) == total


def test_check_reports_every_problem_once(dataset_directory, cli):
    def replace_once(name, old, new):
        path = dataset_directory / name
        path.write_text(path.read_text().replace(old, new, 1))

    replace_once("crowd-000.xml", "mask<", "nask<")
    replace_once("crowd-001.xml", "mask<", "nask<")
    replace_once("crowd-002.xml", "</annotation>", "")
    outside_box = "<bndbox><xmin>700</xmin><ymin>1</ymin><xmax>800</xmax><ymax>9</ymax></bndbox>"
    outside_face = f"<object><name>mask</name>{outside_box}</object>"
    replace_once("crowd-003.xml", "<object>", f"{outside_face}<object>")
    (dataset_directory / "crowd-004.xml").unlink()
    (dataset_directory / "crowd-005.jpg").unlink()
    truncated_path = dataset_directory / "crowd-006.jpg"
    truncated_path.write_bytes(truncated_path.read_bytes()[:2000])

    result = cli("data", "check", dataset_directory, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1
    for index in range(7):
        assert any(f"crowd-00{index}." in problem for problem in report["problems"])
    assert report["pictures"] == 26
    assert report["faces"]["unlabelled"]["all"] == 2
    assert result.stderr.count("crowd-002.xml") == 1
    assert [line.partition(": ")[2] for line in result.stderr.splitlines()] == report["problems"]


def test_check_succeeds_with_only_warnings(dataset_directory, cli):
    (dataset_directory / "crowd-004.xml").unlink()
    result = cli("data", "check", dataset_directory)
    assert result.exit_code == 0
    assert result.stdout.endswith("\nproblems: 1\n")
    assert result.stderr == f"warning: {dataset_directory / 'crowd-004.jpg'}: has no labels\n"


def test_evaluate_prints_report_and_fails_after_skipping_a_file(tmp_path, cli):
    write_blank_image(tmp_path / "a.jpg")
    write_files(tmp_path, {"a.xml": make_voc(), "invalid.json": "{"})
    result = cli("evaluate", tmp_path, "side=64", "--json")
    assert "invalid.json" in result.error
    assert json.loads(result.stdout)["classifier"]["faces"] == 2
