"""A real MQTT broker on loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import closing, contextmanager

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.waiting import wait_until

MOSQUITTO_PATH = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
USER_NAME = "site"
PASSWORD = "s3cret@#/:%"


class Broker:
    """Mosquitto with a plain port and a TLS port, which both need `PASSWORD`."""

    def __init__(self, directory, certificate):
        self.port = find_free_port()
        self.tls_port = find_free_port()
        password_path = directory / "passwords"
        subprocess.run(
            ["mosquitto_passwd", "-c", "-b", password_path, USER_NAME, PASSWORD], check=True
        )
        self._config_path = directory / "mosquitto.conf"
        self._config_path.write_text(
            # Started as root, it would change to a user who cannot read `directory`.
            f"user root\nlog_dest none\nset_tcp_nodelay true\npassword_file {password_path}\n"
            f"listener {self.port} 127.0.0.1\nlistener {self.tls_port} 127.0.0.1\n"
            f"certfile {certificate.path}\nkeyfile {certificate.key_path}\n"
        )

    def start(self):
        self._process = subprocess.Popen([MOSQUITTO_PATH, "-c", self._config_path])
        wait_until(self._is_listening)

    def stop(self):
        """Kill the broker, which loses its retained messages."""
        self._process.kill()
        self._process.wait()

    def read_retained_messages(self):
        """Return the payloads, by topic, that a new subscriber receives."""
        messages = {}
        acknowledgments = []
        client = Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set(USER_NAME, PASSWORD)
        client.on_message = lambda *arguments: messages.update(
            {arguments[2].topic: arguments[2].payload.decode()}
        )
        client.on_unsubscribe = lambda *_: acknowledgments.append(True)
        client.connect("127.0.0.1", self.port)
        client.subscribe("#")
        client.unsubscribe("#")
        while not acknowledgments:
            assert client.loop() == 0
        client.disconnect()
        return messages

    def _is_listening(self):
        assert self._process.poll() is None, "mosquitto exited"
        with closing(socket.socket()) as connection:
            return connection.connect_ex(("127.0.0.1", self.tls_port)) == 0


@contextmanager
def run_broker(directory, certificate):
    """Run Mosquitto during the block, with its files in `directory`."""
    broker = Broker(directory, certificate)
    broker.start()
    try:
        yield broker
    finally:
        broker.stop()
