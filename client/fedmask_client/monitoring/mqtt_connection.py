"""One connection to an MQTT broker. It has no thread: its owner calls `exchange_packets`."""

import ssl
import time
from collections.abc import Callable

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from fedmask.common.errors import NetworkError
from fedmask_client.integration_config import BrokerAddress
from fedmask_client.monitoring.home_assistant import OFFLINE

_TIMEOUT_SECONDS = 10
_KEEP_ALIVE_SECONDS = 60
_SELECT_TIMEOUT_SECONDS = 0.1


class MqttConnection:
    """Connects to `address`. The broker sets `availability_topic` to `OFFLINE` if it breaks.

    Each method raises `NetworkError`, after which the connection must be closed.
    """

    def __init__(
        self,
        address: BrokerAddress,
        *,
        client_id: str,
        availability_topic: str,
        tls_context: ssl.SSLContext | None,
    ) -> None:
        self._retained_topics: set[str] = set()
        self._address = address
        self._connect_result: ReasonCode | None = None
        self._is_acknowledged = False
        self._client = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        self._client.connect_timeout = _TIMEOUT_SECONDS
        self._client.on_connect = self._record_connect_result
        self._client.on_message = self._record_message
        self._client.on_unsubscribe = self._record_acknowledgment
        self._client.will_set(availability_topic, OFFLINE, qos=1, retain=True)
        if address.user_name:
            self._client.username_pw_set(address.user_name, address.password)
        if tls_context:
            self._client.tls_set_context(tls_context)

    def connect(self) -> None:
        """Open the connection, and wait until the broker accepts it."""
        try:
            self._client.connect(self._address.host, self._address.port, _KEEP_ALIVE_SECONDS)
        except ssl.SSLCertVerificationError as error:
            raise self._create_error(
                f"its certificate is not trusted ({error.verify_message.rstrip('.')})",
                "use the host name in the certificate, and set mqtt_ca_file to its authority",
            ) from None
        except ssl.SSLError:
            raise self._create_error(
                "the TLS handshake failed", "check that this port serves TLS"
            ) from None
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or "no answer"
            raise self._create_error(f"cannot connect ({reason})") from None
        self._exchange_until(self._client.is_connected)

    def list_retained_topics(self, topic_filter: str) -> set[str]:
        """Return the topics that match `topic_filter` and have a retained message."""
        self._retained_topics = set()
        self._is_acknowledged = False
        self._client.subscribe(topic_filter)
        self._client.unsubscribe(topic_filter)  # The broker sends the retained messages first.
        self._exchange_until(lambda: self._is_acknowledged)
        return self._retained_topics

    def publish(self, topic: str, payload: str) -> None:
        """Publish a retained message and wait for the broker. An empty `payload` deletes it."""
        message = self._client.publish(topic, payload, qos=1, retain=True)
        if message.rc != MQTTErrorCode.MQTT_ERR_SUCCESS:
            raise self._create_error("the connection was lost")
        self._exchange_until(message.is_published)

    def exchange_packets(self, timeout: float = 0) -> None:
        """Send and receive what is due, including keep-alive pings."""
        result = self._client.loop(timeout)
        if self._connect_result is not None and self._connect_result.is_failure:
            raise self._create_error(
                f"refused the connection ({self._connect_result})",
                "check the user name and password in mqtt=",
            )
        if result != MQTTErrorCode.MQTT_ERR_SUCCESS:
            raise self._create_error("the connection was lost")

    def close(self) -> None:
        """Close the socket without a DISCONNECT packet, so that the broker publishes `OFFLINE`."""
        if connection := self._client.socket():
            connection.close()

    def _exchange_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise self._create_error("timed out")
            self.exchange_packets(_SELECT_TIMEOUT_SECONDS)

    def _create_error(
        self, cause: str, remedy: str = "check the broker, and the address in mqtt="
    ) -> NetworkError:
        return NetworkError(
            f"MQTT broker {self._address.host}:{self._address.port}: {cause}", remedy
        )

    def _record_connect_result(
        self, _client: Client, _data: object, _flags: object, result: ReasonCode, _props: object
    ) -> None:
        self._connect_result = result

    def _record_message(self, _client: Client, _data: object, message: MQTTMessage) -> None:
        self._retained_topics.add(message.topic)

    def _record_acknowledgment(self, *_: object) -> None:
        self._is_acknowledged = True
