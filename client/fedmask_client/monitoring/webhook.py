"""Posting an alert's JSON to the `webhook` URL, which is a secret and is in no message."""

import json
import re
from collections.abc import Mapping
from typing import Any

import httpx

from fedmask.common.errors import NetworkError
from fedmask.common.http_client import create_http_client
from fedmask.common.logging import logger

_DISCORD_PATH = re.compile(r"/api(/v\d+)?/webhooks/\d+/[\w-]+/?")
_TEAMS_WORKFLOW_PATH = re.compile(r".*/workflows/[\w-]+/triggers/manual/paths/invoke/?")


def serialize_alert(url: str, payload: Mapping[str, Any]) -> str:
    """Return `payload` as JSON, with the keys that the chat service at `url` needs to show it.

    Slack and Mattermost show `text`. Discord rejects a message without `content`, and a Teams
    workflow accepts one without a card, but shows nothing.
    """
    path = httpx.URL(url).path
    document = dict(payload)
    if _DISCORD_PATH.fullmatch(path):
        document |= {"content": payload["text"], "allowed_mentions": {"parse": []}}
    elif _TEAMS_WORKFLOW_PATH.fullmatch(path):
        card = {
            "type": "AdaptiveCard",
            "version": "1.2",
            "body": [{"type": "TextBlock", "text": payload["text"], "wrap": True}],
        }
        attachment = {
            "contentType": "application/vnd.microsoft.card.adaptive",
            "contentUrl": None,
            "content": card,
        }
        document |= {"type": "message", "attachments": [attachment]}
    return json.dumps(document)


def post_json(url: str, body: str, timeout: float) -> None:
    """Post `body`, or raise `NetworkError` if it has not been delivered."""
    headers = {"Content-Type": "application/json"}
    try:
        # Streaming leaves the response body, which may be of any size, unread.
        with (
            create_http_client(timeout=timeout) as client,
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            if not response.is_success:
                raise NetworkError(f"The webhook responded with status {response.status_code}")
    except httpx.ProxyError as error:
        raise NetworkError(f"The webhook failed: {error}") from None
    except httpx.ReadTimeout:
        # The request has probably arrived, and a retry would duplicate it.
        logger.warning("The webhook failed (ReadTimeout)")
    except httpx.HTTPError as error:
        raise NetworkError(f"The webhook failed ({type(error).__name__})") from None
