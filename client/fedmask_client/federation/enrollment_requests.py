"""A site's requests to the server's enrollment routes."""

from collections.abc import Sequence
from contextlib import suppress

import httpx

from fedmask.common.errors import NetworkError
from fedmask.common.schema import SchemaError, parse_as, to_json
from fedmask.crypto.identity import IdentityKey, serialize_public_key, sign_message
from fedmask.federation.enrollment import (
    ENROLLMENT_PATH,
    MAX_ENROLLMENT_BYTES,
    EnrollmentRequest,
    Invite,
    build_enrollment_statement,
)
from fedmask.federation.errors import HttpErrorCode, parse_http_error_code
from fedmask.federation.key_rotation import (
    KEY_ROTATIONS_PATH,
    KeyRotation,
    RotationsRequest,
    RotationsResponse,
    build_rotations_request_statement,
)
from fedmask.federation.version import PROTOCOL_VERSION
from fedmask_client.federation.connection_errors import (
    classify_connection_error,
    describe_connection_error,
    describe_status,
)
from fedmask_client.federation.server_client import create_server_client
from fedmask_client.storage.directory import SiteDirectory

_ENROLLMENT_LOG_KIND = "enrolment"
_ROTATIONS_LOG_KIND = "rotations"
_TIMEOUT_SECONDS = 10

_REJOIN_REMEDY = (
    "ask for an invite under a new name, and `fedmask client join` in the same directory"
)
_REMEDIES_BY_CODE = {
    HttpErrorCode.MALFORMED_ENROLLMENT: "upgrade the server",
    HttpErrorCode.PROTOCOL_MISMATCH: "the invite stays valid",
    HttpErrorCode.SITE_REVOKED: _REJOIN_REMEDY,
    HttpErrorCode.KEY_REPLACED: (
        f"use that copy's identity.key and identity.json; if it is not yours, have the operator "
        f"revoke the site, {_REJOIN_REMEDY}"
    ),
}


class EnrollmentError(NetworkError):
    """An invite cannot be redeemed, and retrying will not help."""


class EnrollmentRejectedError(EnrollmentError):
    """The server has rejected an enrollment request.

    Attributes:
        code: The server's error code.
        reason: The server's description.
    """

    def __init__(self, address: str, response: httpx.Response) -> None:
        self.code = _parse_rejection_code(response)
        self.reason = describe_rejection(response)
        super().__init__(
            f"{address} rejected the enrollment: {self.reason}", get_rejection_remedy(response)
        )


def redeem_invite(
    directory: SiteDirectory, invite: Invite, identity_key: IdentityKey | None = None
) -> None:
    """Register `identity_key`, by default the site's current one, with the server of `invite`.

    Raises:
        httpx.HTTPError: The request failed, and a retry may succeed.
        EnrollmentError: The server's certificate is invalid, or it rejects the request.
    """
    try:
        response = request_enrollment(directory, invite, identity_key)
    except httpx.ConnectError as error:
        if classify_connection_error(error).is_certificate_error:
            raise EnrollmentError(
                f"{invite.address}: {describe_connection_error(error)}", "ask the operator"
            ) from None
        raise
    if response.status_code in (httpx.codes.FORBIDDEN, httpx.codes.BAD_REQUEST):
        raise EnrollmentRejectedError(invite.address, response)
    response.raise_for_status()


def request_enrollment(
    directory: SiteDirectory, invite: Invite, identity_key: IdentityKey | None = None
) -> httpx.Response:
    """Send and log an enrollment request, with the rotations that led to the key.

    Repeating it shows whether the site is still enrolled.
    """
    identity_key = identity_key or directory.identity_key
    public_key = serialize_public_key(identity_key.public_key())
    request = EnrollmentRequest(
        protocol_version=PROTOCOL_VERSION,
        token=invite.token,
        public_key=public_key,
        signature=sign_message(identity_key, build_enrollment_statement(invite.token, public_key)),
        rotations=directory.read_key_history().get_chain(invite.site, public_key),
    )
    return _post_request(directory, invite, ENROLLMENT_PATH, request, _ENROLLMENT_LOG_KIND)


def fetch_rotations(directory: SiteDirectory, site_name: str) -> Sequence[KeyRotation]:
    """Return what the server claims are a peer's rotations; none if its response is malformed.

    Raises:
        httpx.HTTPError: The request failed.
    """
    statement = build_rotations_request_statement(site_name)
    request = RotationsRequest(
        site_name=site_name,
        public_key=directory.public_key_pem,
        signature=sign_message(directory.identity_key, statement),
    )
    response = _post_request(
        directory, directory.invite, KEY_ROTATIONS_PATH, request, _ROTATIONS_LOG_KIND
    )
    response.raise_for_status()
    try:
        return parse_as(RotationsResponse, response.content, "rotations").rotations
    except SchemaError:
        return ()


def describe_rejection(response: httpx.Response) -> str:
    """Return the server's reason for an unsuccessful response to `request_enrollment`."""
    if response.status_code == httpx.codes.FORBIDDEN:
        with suppress(ValueError, KeyError, TypeError):  # A proxy's body has another format.
            return "".join(filter(str.isprintable, str(response.json()["detail"])))
    if response.status_code == httpx.codes.BAD_REQUEST:  # Version 1 forbids the newer keys.
        return f"the server does not understand protocol version {PROTOCOL_VERSION}"
    return describe_status(response)


def get_rejection_remedy(response: httpx.Response) -> str:
    """Return what to do about an unsuccessful response to `request_enrollment`."""
    return _REMEDIES_BY_CODE.get(_parse_rejection_code(response), "ask for a new invite")


def _parse_rejection_code(response: httpx.Response) -> HttpErrorCode:
    if response.status_code == httpx.codes.BAD_REQUEST:  # Version 1 sends no code.
        return HttpErrorCode.MALFORMED_ENROLLMENT
    return parse_http_error_code(response.content)


def _post_request(
    directory: SiteDirectory, invite: Invite, path: str, request: object, log_kind: str
) -> httpx.Response:
    """Post and log `request`. Reading stops once the response exceeds `MAX_ENROLLMENT_BYTES`."""
    body = to_json(request).encode()
    content = b""
    try:
        with (
            create_server_client(directory, invite, timeout=_TIMEOUT_SECONDS) as client,
            client.stream("POST", path, content=body) as response,
        ):
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_ENROLLMENT_BYTES:
                    break
    except (httpx.ReadError, httpx.ReadTimeout, httpx.RemoteProtocolError):
        directory.sent_log.add_entry(log_kind, len(body))  # Only the response was lost.
        raise
    directory.sent_log.add_entry(log_kind, len(body))
    response.headers.pop("content-encoding", None)  # `content` is decoded already.
    return httpx.Response(
        response.status_code, headers=response.headers, content=content, request=response.request
    )
