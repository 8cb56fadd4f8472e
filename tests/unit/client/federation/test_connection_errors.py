import ssl
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx
import pytest

from fedmask.federation.errors import HttpErrorCode, build_http_error_body
from fedmask_client.federation.connection_errors import (
    ConnectionFailure,
    classify_connection_error,
    describe_connection_error,
)


@pytest.mark.parametrize(
    ("verify_code", "expected_failure", "expected_text"),
    [
        (9, ConnectionFailure.CERTIFICATE_NOT_YET_VALID, "is behind"),
        (10, ConnectionFailure.CERTIFICATE_EXPIRED, "has expired"),
        (20, ConnectionFailure.CERTIFICATE_UNTRUSTED, "not the server"),
        (62, ConnectionFailure.CERTIFICATE_NAME_MISMATCH, "another host"),
    ],
)
def test_certificate_errors(verify_code, expected_failure, expected_text):
    verification_error = ssl.SSLCertVerificationError()
    verification_error.verify_code = verify_code
    error = httpx.ConnectError("")
    error.__cause__ = OSError()
    error.__cause__.__context__ = verification_error
    assert classify_connection_error(error) is expected_failure
    assert expected_failure.is_certificate_error
    assert expected_text in describe_connection_error(error)


@pytest.mark.parametrize(
    ("status", "code", "skew_seconds", "expected_failure", "expected_text"),
    [
        (401, HttpErrorCode.NOT_ENROLLED, 60, ConnectionFailure.NOT_ENROLLED, "revoked"),
        (401, HttpErrorCode.UNKNOWN, 60, ConnectionFailure.CLOCK_SKEW, "60 s ahead"),
        (401, HttpErrorCode.UNKNOWN, -600, ConnectionFailure.CLOCK_SKEW, "600 s behind"),
        (401, HttpErrorCode.UNKNOWN, 0, ConnectionFailure.SERVER_RESTARTED, "restarted"),
        (502, HttpErrorCode.UNKNOWN, 60, ConnectionFailure.UNEXPECTED_STATUS, "status 502"),
    ],
)
def test_status_errors(status, code, skew_seconds, expected_failure, expected_text):
    server_time = datetime.now(UTC) - timedelta(seconds=skew_seconds)
    response = httpx.Response(
        status,
        headers={"date": format_datetime(server_time, usegmt=True)},
        json=build_http_error_body(code, "not enrolled"),
    )
    error = httpx.HTTPStatusError("", request=None, response=response)
    assert classify_connection_error(error) is expected_failure
    assert not expected_failure.is_certificate_error
    assert expected_text in describe_connection_error(error)


@pytest.mark.parametrize("date", ["", "yesterday", "Fri, 08 Jan 2027 18:00:00 -0000"])
def test_malformed_date_header_is_ignored(date):
    response = httpx.Response(401, headers={"date": date})
    error = httpx.HTTPStatusError("", request=None, response=response)
    assert classify_connection_error(error) is ConnectionFailure.SERVER_RESTARTED


def test_message_text_does_not_affect_classification():
    error = httpx.ConnectError("CERTIFICATE_VERIFY_FAILED: certificate has expired")
    assert classify_connection_error(error) is ConnectionFailure.TRANSPORT


def test_error_without_message_is_described_by_its_type():
    assert describe_connection_error(httpx.ReadTimeout("")) == "it did not respond in time"
    refused = httpx.ConnectError("[Errno 111] Connection refused")
    assert describe_connection_error(refused) == "Connection refused"
    tls_error = httpx.ConnectError("[SSL: WRONG_VERSION_NUMBER] wrong version number (_ssl.c:1081)")
    assert describe_connection_error(tls_error) == "wrong version number"
