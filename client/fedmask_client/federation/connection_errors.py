"""Classifying and describing the failures of requests to the server."""

import re
import ssl
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import Enum, auto

import httpx

from fedmask.federation.certificates import PROXY_CA_FILE
from fedmask.federation.errors import HttpErrorCode, parse_http_error_code

_MAX_CLOCK_SKEW_SECONDS = 4  # Flower rejects a site whose clock is 5 s ahead, or 305 s behind.
_MIN_REPORTED_SKEW_SECONDS = 5

# OpenSSL's verification codes, for which the ssl module has no constants.
_X509_V_ERR_CERT_NOT_YET_VALID = 9
_X509_V_ERR_CERT_HAS_EXPIRED = 10
_X509_V_ERR_HOSTNAME_MISMATCH = 62
_X509_V_ERR_IP_ADDRESS_MISMATCH = 64

_LIBRARY_DETAIL = re.compile(r"\[(?:Errno -?\d+|SSL[^\]]*)\] | \(_ssl\.c:\d+\)")
_TLS_VERSION_REASONS = {"TLSV1_ALERT_PROTOCOL_VERSION", "UNSUPPORTED_PROTOCOL"}
_GATEWAY_STATUSES = {
    httpx.codes.BAD_GATEWAY,
    httpx.codes.SERVICE_UNAVAILABLE,
    httpx.codes.GATEWAY_TIMEOUT,
}


class ConnectionFailure(Enum):
    """Why a request to the server failed."""

    CERTIFICATE_EXPIRED = auto()
    CERTIFICATE_NOT_YET_VALID = auto()
    CERTIFICATE_UNTRUSTED = auto()
    CERTIFICATE_NAME_MISMATCH = auto()
    TLS_VERSION = auto()
    NOT_ENROLLED = auto()
    CLOCK_SKEW = auto()
    SERVER_RESTARTED = auto()
    UNEXPECTED_STATUS = auto()
    TRANSPORT = auto()

    @property
    def is_certificate_error(self) -> bool:
        """Whether the server's certificate failed verification."""
        return self in (
            ConnectionFailure.CERTIFICATE_EXPIRED,
            ConnectionFailure.CERTIFICATE_NOT_YET_VALID,
            ConnectionFailure.CERTIFICATE_UNTRUSTED,
            ConnectionFailure.CERTIFICATE_NAME_MISMATCH,
        )


_FAILURES_BY_VERIFY_CODE = {
    _X509_V_ERR_CERT_NOT_YET_VALID: ConnectionFailure.CERTIFICATE_NOT_YET_VALID,
    _X509_V_ERR_CERT_HAS_EXPIRED: ConnectionFailure.CERTIFICATE_EXPIRED,
    _X509_V_ERR_HOSTNAME_MISMATCH: ConnectionFailure.CERTIFICATE_NAME_MISMATCH,
    _X509_V_ERR_IP_ADDRESS_MISMATCH: ConnectionFailure.CERTIFICATE_NAME_MISMATCH,
}


def classify_connection_error(error: httpx.HTTPError) -> ConnectionFailure:
    """Classify `error` by its type, its TLS verification code or its HTTP error code."""
    if isinstance(error, httpx.HTTPStatusError):
        return _classify_response(error.response)
    tls_error = _find_tls_error(error)
    if isinstance(tls_error, ssl.SSLCertVerificationError):
        return _FAILURES_BY_VERIFY_CODE.get(
            tls_error.verify_code, ConnectionFailure.CERTIFICATE_UNTRUSTED
        )
    if getattr(tls_error, "reason", None) in _TLS_VERSION_REASONS:
        return ConnectionFailure.TLS_VERSION
    return ConnectionFailure.TRANSPORT


def describe_connection_error(error: httpx.HTTPError) -> str:
    """Describe `error` for the user, in a clause that follows the server's address."""
    if isinstance(error, httpx.HTTPStatusError):
        return _describe_response(error.response)
    today = f"{datetime.now(UTC):%Y-%m-%d}"
    match classify_connection_error(error):
        case ConnectionFailure.CERTIFICATE_EXPIRED:
            return f"its certificate has expired, or this machine's clock ({today}) is ahead"
        case ConnectionFailure.CERTIFICATE_NOT_YET_VALID:
            return f"its certificate is not valid yet, so this machine's clock ({today}) is behind"
        case ConnectionFailure.CERTIFICATE_UNTRUSTED:
            return (
                "it is not the server that issued the invite, or is behind a reverse proxy whose "
                f"authority is not in {PROXY_CA_FILE}"
            )
        case ConnectionFailure.CERTIFICATE_NAME_MISMATCH:
            return "its certificate is for another host name or address"
        case ConnectionFailure.TLS_VERSION:
            return "it does not offer TLS 1.3 (nginx: ssl_protocols TLSv1.3)"
        case _:
            return _describe_transport_error(error)


def describe_status(response: httpx.Response) -> str:
    """Describe a response of which only the HTTP status is known."""
    status = response.status_code
    if parse_http_error_code(response.content) is HttpErrorCode.UNKNOWN:  # as from a proxy
        if status == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            return (
                f"its proxy refuses a request as too large (status {status}); "
                "ask the operator to set its limit (nginx: client_max_body_size) to 1m"
            )
        if status in _GATEWAY_STATUSES:
            return f"its proxy cannot reach the server (status {status})"
    return f"it responded with status {status}"


def describe_clock_skew(response: httpx.Response) -> str | None:
    """Compare this machine's clock with the `Date` header. Return None if they agree."""
    try:
        server_time = parsedate_to_datetime(response.headers.get("date", ""))
        skew_seconds = (datetime.now(UTC) - server_time).total_seconds()
    except (ValueError, TypeError, OverflowError):  # The header is missing or malformed.
        return None
    if abs(skew_seconds) <= _MAX_CLOCK_SKEW_SECONDS:
        return None
    direction = "ahead of" if skew_seconds > 0 else "behind"
    # Rounding keeps the text constant between retries, so that it is logged once.
    rounded_seconds = max(round(abs(skew_seconds), -1), _MIN_REPORTED_SKEW_SECONDS)
    return f"this machine's clock is about {rounded_seconds:.0f} s {direction} the server's"


def _describe_transport_error(error: httpx.HTTPError) -> str:
    """Describe `error` without the numbers and source positions of the C libraries."""
    if isinstance(error, httpx.TimeoutException):
        return "it did not respond in time"
    return _LIBRARY_DETAIL.sub("", str(error)) or "the connection was closed"


def _classify_response(response: httpx.Response) -> ConnectionFailure:
    if response.status_code != httpx.codes.UNAUTHORIZED:
        return ConnectionFailure.UNEXPECTED_STATUS
    if parse_http_error_code(response.content) is HttpErrorCode.NOT_ENROLLED:
        return ConnectionFailure.NOT_ENROLLED
    if describe_clock_skew(response):
        return ConnectionFailure.CLOCK_SKEW
    return ConnectionFailure.SERVER_RESTARTED


def _describe_response(response: httpx.Response) -> str:
    match _classify_response(response):
        case ConnectionFailure.NOT_ENROLLED:
            return "this site is revoked or unknown there; ask the operator"
        case ConnectionFailure.CLOCK_SKEW:
            return f"{describe_clock_skew(response)}; use NTP"
        case ConnectionFailure.SERVER_RESTARTED:
            return "it has restarted"
        case _:
            return describe_status(response)


def _find_tls_error(error: BaseException | None) -> ssl.SSLError | None:
    """Search the exception chain, in which httpx and httpcore each wrap the TLS error."""
    while error is not None:
        if isinstance(error, ssl.SSLError):
            return error
        error = error.__cause__ or error.__context__
    return None
