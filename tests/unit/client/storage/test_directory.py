"""The site directory, and its repositories that hold one simple record each."""

import pytest

from fedmask.common.errors import DataError
from fedmask_client.storage.alerts import AlertRecord
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.invite import read_invite


def test_identity_and_enrollment_persist(site_directory):
    assert not site_directory.has_invite()
    assert not site_directory.enrollment.is_enrolled()
    site_directory.enrollment.mark_enrolled()
    reopened = SiteDirectory(site_directory.path)
    assert reopened.enrollment.is_enrolled()
    assert reopened.fingerprint == site_directory.fingerprint


def test_overrides_take_precedence_over_settings_file(site_directory):
    assert site_directory.load_config().threads == 1
    assert site_directory.load_config(["threads=2"]).threads == 2


def test_invite_with_invalid_certificate_is_rejected(tmp_path):
    path = tmp_path / "a.invite"
    path.write_text(
        '{"site": "a", "address": "https://127.0.0.1:1", "ca_certificate": "invalid",'
        ' "token": "token", "expires": "2030-01-01T00:00:00Z"}'
    )
    with pytest.raises(DataError, match="not an invite"):
        read_invite(path)


def test_sent_log_lists_latest_entries_oldest_first(site_directory):
    for size_bytes in (1, 2, 3):
        site_directory.sent_log.add_entry("webhook", size_bytes)
    assert [entry["bytes"] for entry in site_directory.sent_log.list_entries(2)] == [2, 3]


def test_alert_replaces_previous_one(site_directory):
    site_directory.alerts.record_alert("gate", 1, delivered=True)
    site_directory.alerts.record_alert("gate", 2, delivered=False)
    assert site_directory.alerts.list_alerts() == [AlertRecord("gate", 2, delivered=False)]


def test_pinned_fingerprint_is_never_replaced(site_directory):
    site_directory.peers.pin_fingerprints({"b": "first"})
    site_directory.peers.pin_fingerprints({"b": "second", "c": "third"})
    assert site_directory.peers.get_fingerprints() == {"b": "first", "c": "third"}
