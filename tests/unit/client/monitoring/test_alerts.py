import json
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest

from fedmask import Label
from fedmask_client.cameras.health import CameraHealth, CameraState, write_health_file
from fedmask_client.monitoring import alerts, notifications
from fedmask_client.monitoring import webhook as webhook_module
from fedmask_client.monitoring.alerts import AlertMonitor
from fedmask_client.storage.review import ReviewLabel
from tests.helpers.http import serve_http
from tests.helpers.rate_simulation import Traffic, simulate_alerts
from tests.helpers.site import make_track_results


@pytest.fixture
def webhook():
    """A handler class that records `requests`, and responds with `status` once `can_respond`."""

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.requests.append((self.path, json.loads(body)))
            self.can_respond.wait()
            self.send_response(self.status)
            self.end_headers()

    Webhook.status = 204
    Webhook.requests = []
    Webhook.can_respond = threading.Event()
    Webhook.can_respond.set()
    with serve_http(Webhook) as Webhook.url:
        yield Webhook
        Webhook.can_respond.set()


def add_people(site, camera, *, no_mask, mask=0, unsure=0, start_time=None):
    store = site.open_crop_store()
    for label, count in [(Label.no_mask, no_mask), (Label.mask, mask), (None, unsure)]:
        store.add_tracks(camera, make_track_results(count, label, start_time, crop_count=0))


def test_low_mask_rate_alerts_with_retry_and_rate_limit(site_directory, webhook, caplog):
    add_people(site_directory, "low", no_mask=9, mask=2, unsure=9)
    add_people(site_directory, "chance", no_mask=3, mask=7)
    add_people(site_directory, "at-threshold", no_mask=2, mask=8, unsure=9)
    add_people(site_directory, "few", no_mask=9, unsure=9)
    add_people(site_directory, "past", no_mask=20, start_time=time.time() - 1000)
    config = site_directory.load_config(
        [f"webhook={webhook.url}/a?key=s3cret&b=[1]", "alert.every_minutes=5"]
    )
    start_time = time.time()

    def count_requests_at(elapsed_seconds):
        AlertMonitor(site_directory, config).send_alerts(start_time + elapsed_seconds)
        return len(webhook.requests)

    webhook.status = 500
    assert [count_requests_at(seconds) for seconds in (0, 30)] == [1, 1]
    webhook.status = 204
    assert [count_requests_at(seconds) for seconds in (61, 350, 370)] == [2, 2, 3]

    path, message = webhook.requests[-1]
    assert path.startswith("/a?key=s3cret&b=")
    assert message == {
        "text": "low: 2 of 11 people wore a mask properly in the last 15 minutes "
        "(95% interval 2% to 52%, not corrected for the model's errors)",
        "camera": "low",
        "minutes": 15,
        "mask_rate": pytest.approx(2 / 11),
        "no_mask": 9,
        "mask": 2,
        "incorrect": 0,
        "unsure": 9,
        "kind": "low_mask_rate",
        "estimate": {
            "rate": pytest.approx(2 / 11),
            "low": pytest.approx(0.0228, abs=1e-4),
            "high": pytest.approx(0.5178, abs=1e-4),
            "basis": "model",
            "corrected_fraction": 0,
            "label_count": 0,
        },
    }
    assert [entry["kind"] for entry in site_directory.sent_log.list_entries(9)] == ["webhook"] * 3
    assert "status 500" in caplog.text
    assert "s3cret" not in caplog.text


def test_read_timeout_counts_as_delivered(site_directory, webhook, caplog, monkeypatch):
    add_people(site_directory, "gate", no_mask=10)
    webhook.can_respond.clear()
    config = site_directory.load_config([f"webhook={webhook.url}"])
    deliver_alert = partial(notifications.deliver_alert, request_timeout=0.2)
    monkeypatch.setattr(alerts, "deliver_alert", deliver_alert)
    AlertMonitor(site_directory, config).send_alerts()
    assert "ReadTimeout" in caplog.text
    assert [record.delivered for record in site_directory.alerts.list_alerts()] == [True]


def test_alert_is_retried_after_an_invalid_proxy_variable_and_after_a_bug(
    site_directory, webhook, monkeypatch, caplog
):
    add_people(site_directory, "low", no_mask=20)
    config = site_directory.load_config([f"webhook={webhook.url}"])
    start_time = time.time()
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "fd00::/8")
    monkeypatch.setenv("http_proxy", "ftp://user:s3cret@127.0.0.1")
    AlertMonitor(site_directory, config).send_alerts(start_time)
    assert "HTTP_PROXY is not" in caplog.text
    assert "s3cret" not in caplog.text

    monkeypatch.setenv("no_proxy", "fd00::/8,127.0.0.0/8")
    with monkeypatch.context() as patch:
        patch.setattr(webhook_module, "create_http_client", lambda **_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            AlertMonitor(site_directory, config).send_alerts(start_time + 61)
    AlertMonitor(site_directory, config).send_alerts(start_time + 122)
    assert len(webhook.requests) == 1


@pytest.fixture
def payloads(monkeypatch):
    """The alerts that are delivered, without a network."""
    delivered = []
    monkeypatch.setattr(alerts, "deliver_alert", lambda _, __, alert: not delivered.append(alert))
    return delivered


def create_monitor(site, *overrides):
    return AlertMonitor(site, site.load_config(["webhook=http://127.0.0.1:1/", *overrides]))


def test_true_rate_at_the_threshold_is_quiet_and_a_drop_alerts(site_directory, payloads):
    monitor = create_monitor(site_directory)
    rng = np.random.default_rng(0)

    def count_people(minutes, rate):
        for timestamp in range(60 * minutes.start, 60 * minutes.stop, 30):
            site_directory.counts.add_person("gate", timestamp, Label(int(rng.random() < rate)))
            monitor.send_alerts(timestamp)

    with site_directory.database.open_transaction():
        count_people(range(240), 0.8)
        assert payloads == []
        count_people(range(240, 260), 0.3)
    assert [payload["kind"] for payload in payloads] == ["low_mask_rate"]


@pytest.mark.parametrize("people_per_minute", [1, 10])
def test_false_alerts_in_ten_days_of_checks(people_per_minute):
    traffic = Traffic(label_count=0, miss_rate=0, false_mask_rate=0)
    assert len(simulate_alerts(traffic, people_per_minute, day_count=10, seed=0)) <= 1


def test_labels_prevent_an_alert_for_the_bias_of_the_model(site_directory, payloads):
    now = time.time()
    store = site_directory.open_crop_store()
    for label in (Label.mask, Label.no_mask):
        store.add_tracks("gate", make_track_results(25, label, now - 7200, crop_count=1))
    track_ids = site_directory.rate_sample.draw_tracks(50, now=now - 3600)
    labels = dict.fromkeys(track_ids, ReviewLabel.MASK)
    site_directory.review.set_labels(labels | dict.fromkeys(range(44, 51), ReviewLabel.NO_MASK))
    for camera in ("gate", "unreviewed"):
        add_people(site_directory, camera, no_mask=30, mask=30)
    create_monitor(site_directory).send_alerts()
    assert [payload["camera"] for payload in payloads] == ["unreviewed"]


def test_outage_alerts_once_across_restarts_and_reports_its_end(site_directory, payloads):
    monitor = create_monitor(site_directory)

    def check_at(minute, state):
        health = {"gate": CameraHealth(state=CameraState(state), error_message="rtsp://gate")}
        write_health_file(site_directory, health)
        payloads.clear()
        monitor.send_alerts(60 * minute)
        return [payload["kind"] for payload in payloads]

    short_outages = [(0, "down"), (1, "watching"), (2, "paused"), (9, "connecting"), (10, "down")]
    assert not any(check_at(*event) for event in short_outages)
    assert check_at(11, "down") == ["camera_down"]
    assert payloads[0]["text"] == "gate: the camera is down, and has counted nobody for 2 min"
    assert (payloads[0]["mask"], payloads[0]["mask_rate"]) == (0, None)
    monitor = create_monitor(site_directory)
    assert not any(check_at(minute, "down") for minute in (12, 500))
    assert check_at(501, "watching") == ["camera_up"]
    assert not any(check_at(*event) for event in [(502, "watching"), (503, "down")])
    assert check_at(505, "down") == ["camera_down"]
    assert check_at(506, "watching") == ["camera_up"]
    # The next outage is reported after `every_minutes`, if it lasts.
    assert not any(check_at(minute, "down") for minute in (507, 564))
    assert check_at(565, "down") == ["camera_down"]
    monitor = create_monitor(site_directory, "alert.down_minutes=null")
    assert check_at(566, "watching") == []
