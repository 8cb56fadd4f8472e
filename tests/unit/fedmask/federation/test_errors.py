import json

import pytest

from fedmask.federation.errors import HttpErrorCode, build_http_error_body, parse_http_error_code


def test_http_error_code_round_trip():
    body = build_http_error_body(HttpErrorCode.INVITE_USED, "used")
    assert body == {"detail": "used", "code": "invite_used"}
    assert parse_http_error_code(json.dumps(body).encode()) is HttpErrorCode.INVITE_USED


@pytest.mark.parametrize(
    "body", [b"", b"\xff", b"[]", b'{"detail": "x"}', b'{"code": 7}', b'{"code": ["newer"]}']
)
def test_missing_or_unrecognized_http_error_code_is_unknown(body):
    assert parse_http_error_code(body) is HttpErrorCode.UNKNOWN
