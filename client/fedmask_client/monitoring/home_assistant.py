"""The MQTT topics of a site, and Home Assistant's discovery messages for its cameras."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from fedmask import __version__

ONLINE = "online"
OFFLINE = "offline"

_HASH_LENGTH = 8


def _describe_rate(name: str, field: str) -> dict[str, Any]:
    return {
        "name": name,
        "unit_of_measurement": "%",
        "state_class": "measurement",
        "suggested_display_precision": 0,
        # Home Assistant shows `None` as unknown.
        "value_template": (
            f"{{{{ (100 * value_json.estimate.{field}) | round(1) "
            "if value_json.estimate else None }}"
        ),
    }


def _describe_count(name: str, key: str) -> dict[str, Any]:
    return {
        "name": name,
        "unit_of_measurement": "people",
        "state_class": "measurement",
        "value_template": f"{{{{ value_json.{key} }}}}",
    }


_ENTITIES = {
    ("sensor", "mask_rate"): _describe_rate("Mask rate", "rate") | {"icon": "mdi:face-mask"},
    ("sensor", "mask_rate_low"): _describe_rate("Mask rate, lower bound", "low"),
    ("sensor", "mask_rate_high"): _describe_rate("Mask rate, upper bound", "high"),
    ("sensor", "no_mask"): _describe_count("No mask", "no_mask"),
    ("sensor", "mask"): _describe_count("Mask", "mask"),
    ("sensor", "incorrect"): _describe_count("Mask worn incorrectly", "incorrect"),
    ("sensor", "unsure"): _describe_count("Unsure", "unsure"),
    ("sensor", "state"): {
        "name": "State",
        "entity_category": "diagnostic",
        "value_template": "{{ value_json.state }}",
    },
    ("binary_sensor", "problem"): {
        "name": "Problem",
        "device_class": "problem",
        "entity_category": "diagnostic",
        "value_template": "{{ 'ON' if value_json.state == 'down' else 'OFF' }}",
    },
}


def create_camera_id(camera_name: str) -> str:
    """Return a distinct topic level for `camera_name`, in the characters that discovery allows."""
    camera_id = re.sub(r"[^A-Za-z0-9_-]", "_", camera_name)
    if camera_id == camera_name:
        return camera_id
    return f"{camera_id}-{hashlib.sha256(camera_name.encode()).hexdigest()[:_HASH_LENGTH]}"


@dataclass(frozen=True, kw_only=True)
class SiteTopics:
    """Where a site publishes.

    Attributes:
        base: The prefix of its own topics.
        node_id: Distinguishes it from other sites on the same broker.
        discovery_prefix: The prefix that Home Assistant subscribes to, or None for no discovery.
    """

    base: str
    node_id: str
    discovery_prefix: str | None

    @property
    def availability(self) -> str:
        """The topic that holds `ONLINE` or `OFFLINE`."""
        return f"{self.base}/available"

    def get_state_topic(self, camera_id: str) -> str:
        """Return the topic of a camera's state and counts."""
        return f"{self.base}/{camera_id}/state"

    def build_discovery_messages(self, camera_id: str, camera_name: str) -> dict[str, str]:
        """Return the payloads, by topic, that make a camera a device in Home Assistant."""
        if self.discovery_prefix is None:
            return {}
        device_id = f"{self.node_id}_{camera_id}"
        shared_keys = {
            "state_topic": self.get_state_topic(camera_id),
            "availability_topic": self.availability,
            "device": {"identifiers": [device_id], "name": camera_name, "manufacturer": "fedmask"},
            "origin": {"name": "fedmask", "sw_version": __version__},
        }
        return {
            f"{self.discovery_prefix}/{component}/{device_id}/{key}/config": json.dumps(
                {**entity, "unique_id": f"{device_id}:{key}", **shared_keys}
            )
            for (component, key), entity in _ENTITIES.items()
        }
