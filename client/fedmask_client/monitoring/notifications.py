"""Delivering an alert to the `webhook` and to each `notify` URL."""

import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from fedmask.common.errors import NetworkError
from fedmask.common.logging import logger
from fedmask_client.config import SiteConfig
from fedmask_client.monitoring.notify_services import create_service, send_text
from fedmask_client.monitoring.webhook import post_json, serialize_alert
from fedmask_client.storage.directory import SiteDirectory

REQUEST_TIMEOUT_SECONDS = 10
RETRY_INTERVAL_SECONDS = 60

_MAX_RETRY_SECONDS = 3600


class Recipient(NamedTuple):
    """A secret URL, and its position in `notify` from 1. That of the webhook is None."""

    url: str
    number: int | None


class _PendingAlert(NamedTuple):
    payload: Mapping[str, Any]
    expiry_time: float


# What only some recipients have missed, by recipient, camera and whether it is about the rate.
# It is not stored, so that no count outlives `forget` on the disk.
_pending_alerts: dict[tuple[Recipient, str | None, bool], _PendingAlert] = {}
_delivery_lock = threading.Lock()


def list_recipients(config: SiteConfig) -> list[Recipient]:
    """Return the webhook, if there is one, and the `notify` URLs."""
    webhooks = [Recipient(config.webhook, None)] if config.webhook else []
    return webhooks + [Recipient(url, number) for number, url in enumerate(config.notify, 1)]


def has_recipients(config: SiteConfig) -> bool:
    """Return whether an alert would go anywhere."""
    return bool(list_recipients(config))


def check_recipients(config: SiteConfig) -> None:
    """Raise `ConfigError` for an invalid `notify` URL. Nothing is contacted."""
    for url, number in list_recipients(config):
        if number:
            create_service(url, number)


def deliver_alert(
    directory: SiteDirectory,
    config: SiteConfig,
    payload: Mapping[str, Any],
    request_timeout: float = REQUEST_TIMEOUT_SECONDS,
) -> bool:
    """Send the JSON `payload`, or its `text`, to every recipient. Return whether any received it.

    If none did, the caller tries again. Otherwise `retry_alerts` does, for those that failed.
    """
    recipients = list_recipients(config)
    subject = (payload.get("camera"), payload.get("kind") == "low_mask_rate")
    with _delivery_lock:
        failed_recipients = []
        for recipient in recipients:
            _pending_alerts.pop((recipient, *subject), None)  # This alert supersedes it.
            if not _try_sending(directory, recipient, payload, request_timeout):
                failed_recipients.append(recipient)
        if failed_recipients == recipients:
            return False
        alert = _PendingAlert(payload, time.monotonic() + _MAX_RETRY_SECONDS)
        _pending_alerts.update({(recipient, *subject): alert for recipient in failed_recipients})
    return True


def retry_alerts(directory: SiteDirectory, config: SiteConfig) -> None:
    """Send each recipient the alerts that it has missed, up to its first failure."""
    reachable_recipients = set(list_recipients(config))
    with _delivery_lock:
        for key, alert in list(_pending_alerts.items()):
            recipient = key[0]
            if time.monotonic() > alert.expiry_time:
                del _pending_alerts[key]
            elif recipient in reachable_recipients:
                if _try_sending(directory, recipient, alert.payload, REQUEST_TIMEOUT_SECONDS):
                    del _pending_alerts[key]
                else:
                    reachable_recipients.remove(recipient)


def send_alert(
    directory: SiteDirectory, recipient: Recipient, payload: Mapping[str, Any], timeout: float
) -> None:
    """Record `payload` in the sent log and send it to `recipient`, or raise `NetworkError`."""
    if recipient.number is None:
        body = serialize_alert(recipient.url, payload)
        directory.sent_log.add_entry("webhook", len(body))
        post_json(recipient.url, body, timeout)
    else:
        service = create_service(recipient.url, recipient.number)
        directory.sent_log.add_entry("notification", len(payload["text"].encode()))
        send_text(service, recipient.number, payload["text"])


def _try_sending(
    directory: SiteDirectory, recipient: Recipient, payload: Mapping[str, Any], timeout: float
) -> bool:
    try:
        send_alert(directory, recipient, payload, timeout)
    except NetworkError as error:
        logger.warning("%s", error)
        return False
    return True
