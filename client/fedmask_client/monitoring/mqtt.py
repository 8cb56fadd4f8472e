"""Publishing each camera's state, counts and mask rate to an MQTT broker."""

import hashlib
import json
import math
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from fedmask.common.errors import ConfigError, NetworkError
from fedmask.common.logging import logger
from fedmask.common.periodic import PeriodicTask
from fedmask.common.schema import to_dict
from fedmask.vision.tls import find_trust_store
from fedmask_client.config import SiteConfig
from fedmask_client.integration_config import BrokerAddress
from fedmask_client.monitoring.home_assistant import ONLINE, SiteTopics, create_camera_id
from fedmask_client.monitoring.mqtt_connection import MqttConnection
from fedmask_client.monitoring.reports import RateSummary, estimate_recent_rates
from fedmask_client.status import list_camera_statuses
from fedmask_client.storage.counts import COUNT_COLUMNS
from fedmask_client.storage.directory import SiteDirectory

_PUBLISH_INTERVAL_SECONDS = 5
_SENT_LOG_INTERVAL_SECONDS = 3600
_SITE_HASH_LENGTH = 8


@contextmanager
def publish_to_broker(directory: SiteDirectory, config: SiteConfig) -> Iterator[None]:
    """Publish in the background during the block, if `mqtt` is set. Failures are retried."""
    if config.mqtt is None:
        yield
        return
    with (
        closing(MqttPublisher(directory, config)) as publisher,
        PeriodicTask(publisher.publish_changes).run_in_background(_PUBLISH_INTERVAL_SECONDS),
    ):
        yield


class MqttPublisher:
    """Keeps the broker's retained messages equal to the site's state.

    Raises:
        ConfigError: `mqtt_ca_file` is unusable.
    """

    def __init__(self, directory: SiteDirectory, config: SiteConfig) -> None:
        assert config.mqtt
        self._directory = directory
        self._window_minutes = config.alert.minutes
        self._address = BrokerAddress.parse(config.mqtt)
        self._tls_context = _create_tls_context(config) if self._address.uses_tls else None
        site_hash = hashlib.sha256(directory.state_path.name.encode()).hexdigest()
        site_hash = site_hash[:_SITE_HASH_LENGTH]
        self.topics = SiteTopics(
            base=self._address.base_topic or f"fedmask/{site_hash}",
            node_id=f"fedmask_{site_hash}",
            discovery_prefix=config.mqtt_discovery,
        )
        self._connection: MqttConnection | None = None
        # None stands for an unknown payload, from an earlier run.
        self._payloads_by_topic: dict[str, str | None] = {}
        self._unlogged_bytes = 0
        self._last_log_time = -math.inf

    def publish_changes(self) -> None:
        """Connect if necessary, publish what has changed, and delete removed cameras' topics."""
        try:
            connection = self._connection or self._connect()
            connection.exchange_packets()
            messages = self._build_messages()
            # Deletions go in reverse order, so that a state topic outlasts its discovery topics.
            deletions = dict.fromkeys(reversed(self._payloads_by_topic), "")
            for topic, payload in (deletions | messages).items():
                if payload != self._payloads_by_topic.get(topic):
                    self._unlogged_bytes += len(topic) + len(payload)
                    connection.publish(topic, payload)
            self._payloads_by_topic = dict(messages)
        except NetworkError:
            self._disconnect()
            raise
        if time.monotonic() - self._last_log_time > _SENT_LOG_INTERVAL_SECONDS:
            self._write_sent_log()

    def close(self) -> None:
        """Disconnect, which marks the site as offline."""
        self._disconnect()
        PeriodicTask(self._write_sent_log).run_once()

    def _connect(self) -> MqttConnection:
        connection = MqttConnection(
            self._address,
            client_id=self.topics.node_id,
            availability_topic=self.topics.availability,
            tls_context=self._tls_context,
        )
        self._connection = connection
        connection.connect()
        self._payloads_by_topic = {}
        for state_topic in connection.list_retained_topics(self.topics.get_state_topic("+")):
            camera_id = state_topic.split("/")[-2]
            topics = [state_topic, *self.topics.build_discovery_messages(camera_id, camera_id)]
            self._payloads_by_topic |= dict.fromkeys(topics)
        logger.info(
            "Publishing to %s/# at the MQTT broker %s", self.topics.base, self._address.host
        )
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _build_messages(self) -> dict[str, str]:
        summaries = estimate_recent_rates(self._directory, self._window_minutes, time.time())
        messages = {}
        for camera in list_camera_statuses(self._directory, is_running=True):
            camera_id = create_camera_id(camera.name)
            state = {"camera": camera.name, "state": camera.state, "minutes": self._window_minutes}
            messages[self.topics.get_state_topic(camera_id)] = json.dumps(
                state | _describe_counts(summaries.get(camera.name))
            )
            messages |= self.topics.build_discovery_messages(camera_id, camera.name)
        return messages | {self.topics.availability: ONLINE}

    def _write_sent_log(self) -> None:
        """Log all bytes since the last entry. An entry for each message would flood the log."""
        if self._unlogged_bytes:
            self._directory.sent_log.add_entry("mqtt", self._unlogged_bytes)
            self._unlogged_bytes = 0
            self._last_log_time = time.monotonic()


def _describe_counts(summary: RateSummary | None) -> dict[str, object]:
    return {
        **{column: getattr(summary, column) if summary else 0 for column in COUNT_COLUMNS},
        "mask_rate": summary.mask_rate if summary else None,
        "estimate": to_dict(summary.estimate) if summary and summary.estimate else None,
    }


def _create_tls_context(config: SiteConfig) -> ssl.SSLContext:
    path = config.mqtt_ca_file or find_trust_store()
    try:
        context = ssl.create_default_context(cafile=path)
    except OSError:
        raise ConfigError(
            f"{path}: cannot be read as certificates", "set mqtt_ca_file to a PEM file"
        ) from None
    # Authorities made by following Mosquitto's manual lack the key usage that strict mode needs.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
