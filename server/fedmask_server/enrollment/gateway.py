"""The ASGI app on the public port. It passes only enrollment and enrolled sites' Fleet calls."""

from http import HTTPStatus

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fedmask.federation.enrollment import ENROLLMENT_PATH, MAX_ENROLLMENT_BYTES
from fedmask.federation.errors import HttpErrorCode
from fedmask.flower.fleet_api import MAX_REQUEST_BYTES, FleetPath
from fedmask.flower.superlink import SuperLink
from fedmask_server.enrollment.routes import ENROLLMENT_HANDLERS, create_error_response
from fedmask_server.storage.directory import ServerDirectory

_MAX_BODY_BYTES_BY_PATH: dict[str, int] = {
    **dict.fromkeys(FleetPath, MAX_REQUEST_BYTES),
    **dict.fromkeys(ENROLLMENT_HANDLERS, MAX_ENROLLMENT_BYTES),
}


class Gateway:
    """Checks each request, and routes it to enrollment or to the SuperLink."""

    def __init__(self, directory: ServerDirectory, superlink: SuperLink) -> None:
        self._directory = directory
        self._superlink = superlink

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one HTTP request."""
        request = Request(scope, receive)
        response = self._check_headers(request) or await self._route_request(request)
        await response(scope, receive, send)

    async def _route_request(self, request: Request) -> Response:
        path = request.scope["path"]
        if path in ENROLLMENT_HANDLERS:
            return await run_in_threadpool(self._handle_enrollment, path, await request.body())
        return await self._superlink.handle_request(request)

    def _check_headers(self, request: Request) -> Response | None:
        """Return an error response for a request whose body must not be read."""
        path = request.scope["path"]
        if request.method != "POST" or path not in _MAX_BODY_BYTES_BY_PATH:
            return create_error_response(HTTPStatus.NOT_FOUND, HttpErrorCode.NOT_FOUND, "not found")
        if (
            path not in ENROLLMENT_HANDLERS
            and self._superlink.find_claimed_node(request.headers) is None
        ):
            return create_error_response(
                HTTPStatus.UNAUTHORIZED, HttpErrorCode.NOT_ENROLLED, "this key is not enrolled"
            )
        if "transfer-encoding" in request.headers:
            return create_error_response(
                HTTPStatus.LENGTH_REQUIRED,
                HttpErrorCode.LENGTH_REQUIRED,
                "Content-Length is required",
            )
        max_bytes = _MAX_BODY_BYTES_BY_PATH[path]
        if int(request.headers.get("content-length", 0)) > max_bytes:
            return create_error_response(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                HttpErrorCode.BODY_TOO_LARGE,
                f"the limit is {max_bytes} bytes",
            )
        return None

    def _handle_enrollment(self, path: str, body: bytes) -> Response:
        response = ENROLLMENT_HANDLERS[path](self._directory, body)
        if path == ENROLLMENT_PATH and response.status_code == HTTPStatus.OK:
            self._superlink.sync_clients(self._directory.sites.get_public_keys)
        return response
