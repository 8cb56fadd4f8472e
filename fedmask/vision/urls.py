"""Parsing camera URLs, whose passwords must reach the camera and no other host or output.

Users paste passwords unescaped, before the host or into the path or query, so any `@` may be the
one that ends the credentials. A wrong choice would send a password to a host named by a part of
it. Each choice is therefore checked, and a URL that stays ambiguous is rejected.
"""

import ipaddress
import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from fedmask.common.errors import ConfigError

MAX_URL_LENGTH = 4000  # FFmpeg truncates a URL at 4,096 bytes.
REDACTED = "***"

_MAX_PORT = 65535
_SCHEME = re.compile(r"[a-z][a-z0-9+]+://", re.I)
_LOCATION = re.compile(
    r"(?P<host>\[[\w:.%-]+\]|(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<resource>[/?].*)?",
    re.S,
)
# A slash alone is no proof if a password follows, as in `domain/user:password`.
_PATH_IN_USER_NAME = re.compile(r"[^:/?]*(?:\?|/[^:]*(?:[?=]|\Z))")
_CREDENTIAL_PARAMETER = re.compile(
    r"[^/?]*[/?].*(?:user|usr|login|account|mail|pass|pwd|token|auth|secret)[a-z_]{0,12}=",
    re.I | re.S,
)
_QUERY_PARAMETER = re.compile(r"[^@]*\?[\w.-]+=")
_PATH_VALUE = re.compile(r"(=|%3d).*", re.I | re.S)
_PATH_CREDENTIALS = re.compile(r"(?<=/)[^/]*(?:[:@]|%3a|%40).*", re.I | re.S)


class CameraUrlError(ConfigError):
    """A URL has no valid host, or several possible ones. The message quotes only its scheme."""


class CameraUrl(NamedTuple):
    """A URL in two forms: `location` for FFmpeg, and `redacted`, without credentials or query."""

    location: str
    redacted: str


class _Interpretation(NamedTuple):
    """One way to split a URL after its scheme. `resource` is the path and the query."""

    userinfo: str
    host: str
    port: str | None
    resource: str


def parse_camera_url(text: str) -> CameraUrl | None:
    """Parse a URL whose credentials may be unescaped. Return None if `text` is not a URL.

    Raises:
        CameraUrlError: The URL is too long, or its host is invalid or ambiguous.
    """
    match = _SCHEME.match(text)
    if not match:
        return None
    scheme = match[0].lower()
    subject = f"the {scheme.removesuffix('://')} URL"
    if len(text) > MAX_URL_LENGTH:
        raise CameraUrlError(f"{subject} has more than {MAX_URL_LENGTH:,} characters")
    interpretations = _list_interpretations(text[match.end() :])
    if not interpretations:
        raise CameraUrlError(
            f"{subject} has no valid host and port",
            "write it on one line as SCHEME://USER:PASSWORD@HOST:PORT/PATH",
        )
    url = _select_interpretation(interpretations)
    if url is None:
        raise CameraUrlError(
            f"{subject}'s host is ambiguous",
            "before the host write / as %2F and ? as %3F, and after it write @ as %40",
        )
    credentials = f"{_escape_userinfo(url.userinfo)}@" if url.userinfo else ""
    authority = f"{url.host}:{url.port}" if url.port else url.host
    return CameraUrl(
        location=scheme + credentials + authority + url.resource,
        redacted=scheme + authority + _redact_resource(url.resource),
    )


def _list_interpretations(text: str) -> list[_Interpretation]:
    """List the valid splits of `text`, from the shortest credentials to the longest."""
    interpretations = []
    for host_index in [0, *(match.end() for match in re.finditer("@", text))]:
        userinfo = text[:host_index].removesuffix("@")
        if _PATH_IN_USER_NAME.match(userinfo) or _CREDENTIAL_PARAMETER.match(userinfo):
            break  # This @ and all later ones are in the path or the query.
        match = _LOCATION.fullmatch(text, host_index)
        if not match or not match[0].isprintable() or int(match["port"] or 0) > _MAX_PORT:
            continue
        host = match["host"]
        if host.startswith("[") and not _is_literal_host(host):
            continue
        interpretations.append(
            _Interpretation(userinfo, host, match["port"], match["resource"] or "")
        )
        if _is_literal_host(host):
            break
    return interpretations


def _select_interpretation(interpretations: list[_Interpretation]) -> _Interpretation | None:
    """Return the only plausible one of `interpretations`, or None."""
    first, last = interpretations[0], interpretations[-1]
    if first is last:
        return first
    # As in `camera.example/video?id=a@b`.
    is_first_plausible = bool(_QUERY_PARAMETER.match(first.resource))
    # As in `me:p@ss/word@10.0.0.5/video`, where `ss` is a bare word.
    is_last_plausible = (
        (bool(last.port) or _is_literal_host(last.host))
        and "/" not in last.userinfo.partition(":")[0]
        and not any(other.port or "." in other.host for other in interpretations[:-1])
    )
    if is_first_plausible == is_last_plausible:
        return None
    return first if is_first_plausible else last


def _is_literal_host(host: str) -> bool:
    """Return whether `host` is an IP address or `localhost`, and so no part of a password."""
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return True


def _escape_userinfo(userinfo: str) -> str:
    """Percent-encode `user:password`. Escapes that are already there keep their meaning."""
    return ":".join(
        quote(unquote(part, errors="surrogateescape"), safe="", errors="surrogateescape")
        for part in userinfo.split(":", 1)
    )


def _redact_resource(resource: str) -> str:
    """Drop the query, and the path from its first value or `user:password@` segment on."""
    path = re.split("[?#]", resource, maxsplit=1)[0]
    return _PATH_CREDENTIALS.sub(REDACTED, _PATH_VALUE.sub(rf"\1{REDACTED}", path))
