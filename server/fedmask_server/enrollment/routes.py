"""The public port's routes besides Flower's. Each takes the directory and the request's body."""

from collections.abc import Callable, Mapping
from http import HTTPStatus

from starlette.responses import JSONResponse, Response

from fedmask.common.logging import logger
from fedmask.common.schema import SchemaError, parse_as, to_dict
from fedmask.crypto.identity import parse_public_key, serialize_public_key, verify_signature
from fedmask.federation.enrollment import (
    ENROLLMENT_PATH,
    EnrollmentRequest,
    build_enrollment_statement,
)
from fedmask.federation.errors import HttpErrorCode, RequestRejectedError, build_http_error_body
from fedmask.federation.key_rotation import (
    KEY_ROTATIONS_PATH,
    RotationsRequest,
    RotationsResponse,
    build_rotations_request_statement,
)
from fedmask.federation.version import PROTOCOL_VERSION, check_protocol_versions
from fedmask_server.enrollment.registration import InviteRejectedError, redeem_invite
from fedmask_server.storage.directory import ServerDirectory

# Anyone can cause these, so they are not logged.
_UNAUTHENTICATED_CODES = {HttpErrorCode.INVITE_UNKNOWN, HttpErrorCode.INVALID_KEY_PROOF}


def create_error_response(status: HTTPStatus, code: HttpErrorCode, detail: str) -> Response:
    """Return a JSON response with `code` for programs, and `detail` for users."""
    return JSONResponse(build_http_error_body(code, detail), status)


def _enroll_site(directory: ServerDirectory, body: bytes) -> Response:
    try:
        request = parse_as(EnrollmentRequest, body, "enrollment request")
        # Keys are compared as bytes, so they are stored in the canonical encoding.
        public_key = serialize_public_key(parse_public_key(request.public_key))
    except (SchemaError, ValueError):
        return _create_malformed_response()
    try:
        check_protocol_versions(
            server_version=PROTOCOL_VERSION, client_version=request.protocol_version
        )
    except RequestRejectedError as error:
        logger.warning("A site cannot join: %s", error)
        return create_error_response(
            HTTPStatus.FORBIDDEN, HttpErrorCode.PROTOCOL_MISMATCH, str(error)
        )
    statement = build_enrollment_statement(request.token, request.public_key)
    if not verify_signature(public_key, request.signature, statement):
        return create_error_response(
            HTTPStatus.FORBIDDEN,
            HttpErrorCode.INVALID_KEY_PROOF,
            "the request is not signed with the key that it registers",
        )
    try:
        name = redeem_invite(directory, request.token, public_key, request.rotations)
    except InviteRejectedError as error:
        if error.code not in _UNAUTHENTICATED_CODES:
            logger.warning("Rejected an enrollment: %s", error)
        return create_error_response(HTTPStatus.FORBIDDEN, error.code, str(error))
    return JSONResponse({"site": name})


def _list_rotations(directory: ServerDirectory, body: bytes) -> Response:
    try:
        request = parse_as(RotationsRequest, body, "rotations request")
    except SchemaError:
        return _create_malformed_response()
    statement = build_rotations_request_statement(request.site_name)
    sender = directory.sites.find_by_key(request.public_key)
    is_enrolled = sender is not None and not sender.is_revoked
    if not (is_enrolled and verify_signature(request.public_key, request.signature, statement)):
        return create_error_response(
            HTTPStatus.UNAUTHORIZED,
            HttpErrorCode.NOT_ENROLLED,
            "the request is not signed with an enrolled key",
        )
    rotations = directory.sites.list_rotations(request.site_name)
    return JSONResponse(to_dict(RotationsResponse(rotations=rotations)))


def _create_malformed_response() -> Response:
    return create_error_response(
        HTTPStatus.BAD_REQUEST, HttpErrorCode.MALFORMED_ENROLLMENT, "malformed enrollment request"
    )


ENROLLMENT_HANDLERS: Mapping[str, Callable[[ServerDirectory, bytes], Response]] = {
    ENROLLMENT_PATH: _enroll_site,
    KEY_ROTATIONS_PATH: _list_rotations,
}
"""The blocking handler of each path. It authenticates the request by a signature in the body."""
