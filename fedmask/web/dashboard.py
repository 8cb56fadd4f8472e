"""A dashboard and its Prometheus metrics, on loopback and protected by a token."""

import secrets
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import Literal, override

from fastapi import Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException
from starlette.middleware.trustedhost import TrustedHostMiddleware

from fedmask.common.errors import ConfigError, FedmaskError, NetworkError
from fedmask.common.users import OWNER, Role, User
from fedmask.storage.state_directory import StateDirectory
from fedmask.web.access import CurrentUser, allow_role, get_minimum_role
from fedmask.web.chart_library import get_chart_library, get_chart_library_version
from fedmask.web.listeners import LOOPBACK_ADDRESS, open_listener
from fedmask.web.pages import PRIVACY_HEADERS, create_error_response, load_template, render_page

_ANY_FREE_PORT = 0
_METRICS_PATH = "/metrics"


class _CallbackCollector(Collector):
    def __init__(self, collect_metrics: Callable[[], Iterable[Metric]]) -> None:
        self._collect_metrics = collect_metrics

    @override
    def collect(self) -> Iterable[Metric]:
        return self._collect_metrics()


def create_dashboard_app(
    directory: StateDirectory,
    role: Literal["server", "client"],
    collect_metrics: Callable[[], Iterable[Metric]],
    find_user: Callable[[str], User | None] = lambda _token: None,
) -> FastAPI:
    """Create an app that serves `role`'s `page.html` at `/`, the chart library and `/metrics`.

    Every route requires a token, as the `token` query parameter or as a bearer token: the
    directory's current dashboard token, or one that `find_user` maps to a user with the route's
    minimum role (see `allow_role`). It is never a cookie, which a browser would send to every other
    port of the host, and with cross-site requests. `/metrics` also accepts the metrics token.
    """

    def authorize_request(request: Request, response: Response) -> None:
        bearer_token = request.headers.get("authorization", "").removeprefix("Bearer ")
        token = request.query_params.get("token", bearer_token)
        valid_tokens = _read_tokens(directory, for_metrics=request.scope["path"] == _METRICS_PATH)
        is_owner = any(
            secrets.compare_digest(token.encode(), valid.encode()) for valid in valid_tokens
        )
        user = OWNER if is_owner else _authenticate_user(find_user, token)
        if user is None:
            raise HTTPException(
                HTTPStatus.UNAUTHORIZED,
                "The token is missing, wrong or has been replaced. Ask the administrator for a "
                f"new link, or open the one that `fedmask {role} status DIR` prints.",
            )
        minimum_role = get_minimum_role(request)
        if not user.has_role(minimum_role):
            raise HTTPException(
                HTTPStatus.FORBIDDEN,
                f"This requires the role {minimum_role}, but {user.name} has the role {user.role}.",
            )
        request.state.user = user
        if request.method != "GET" and _is_cross_origin(request):
            raise HTTPException(HTTPStatus.FORBIDDEN, "Cross-origin requests are not allowed.")
        response.headers.update(PRIVACY_HEADERS)

    app = FastAPI(openapi_url=None, dependencies=[Depends(authorize_request)])
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK_ADDRESS, "localhost"])
    template = load_template(f"fedmask_{role}.dashboard", "page.html")

    @app.exception_handler(HTTPException)
    def handle_http_error(request: Request, error: HTTPException) -> Response:
        return create_error_response(request, HTTPStatus(error.status_code), error.detail)

    @app.exception_handler(FedmaskError)
    def handle_error(request: Request, error: FedmaskError) -> Response:
        is_user_error = isinstance(error, ConfigError)
        status = HTTPStatus.BAD_REQUEST if is_user_error else HTTPStatus.INTERNAL_SERVER_ERROR
        return create_error_response(request, status, str(error))

    @app.get("/")
    @allow_role(Role.VIEWER)
    def get_page(user: CurrentUser) -> Response:
        return render_page(
            template,
            chart_library_version=get_chart_library_version(),
            user=user,
            user_roles=list(filter(user.has_role, Role)),
        )

    @app.get(_METRICS_PATH)
    def get_metrics() -> Response:
        content = generate_latest(_CallbackCollector(collect_metrics))
        return Response(content, headers=PRIVACY_HEADERS, media_type=CONTENT_TYPE_LATEST)

    app.get("/plotly.js")(allow_role(Role.VIEWER)(get_chart_library))
    return app


def open_dashboard_listener(directory: StateDirectory, port: int | None) -> socket.socket:
    """Listen on loopback, and record the port for `status`.

    Without `port`, the previous run's port is reused if it is free, so that bookmarks stay valid.
    """
    listener = None
    if not port:
        with suppress(NetworkError):
            listener = open_listener(LOOPBACK_ADDRESS, directory.activity.get_dashboard_port())
    if listener is None:
        listener = open_listener(LOOPBACK_ADDRESS, port or _ANY_FREE_PORT)
    directory.activity.set_dashboard_port(listener.getsockname()[1])
    return listener


def _read_tokens(directory: StateDirectory, *, for_metrics: bool) -> list[str]:
    try:
        if for_metrics and (metrics_token := directory.metrics_token):
            return [directory.dashboard_token, metrics_token]
        return [directory.dashboard_token]
    except (FedmaskError, OSError):
        # The request is not authorized yet, so the message omits the directory's path.
        raise HTTPException(
            HTTPStatus.SERVICE_UNAVAILABLE,
            "`page.token` is empty or unreadable. Write a long random token into it.",
        ) from None


def _authenticate_user(find_user: Callable[[str], User | None], token: str) -> User | None:
    try:
        return find_user(token)
    except (FedmaskError, OSError):
        # The request is not authorized yet, so the message omits the database's path.
        raise HTTPException(
            HTTPStatus.SERVICE_UNAVAILABLE,
            "The users cannot be read. Ask the administrator to run `fedmask client doctor DIR`.",
        ) from None


def _is_cross_origin(request: Request) -> bool:
    """Check `Sec-Fetch-Site`, or an older browser's `Origin`. Other clients send neither."""
    if fetch_site := request.headers.get("sec-fetch-site"):
        return fetch_site != "same-origin"
    own_origin = f"{request.url.scheme}://{request.url.netloc}"
    return request.headers.get("origin", own_origin) != own_origin
