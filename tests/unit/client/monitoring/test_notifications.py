import json
from http.server import BaseHTTPRequestHandler

import pytest

from fedmask_client.monitoring import notifications
from fedmask_client.monitoring.notifications import deliver_alert, retry_alerts
from tests.helpers.http import serve_http
from tests.helpers.tls import create_certificate

TEXT = "gate 2: 4 of 20 people wore a mask properly"
PAYLOAD = {"text": TEXT, "kind": "low_mask_rate", "camera": "gate 2", "mask": 4}
TEAMS_PATH = "/workflows/abc123/triggers/manual/paths/invoke"


@pytest.fixture
def handler(monkeypatch):
    """A handler class that records `bodies` by path, and fails for `failing_paths`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            path = self.path.partition("?")[0]
            is_failing = path in self.failing_paths
            if not is_failing:
                self.bodies.setdefault(path, []).append(body)
            self.send_response(404 if is_failing else 200)
            self.end_headers()
            self.wfile.write(b"ok")

    Handler.bodies = {}
    Handler.failing_paths = set()
    monkeypatch.setattr(notifications, "_pending_alerts", {})
    with serve_http(Handler) as Handler.url:
        Handler.address = Handler.url.removeprefix("http://")
        yield Handler


def get_card_text(body):
    (attachment,) = body["attachments"]
    assert body["type"] == "message"
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert attachment["content"]["type"] == "AdaptiveCard"
    (block,) = attachment["content"]["body"]
    return block["text"]


@pytest.mark.parametrize(
    ("path", "get_shown_text"),
    [
        ("/services/T1/B2/c3", lambda body: body["text"]),
        ("/api/webhooks/123/s3cret", lambda body: body["content"]),
        (TEAMS_PATH, get_card_text),
    ],
    ids=["slack", "discord", "teams"],
)
def test_webhook_keeps_its_json_and_is_shown(site_directory, handler, path, get_shown_text):
    config = site_directory.load_config([f"webhook={handler.url}{path}?sig=1"])
    assert deliver_alert(site_directory, config, PAYLOAD)
    (body,) = handler.bodies[path]
    assert body.items() >= PAYLOAD.items()
    assert get_shown_text(body) == TEXT


def test_notify_reaches_slack_discord_and_teams(site_directory, handler, tmp_path, monkeypatch):
    monkeypatch.setattr("apprise.plugins.slack.NotifySlack.webhook_url", f"{handler.url}/slack")
    monkeypatch.setattr("apprise.plugins.discord.NotifyDiscord.notify_url", f"{handler.url}/d")
    authority = create_certificate(tmp_path, None)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority.path))
    tls_context = create_certificate(tmp_path, "127.0.0.1", authority).create_server_context()
    with serve_http(handler, tls_context) as teams_url:
        urls = [
            "https://hooks.slack.com/services/T1/B2/c3",
            "https://discord.com/api/webhooks/123/s3cret",
            f"{teams_url.replace('https', 'workflows')}/abc123/s3cret",
        ]
        config = site_directory.load_config([f"notify={' '.join(urls)}"])
        assert deliver_alert(site_directory, config, PAYLOAD)
    assert handler.bodies["/slack/T1/B2/c3"][0]["attachments"][0]["text"] == TEXT
    assert handler.bodies["/d/123/s3cret"][0]["content"] == TEXT
    assert get_card_text(handler.bodies[TEAMS_PATH][0]) == TEXT
    assert "github" not in json.dumps(handler.bodies)
    assert {entry["kind"] for entry in site_directory.sent_log.list_entries(9)} == {"notification"}


def test_only_the_recipient_that_failed_is_retried(site_directory, handler, caplog):
    config = site_directory.load_config(
        [f"webhook={handler.url}/a", f"notify=json://{handler.address}/s3cret"]
    )
    handler.failing_paths |= {"/a", "/s3cret"}
    assert not deliver_alert(site_directory, config, PAYLOAD)
    handler.failing_paths.remove("/a")
    for kind in ("camera_down", "camera_up"):
        assert deliver_alert(site_directory, config, {"text": kind, "kind": kind, "camera": "a"})
    retry_alerts(site_directory, config)
    handler.failing_paths.clear()
    for _ in range(2):
        retry_alerts(site_directory, config)
    assert [body["text"] for body in handler.bodies["/a"]] == ["camera_down", "camera_up"]
    assert [body["message"] for body in handler.bodies["/s3cret"]] == ["camera_up"]
    assert "notify: URL 1 (JSON) responded with status 404" in caplog.text
    assert "s3cret" not in caplog.text


def test_command_reports_each_recipient(site_directory, handler, cli):
    handler.failing_paths.add("/s3cret")
    overrides = [f"webhook={handler.url}/s3cret", f"notify=json://{handler.address}/a"]
    result = cli("client", "test-alert", site_directory.path, *overrides)
    assert result.exit_code == 1
    assert result.stdout == "Sent to notify URL 1.\n"
    assert "The webhook responded with status 404" in result.stderr


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("notify=slack://s3cret", "URL 1 is not valid"),
        ("notify=s3cret", "expected URLs"),
        ("slack://T1/B2/s3cret", "unknown setting"),
        ("mqtt=me:s3cret@127.0.0.1", "expected mqtt://"),
        ("mqtt=mqtt://me:s3cret", "no valid host"),
        ("mqtt=mqtt://me:s3cret@127.0.0.1/a/+", "a topic has only"),
        ("webhook=null", "neither webhook nor notify"),
    ],
)
def test_invalid_setting_is_not_quoted(site_directory, cli, override, expected):
    result = cli("client", "test-alert", site_directory.path, override)
    assert expected in result.error
    assert "s3cret" not in result.stderr
