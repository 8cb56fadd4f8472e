"""plotly.js, read from the `plotly` distribution, whose Python modules are never imported."""

import gzip
from functools import cache
from http import HTTPStatus
from importlib.metadata import distribution
from pathlib import Path

from fastapi import Request, Response

from fedmask.web.pages import PRIVACY_HEADERS

_DISTRIBUTION_NAME = "plotly"
_BUNDLE_PATH = "plotly/package_data/plotly.min.js"
_GZIP_LEVEL = 6
# The page requests the bundle with its version in the URL, so an upgrade bypasses the cache.
_HEADERS = PRIVACY_HEADERS | {
    "Cache-Control": "private, max-age=31536000, immutable",
    "Vary": "Accept-Encoding",
}


@cache
def get_chart_library_version() -> str:
    """Return the version of the installed distribution."""
    return distribution(_DISTRIBUTION_NAME).version


def get_chart_library(request: Request) -> Response:
    """Respond with the bundle, compressed if `request` accepts gzip."""
    if "gzip" in request.headers.get("accept-encoding", ""):
        headers = _HEADERS | {"Content-Encoding": "gzip"}
        return Response(_compress_bundle(), HTTPStatus.OK, headers, "text/javascript")
    return Response(_read_bundle(), HTTPStatus.OK, _HEADERS, "text/javascript")


def _read_bundle() -> bytes:
    return Path(str(distribution(_DISTRIBUTION_NAME).locate_file(_BUNDLE_PATH))).read_bytes()


@cache
def _compress_bundle() -> bytes:
    return gzip.compress(_read_bundle(), _GZIP_LEVEL)
