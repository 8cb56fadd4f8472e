"""Sending an alert's text to a `notify` URL through Apprise, which is imported only if one is set.

The URLs contain tokens, so messages name a URL by its position and its service.
"""

import logging
import re
from typing import TYPE_CHECKING

from fedmask.common.errors import ConfigError, NetworkError

if TYPE_CHECKING:
    from apprise import NotifyBase

_STATUS_IN_LOG = re.compile(r"error=(\d{3})\b")


def create_service(url: str, number: int) -> "NotifyBase":
    """Parse the `number`th URL of `notify`, without contacting it, or raise `ConfigError`."""
    from apprise import Apprise, AppriseAsset  # noqa: PLC0415 - takes a second and 40 MB

    logging.getLogger("apprise").propagate = False  # Its messages quote URLs and tokens.
    asset = AppriseAsset(
        app_id="fedmask",
        app_desc="fedmask",
        # By default, messages make the chat service or its users load icons from GitHub.
        app_url="",
        image_url_mask="",
        image_url_logo="",
        http_redirects=False,
        async_mode=False,
    )
    service = Apprise.instantiate(url, asset=asset)
    if service is None:
        raise ConfigError(
            f"notify: URL {number} is not valid for any service that Apprise supports",
            "paste the service's whole webhook URL, or use webhook= for a server of your own",
        )
    return service


def send_text(service: "NotifyBase", number: int, text: str) -> None:
    """Send `text` to the `number`th service of `notify`, or raise `NetworkError`."""
    from apprise import Apprise, NotifyFormat, NotifyType  # noqa: PLC0415

    result = Apprise(service).notify(
        text,
        notify_type=NotifyType.WARNING,
        body_format=NotifyFormat.TEXT,
        log_level=logging.WARNING,
    )
    if not result:
        status = _STATUS_IN_LOG.search(" ".join(entry.message for entry in result.logs()))
        outcome = f"responded with status {status[1]}" if status else "did not accept the alert"
        raise NetworkError(
            f"notify: URL {number} ({service.service_name}) {outcome}",
            "check the URL and the network",
        )
