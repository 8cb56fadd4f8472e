"""Joining a server, and the errors of real TLS connections to it."""

import httpx
import pytest

from fedmask.common.schema import schema
from fedmask.config.loader import load_config
from fedmask.flower import authentication
from fedmask_client.federation import connection_errors
from fedmask_client.federation.connection_errors import (
    ConnectionFailure,
    classify_connection_error,
    describe_connection_error,
)
from fedmask_client.federation.enrollment import join_federation
from fedmask_client.federation.enrollment_requests import EnrollmentError
from fedmask_server import certificates
from fedmask_server.config import ServerConfig
from fedmask_server.enrollment import routes
from fedmask_server.service import serve
from tests.helpers.fleet import connect_site
from tests.helpers.waiting import shift_clock, wait_until

SERVER_CONFIG = load_config(ServerConfig, "server")


def get_connection_error(site):
    """Connect to the site's server, and return the error, or None if that succeeds."""
    try:
        with connect_site(site):
            return None
    except httpx.HTTPError as error:
        return error


def test_joining_again_keeps_keys_and_appends_settings(create_invite, tmp_path):
    site = join_federation(create_invite("a"), tmp_path / "a", ["min_cohort=4"])
    assert not site.enrollment.is_enrolled()  # The server is not running.
    fingerprint = site.fingerprint
    invite_path = create_invite("a")
    rejoined = join_federation(invite_path, site.path, ["privacy.epsilon=8"])
    assert rejoined.settings_file.read_overrides() == ["min_cohort=4", "privacy.epsilon=8"]
    assert rejoined.fingerprint == fingerprint
    assert rejoined.invite.token in invite_path.read_text()


@pytest.mark.usefixtures("superlink")
def test_rejected_invite_leaves_no_directory(create_invite, tmp_path):
    invite_path = create_invite("a")
    assert join_federation(invite_path, tmp_path / "first").enrollment.is_enrolled()
    with pytest.raises(EnrollmentError, match="ask for a new invite"):
        join_federation(invite_path, tmp_path / "second")
    assert not (tmp_path / "second").exists()


@pytest.mark.usefixtures("superlink")
def test_server_that_cannot_parse_the_enrollment_must_be_upgraded(
    create_invite, tmp_path, monkeypatch
):
    @schema
    class Version1Request:
        token: str
        identity: bytes

    monkeypatch.setattr(routes, "EnrollmentRequest", Version1Request)
    with pytest.raises(EnrollmentError, match="upgrade the server"):
        join_federation(create_invite("a"), tmp_path / "a")


def test_unenrolled_site_is_identified(server_directory, create_invite, tmp_path):
    site = join_federation(create_invite("a"), tmp_path / "a")
    assert classify_connection_error(get_connection_error(site)) is ConnectionFailure.TRANSPORT
    with serve(server_directory, SERVER_CONFIG):
        error = get_connection_error(site)
    assert classify_connection_error(error) is ConnectionFailure.NOT_ENROLLED


@pytest.mark.usefixtures("superlink")
@pytest.mark.parametrize(("seconds", "expected_text"), [(60, "60 s ahead"), (-600, "600 s behind")])
def test_clock_skew_is_reported(create_invite, tmp_path, monkeypatch, seconds, expected_text):
    site = join_federation(create_invite("a"), tmp_path / "a")
    shift_clock(monkeypatch, connection_errors.__name__, seconds=seconds)
    with monkeypatch.context() as site_patch:  # The server in this process keeps the true time.
        shift_clock(site_patch, authentication.__name__, seconds=seconds)
        headers = authentication.RequestSigner(site.identity_key).get_headers()
    monkeypatch.setattr(authentication.RequestSigner, "get_headers", lambda _: headers)
    error = get_connection_error(site)
    assert classify_connection_error(error) is ConnectionFailure.CLOCK_SKEW
    assert expected_text in describe_connection_error(error)


def test_expired_certificate_is_reported_and_renewed_without_restart(
    server_directory, create_invite, tmp_path, monkeypatch
):
    with serve(server_directory, SERVER_CONFIG):
        site = join_federation(create_invite("a"), tmp_path / "a")
    shift_clock(monkeypatch, certificates.__name__, days=-91)
    with serve(server_directory, SERVER_CONFIG, renewal_interval=0):
        error = get_connection_error(site)
        assert classify_connection_error(error) is ConnectionFailure.CERTIFICATE_EXPIRED
        assert "certificate has expired" in describe_connection_error(error)
        monkeypatch.undo()
        wait_until(lambda: get_connection_error(site) is None, timeout=10)
