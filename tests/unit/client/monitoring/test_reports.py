import csv
import json
import time
from datetime import datetime

import pytest

from fedmask import Label
from fedmask.common.errors import ConfigError
from fedmask_client.cameras.addresses import parse_camera_address
from fedmask_client.cameras.editing import add_camera, edit_camera
from fedmask_client.monitoring.csv_export import stream_counts_csv
from fedmask_client.monitoring.estimator import Basis
from fedmask_client.monitoring.report_query import parse_report_query
from fedmask_client.monitoring.reports import build_report
from fedmask_client.storage.review import ReviewLabel
from tests.helpers.site import make_track_results


def create_report(site, **options):
    return build_report(site, parse_report_query(site, **options))


@pytest.fixture
def site(site_directory):
    """A site with a person just before and just after two midnights in India."""
    for camera, text, label in [
        ("gate", "2026-03-01T23:59:59", Label.no_mask),
        ("gate", "2026-03-02T00:00:00", Label.mask),
        ("hall", "2026-03-02T23:59:59", Label.incorrect),
        ("hall", "2026-03-03T00:00:00", None),
    ]:
        timestamp = datetime.fromisoformat(f"{text}+05:30").timestamp()
        site_directory.counts.add_person(camera, timestamp, label)
    return site_directory


def test_day_is_local(site):
    options = {"since": "2026-03-02", "until": "2026-03-02", "timezone": "Asia/Kolkata"}
    report = create_report(site, **options)
    total = report.total
    assert (total.no_mask, total.mask, total.incorrect, total.unsure) == (0, 1, 1, 0)
    assert [(row.camera, row.mask_rate) for row in report.cameras] == [("gate", 1), ("hall", 0)]
    assert [row.mask_rate for row in report.periods] == [1, *[None] * 22, 0]
    assert create_report(site, camera="hall", **options).total.mask_rate == 0


def test_last_30_days_exclude_older_minutes(site_directory, monkeypatch):
    now = 1_800_000_030
    monkeypatch.setattr(time, "time", lambda: now)
    for age, label in [(30 * 86_400 + 1, Label.no_mask), (30 * 86_400 - 60, Label.mask)]:
        site_directory.counts.add_person("gate", now - age, label)
    query = parse_report_query(site_directory, last_minutes=43_200)
    assert build_report(site_directory, query).total.mask_rate == 1
    content = b"".join(stream_counts_csv(site_directory.counts, query.minutes.start, 720))
    assert content.splitlines()[1].endswith(b",gate,0,1,0,0,1.0")


def test_labels_correct_the_rate_and_outlive_the_crops(site_directory):
    store = site_directory.open_crop_store()
    start_time = time.time() - 3600
    for count, label in [(12, Label.mask), (10, Label.no_mask), (2, None)]:
        store.add_tracks("gate", make_track_results(count, label, start_time, crop_count=1))
    labels = dict.fromkeys(site_directory.rate_sample.draw_tracks(24), ReviewLabel.MASK)
    labels |= dict.fromkeys(range(16, 21), ReviewLabel.NO_MASK)
    labels |= dict.fromkeys([21, 22, 23], ReviewLabel.NOT_A_FACE) | {24: ReviewLabel.UNCLEAR}
    site_directory.review.set_labels(labels)
    with site_directory.database.open_transaction() as connection:
        connection.execute("DELETE FROM sightings")
    total = create_report(site_directory).total
    assert (total.mask_rate, total.not_a_face) == (12 / 20, 3)
    assert (total.estimate.rate, total.estimate.basis) == (pytest.approx(15 / 20), "sample")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"camera": "roof"}, "no camera 'roof'"),
        ({"timezone": "../etc"}, "unknown time zone"),
        ({"since": "yesterday"}, "write it as 2027-01-31"),
        ({"since": "2026-03-02", "until": "2026-03-01"}, "is not before"),
        ({"since": "1900-01-01"}, "after 1970"),
        ({"until": "9999-12-30"}, "before 2200"),
        ({"step": "minute"}, "use one of 5min, hour"),
        ({"since": "2000-01-01", "step": "5min"}, "choose a longer step"),
    ],
)
def test_invalid_options(site, options, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        parse_report_query(site, **options)


def test_empty_site_has_an_empty_report(site_directory, cli, tmp_path):
    cli("client", "report", site_directory.path, "--out", tmp_path / "report.html")
    assert "Nobody was classified" in (tmp_path / "report.html").read_text()


def test_command_writes_csv_and_json(site, cli, tmp_path):
    options = ["--until", "2026-03-03", "--step", "day", "--timezone", "Asia/Kolkata"]
    output_path = tmp_path / "report.csv"
    result = cli("client", "report", site.path, *options, "--out", output_path, "--json")
    assert json.loads(result.stdout)["total"]["estimate"]["rate"] == pytest.approx(1 / 3)
    rows = list(csv.reader(output_path.read_text("utf-8-sig").splitlines()))
    assert [",".join(rows[index]) for index in (0, 5, -1)] == [
        "period,start,end,camera,no_mask,mask,incorrect,unsure,not_a_face,mask_rate,"
        "estimate,low,high,basis,labels",
        "day,2026-03-02T00:00:00+05:30,2026-03-03T00:00:00+05:30,(all cameras),0,1,1,0,0,0.5,"
        "0.5,0.0126,0.9874,model,0",
        "day,2026-03-03T00:00:00+05:30,2026-03-04T00:00:00+05:30,hall,0,0,0,1,0,,,,,,",
    ]


@pytest.mark.parametrize(
    ("settings", "expected_basis", "expected_rate"),
    [
        ({"exclude": [[0, 0, 0.2, 0.2]]}, Basis.MODEL, 0.5),
        ({"schedule": "08:00-18:00"}, Basis.ERROR_RATES, 1),
    ],
)
def test_non_face_labels_do_not_correct_counts_after_a_zone_changes(
    site_directory, settings, expected_basis, expected_rate
):
    site = site_directory
    add_camera(site, parse_camera_address("rtsp://127.0.0.1:9/a"), name="gate")

    def add_tracks(start_time):
        for label in (Label.mask, Label.no_mask):
            tracks = make_track_results(15, label, start_time, crop_count=1)
            site.open_crop_store().add_tracks("gate", tracks)

    now = time.time()
    add_tracks(now - 86_400)
    site.rate_sample.draw_tracks(30, now=now - 80_000)
    site.review.set_labels(
        dict.fromkeys(range(1, 16), ReviewLabel.MASK)
        | dict.fromkeys(range(16, 31), ReviewLabel.NOT_A_FACE)
    )
    edit_camera(site, "gate", settings=settings)
    add_tracks(now - 600)
    estimate = create_report(site, last_minutes=60).total.estimate
    assert estimate.basis is expected_basis
    assert estimate.rate == pytest.approx(expected_rate, abs=0.01)
