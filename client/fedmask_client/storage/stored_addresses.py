"""Correcting camera URLs that were stored while the last `@` always ended the credentials.

`http://camera/video?user=a@b&pwd=c@d` was stored with the host `d`, and all before it escaped as
credentials. Unescaping them restores what the user typed.
"""

import re
from typing import NamedTuple
from urllib.parse import unquote

from fedmask.vision.urls import REDACTED, CameraUrl, CameraUrlError, parse_camera_url

_STORED_URL = re.compile(r"(?P<scheme>\w+://)(?:(?P<userinfo>[^/?@]*)@)?(?P<rest>.*)", re.S)
_SNAPSHOT_URL = re.compile(r"https?://.*\.(jpe?g|png|bmp|webp)(\?.*)?", re.I | re.S)


class CheckedUrl(NamedTuple):
    """The URL to store from now on, and a warning for the user if its host was or may be wrong."""

    url: CameraUrl
    warning: str | None


def check_stored_url(location: str, *, has_counts: bool) -> CheckedUrl:
    """Parse `location` again as it was typed.

    An ambiguous URL is kept if the camera `has_counts`, which shows that its host is right.
    Otherwise it is stored as typed, and no reader opens it.
    """
    match = _STORED_URL.fullmatch(location)
    assert match
    scheme, userinfo, rest = match.groups()
    # A % is escaped again, so that parsing does not decode the password a second time.
    unescaped = unquote(userinfo or "", errors="surrogateescape").replace("%", "%25")
    typed_text = f"{scheme}{unescaped}@{rest}" if userinfo else location
    stored_url = _try_parse(location)
    typed_url = _try_parse(typed_text)
    if stored_url and (typed_url == stored_url or (has_counts and not typed_url)):
        return CheckedUrl(stored_url, None)
    if typed_url:
        warning = (
            f"its address is now {typed_url.redacted}. An earlier fedmask took a part of it for "
            "the host, and may have sent the password there; change the camera's password"
        )
        return CheckedUrl(typed_url, warning if userinfo else None)
    warning = "its host is invalid or ambiguous, and is not contacted; use `edit-camera --url`"
    return CheckedUrl(CameraUrl(typed_text, scheme + REDACTED), warning)


def is_snapshot_url(location: str) -> bool:
    """Return whether `location` names a still image, which was once read as a recording."""
    return bool(_SNAPSHOT_URL.fullmatch(location))


def _try_parse(text: str) -> CameraUrl | None:
    try:
        return parse_camera_url(text)
    except CameraUrlError:
        return None
