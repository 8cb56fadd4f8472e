"""HTML pages, error responses and downloads, with the headers that keep them private."""

import secrets
from http import HTTPStatus

from fastapi import Request
from fastapi.responses import HTMLResponse, PlainTextResponse, Response
from jinja2 import ChoiceLoader, Environment, PackageLoader, Template

PRIVACY_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
"""A route that returns its own `Response` must add these. Other routes get them automatically."""

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'; "
    "connect-src 'self'; img-src data: blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
_SHARED_PACKAGE = "fedmask.web"


def load_template(package: str, name: str) -> Template:
    """Load `name` from `package`. It may include the files of that package and of this one."""
    loader = ChoiceLoader([PackageLoader(package, "."), PackageLoader(_SHARED_PACKAGE, ".")])
    return Environment(loader=loader, autoescape=True).get_template(name)


def render_page(template: Template, **values: object) -> Response:
    """Render `template` with `values`, and with the `nonce` that its scripts need to run."""
    nonce = secrets.token_urlsafe()
    policy = _CONTENT_SECURITY_POLICY.format(nonce=nonce)
    headers = PRIVACY_HEADERS | {"Content-Security-Policy": policy}
    return HTMLResponse(template.render(values, nonce=nonce), headers=headers)


def create_error_response(request: Request, status: HTTPStatus, message: str) -> Response:
    """Respond with `message`: as a page to a browser's navigation, and otherwise as plain text."""
    if "text/html" not in request.headers.get("accept", ""):
        return PlainTextResponse(message, status, PRIVACY_HEADERS)
    template = load_template(_SHARED_PACKAGE, "error.html")
    response = render_page(template, status=status, message=message)
    response.status_code = status
    return response


def create_csv_response(content: bytes, file_name: str) -> Response:
    """Respond with a CSV file, which a browser saves as `file_name`."""
    disposition = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(content, headers=PRIVACY_HEADERS | disposition, media_type="text/csv")
