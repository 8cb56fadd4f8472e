"""Publishing to a real Mosquitto."""

import json
import re
from contextlib import closing

import pytest
from jinja2 import StrictUndefined, Template

from fedmask import Label
from fedmask.common.errors import ConfigError, NetworkError
from fedmask_client.cameras.health import CameraHealth, CameraState, write_health_file
from fedmask_client.monitoring.mqtt import MqttPublisher, publish_to_broker
from tests.helpers.mosquitto import MOSQUITTO_PATH, PASSWORD, USER_NAME, run_broker
from tests.helpers.site import make_camera_config, make_track_results
from tests.helpers.tls import create_certificate
from tests.helpers.waiting import wait_until

pytestmark = pytest.mark.skipif(not MOSQUITTO_PATH, reason="needs mosquitto")


@pytest.fixture
def authority(tmp_path):
    return create_certificate(tmp_path, None)


@pytest.fixture
def broker(tmp_path, authority):
    with run_broker(tmp_path, create_certificate(tmp_path, "127.0.0.1", authority)) as broker:
        yield broker


@pytest.fixture
def site(site_directory):
    store = site_directory.open_camera_store()
    for index, name in enumerate(["gate", "Tür 2"]):
        url = f"rtsp://127.0.0.1:1/{index}"
        store.add_camera(url, url, name, make_camera_config())
    return site_directory


def load_config(site, address, *overrides, scheme="mqtt", password=PASSWORD):
    return site.load_config([f"mqtt={scheme}://{USER_NAME}:{password}@{address}", *overrides])


def evaluate_entities(messages):
    """Return each discovered entity's value, by its device's name and its own."""
    values = {}
    unique_ids = set()
    for topic, payload in messages.items():
        if topic.startswith("homeassistant/"):
            assert re.fullmatch(r"homeassistant/\w+/[\w-]+/[\w-]+/config", topic, re.ASCII)
            entity = json.loads(payload)
            assert messages[entity["availability_topic"]] == "online"
            unique_ids.add(entity["unique_id"])
            template = Template(entity["value_template"], undefined=StrictUndefined)
            value = template.render(value_json=json.loads(messages[entity["state_topic"]]))
            values[entity["device"]["name"], entity["name"]] = value
    assert len(unique_ids) == len(values)
    return values


def test_discovered_entities_show_counts_and_states(site, broker):
    for label, count in [(Label.mask, 6), (Label.no_mask, 2), (None, 1)]:
        site.open_crop_store().add_tracks("gate", make_track_results(count, label, crop_count=0))
    write_health_file(site, {"Tür 2": CameraHealth(state=CameraState.DOWN, error_message="rtsp:")})
    with publish_to_broker(site, load_config(site, f"127.0.0.1:{broker.port}/north/masks")):
        wait_until(lambda: "north/masks/available" in broker.read_retained_messages())
        messages = broker.read_retained_messages()
    wait_until(lambda: broker.read_retained_messages()["north/masks/available"] == "offline")

    state = json.loads(messages["north/masks/gate/state"])
    assert (state["mask"], state["no_mask"], state["unsure"], state["mask_rate"]) == (6, 2, 1, 0.75)
    values = evaluate_entities(messages)
    rates = [values["gate", f"Mask rate{end}"] for end in (", lower bound", "", ", upper bound")]
    assert list(map(float, rates)) == [
        round(100 * state["estimate"][key], 1) for key in ("low", "rate", "high")
    ]
    assert (values["gate", "Mask"], values["gate", "Problem"]) == ("6", "OFF")
    assert (values["Tür 2", "Mask rate"], values["Tür 2", "Problem"]) == ("None", "ON")
    assert "rtsp:" not in json.dumps(messages)
    assert [entry["kind"] for entry in site.sent_log.list_entries(10)] == ["mqtt"]


def test_removed_cameras_are_deleted_also_after_a_restart(site, broker):
    config = load_config(site, f"127.0.0.1:{broker.port}")
    with closing(MqttPublisher(site, config)) as publisher:
        publisher.publish_changes()
        site.cameras.remove_camera("Tür 2")
        publisher.publish_changes()
        values = evaluate_entities(broker.read_retained_messages())
        assert {device for device, _ in values} == {"gate"}
    site.cameras.remove_camera("gate")
    with closing(MqttPublisher(site, config)) as publisher:
        publisher.publish_changes()
        assert broker.read_retained_messages() == {publisher.topics.availability: "online"}


def test_everything_is_published_again_after_a_broker_outage(site, broker):
    with closing(MqttPublisher(site, load_config(site, f"127.0.0.1:{broker.port}"))) as publisher:
        publisher.publish_changes()
        expected = broker.read_retained_messages()
        broker.stop()
        for expected_error in ["connection was lost", r"cannot connect \(Connection refused\)"]:
            with pytest.raises(NetworkError, match=expected_error):
                publisher.publish_changes()
        broker.start()
        publisher.publish_changes()
        assert broker.read_retained_messages() == expected


def test_wrong_password_is_reported_without_quoting_it(site, broker):
    config = load_config(site, f"127.0.0.1:{broker.port}", password="s3cret")
    with pytest.raises(NetworkError, match="check the user name and password") as raised:
        MqttPublisher(site, config).publish_changes()
    assert "s3cret" not in str(raised.value)


def test_tls_verifies_the_authority_and_the_host_name(site, broker, authority):
    def publish(host, *overrides):
        address = f"{host}:{broker.tls_port}/a"
        config = load_config(site, address, "mqtt_discovery=null", *overrides, scheme="mqtts")
        with closing(MqttPublisher(site, config)) as publisher:
            publisher.publish_changes()

    with pytest.raises(NetworkError, match="certificate is not trusted"):
        publish("127.0.0.1")
    with pytest.raises(NetworkError, match="mismatch"):
        publish("localhost", f"mqtt_ca_file={authority.path}")
    with pytest.raises(ConfigError, match="set mqtt_ca_file to a PEM file"):
        publish("127.0.0.1", f"mqtt_ca_file={authority.key_path}")
    assert not broker.read_retained_messages()
    publish("127.0.0.1", f"mqtt_ca_file={authority.path}")
    assert {topic.split("/")[0] for topic in broker.read_retained_messages()} == {"a"}
