"""`fedmask client export-data`, and reading its output back."""

import csv
import errno
import stat
from datetime import UTC, datetime

import pytest

from fedmask import Label
from fedmask.common.issues import IssueCollector
from fedmask.data.face_crops import load_face_crops
from fedmask.data.loader import read_training_datasets
from fedmask_client.storage import data_export
from fedmask_client.storage.directory import SiteDirectory
from tests.helpers.crops import make_colored_crops
from tests.helpers.site import make_track_results
from tests.helpers.site_storage import add_labeled_images, list_group_ids

HALL_TIME = datetime(2020, 5, 17, 12, tzinfo=UTC)


@pytest.fixture
def site(site_directory):
    """Six tracks of two crops, and one image. Track 5 is in the evaluation split."""
    store = site_directory.open_crop_store()
    for seed in range(5):
        store.add_tracks("gate", make_track_results(1, seed=seed))
    store.add_tracks("hall", make_track_results(1, start_time=HALL_TIME.timestamp(), seed=5))
    labels = {1: "mask", 2: "not_a_face", 3: "unclear", 5: "no_mask", 6: "incorrect"}
    site_directory.review.set_labels(labels, "Ann")
    add_labeled_images(site_directory, make_colored_crops(1, seed=6).crops, [Label.mask])
    return site_directory


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "export"


@pytest.fixture
def export_data(site, output_directory, cli):
    return lambda *options: cli(
        "client", "export-data", site.path, "--out", output_directory, *options
    )


def describe_groups(*face_sets):
    """Return the sorted pixels and labels of each group."""
    return sorted(
        sorted(zip(map(bytes, group.crops), group.label.tolist(), strict=True))
        for faces in face_sets
        for group in (faces[faces.group == group_id] for group_id in set(faces.group))
    )


def test_train_reads_the_training_split_with_its_groups(site, export_data, output_directory):
    assert export_data("--json").json["faces"] == {"no_mask": 2, "mask": 3, "incorrect": 2}
    faces = load_face_crops(read_training_datasets([output_directory]).images, IssueCollector())
    assert describe_groups(faces) == describe_groups(site.open_crop_store().load_training_faces())
    paths = [output_directory, *output_directory.rglob("*")]
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_add_data_restores_each_group_once(site, export_data, output_directory, cli, tmp_path):
    def describe_site(path):
        store = SiteDirectory(path).open_crop_store()
        return describe_groups(store.load_training_faces(), store.load_evaluation_faces())

    export_data()
    assert cli("client", "add-data", tmp_path / "new", output_directory).exit_code == 0
    assert describe_site(tmp_path / "new") == describe_site(site.path)

    group_ids = list_group_ids(site)
    assert cli("client", "add-data", site.path, output_directory).exit_code == 0
    assert list_group_ids(site) == group_ids


@pytest.mark.parametrize("options", [["--camera", "hall"], ["--until", "2020-05-18"]])
def test_filters_and_manifest(export_data, output_directory, options):
    export_data(*options)
    rows = list(csv.DictReader((output_directory / "labels.csv").read_text("utf-8-sig").split()))
    assert {output_directory / row["file"] for row in rows} == set(output_directory.rglob("*.png"))
    assert [(row["label"], row["camera"], row["labeled_by"]) for row in rows] == [
        ("incorrect", "hall", "Ann")
    ] * 2
    assert datetime.fromisoformat(rows[0]["time"]) == HALL_TIME


def test_existing_files_are_never_overwritten(export_data, output_directory):
    output_directory.mkdir()
    (output_directory / "labels.csv").write_text("original")
    assert "not empty" in export_data().error
    assert [path.read_text() for path in output_directory.iterdir()] == ["original"]


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["--camera", "roof"], "no camera 'roof'"),
        (["--since", "soon"], "write it as"),
        (["--since", "2021-01-02", "--until", "2021-01-01"], "is not before"),
        (["--until", "2019-01-01"], "no labeled faces"),
    ],
)
def test_invalid_options_write_nothing(export_data, output_directory, options, expected_text):
    assert expected_text in export_data(*options).error
    assert not output_directory.exists()


def test_site_directory_is_no_destination(site, cli):
    result = cli("client", "export-data", site.path, "--out", site.path / "faces")
    assert "inside the site directory" in result.error


def test_full_disk_leaves_no_partial_export(export_data, output_directory, monkeypatch):
    write_crop = data_export._write_crop

    def write_crop_and_fail(crop, root):
        write_crop(crop, root)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(data_export, "_write_crop", write_crop_and_fail)
    assert str(output_directory) in export_data().error
    assert not output_directory.exists()


def test_damaged_crop_is_skipped(site, export_data):
    with site.database.open_transaction() as connection:
        connection.execute("UPDATE crops SET sealed = zeroblob(99) WHERE id = 1")
    assert export_data("--json").json["faces"]["mask"] == 2
