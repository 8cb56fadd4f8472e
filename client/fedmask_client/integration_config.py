"""The settings `notify` and `mqtt`. Their URLs contain secrets, which no error quotes."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from fedmask.vision.urls import parse_camera_url

MAX_NOTIFY_URLS = 20

_MQTT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_TOPIC = re.compile(r"[A-Za-z0-9_.-]{1,64}(/[A-Za-z0-9_.-]{1,64}){0,7}")
# A comma may also separate the recipients within one URL.
_URL_SEPARATOR = re.compile(r"[\s,]+(?=[a-z][a-z0-9]*://)", re.I)


@dataclass(frozen=True, kw_only=True)
class BrokerAddress:
    """The parts of an `mqtt` URL. `base_topic` is its path, and may be empty."""

    host: str
    port: int
    uses_tls: bool
    user_name: str
    password: str = field(repr=False)
    base_topic: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `mqtt://user:password@host:port/topic`, whose password may be unescaped."""
        url = parse_camera_url(text.strip("'\""))
        parts = urlsplit(url.location if url else "")
        if parts.scheme not in _MQTT_PORTS or not parts.hostname or parts.query or parts.fragment:
            raise ValueError(
                "expected mqtt:// or mqtts://, then [USER:PASSWORD@]HOST[:PORT][/TOPIC]"
            )
        base_topic = parts.path.strip("/")
        return cls(
            host=parts.hostname,
            port=parts.port or _MQTT_PORTS[parts.scheme],
            uses_tls=parts.scheme == "mqtts",
            user_name=unquote(parts.username or ""),
            password=unquote(parts.password or ""),
            base_topic=base_topic and _validate_topic(base_topic),
        )


def _validate_topic(topic: str) -> str:
    if not _TOPIC.fullmatch(topic):
        raise ValueError("a topic has only letters, digits and . _ -, with / between its levels")
    return topic


def _validate_broker_url(text: str) -> str:
    BrokerAddress.parse(text)
    return text


def _split_urls(text: Any) -> list[str]:
    """Split URLs that are separated by spaces or commas, with or without a list's brackets."""
    if isinstance(text, list | tuple):
        return list(text)
    content = str(text or "").strip("'\" ")
    if content.startswith("["):
        content = content[1:].removesuffix("]").strip()
    urls = _URL_SEPARATOR.split(content) if content else []
    if not all(re.match(r"[a-z][a-z0-9]*://", url, re.I) for url in urls):
        raise ValueError("expected URLs such as discord://ID/TOKEN, separated by spaces or commas")
    return urls


BrokerUrl = Annotated[str, AfterValidator(_validate_broker_url)]
Topic = Annotated[str, AfterValidator(_validate_topic)]
NotifyUrls = Annotated[list[str], Field(max_length=MAX_NOTIFY_URLS), BeforeValidator(_split_urls)]
