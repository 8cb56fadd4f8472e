"""Detecting a leak of the test cameras' password."""

from urllib.parse import quote

from tests.helpers.rtsp import PASSWORD


def contains_password(text):
    """Return whether `text` has the test cameras' password, escaped or not, or a part of it."""
    return any(secret in text for secret in (PASSWORD, quote(PASSWORD, safe=""), "ss#"))
