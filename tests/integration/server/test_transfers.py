"""Messages between a real server and a site, over TLS, on slow and interrupted links."""

import os
import time
from functools import partial

import httpx
import numpy as np
import pytest

from fedmask import weights
from fedmask.federation.messages import Contribution, ProtocolMessage, Survivors
from fedmask.flower import fleet_app, fleet_client, transfers
from fedmask.flower.fleet_api import MAX_INLINE_BYTES, MAX_REQUEST_BYTES
from fedmask.flower.superlink import SuperLink
from fedmask.models.serialization import ModelFile, serialize_state
from fedmask_client.federation.chunk_cache import create_chunk_cache
from fedmask_client.federation.enrollment import join_federation
from fedmask_client.federation.published_history import PublishedHistory
from fedmask_server import service
from tests.helpers.fleet import (
    SingleSiteTransport,
    connect_site,
    echo_payload,
    handle_next_request,
    run_in_background,
)
from tests.helpers.tcp_relay import run_tcp_relay
from tests.helpers.waiting import wait_until

HEADER = Survivors(attempt_id="0" * 32, client_names=[])
SHORT_OFFLINE_TIMEOUT = 1


@pytest.fixture
def transport(superlink):
    return SingleSiteTransport(superlink)


@pytest.fixture
def site(superlink, create_invite, tmp_path):
    return join_federation(create_invite("a"), tmp_path / "a")


@pytest.fixture
def relay(server_directory):
    with run_tcp_relay(server_directory.address.port) as relay:
        yield relay


@pytest.fixture
def short_offline_timeout(monkeypatch):
    link_factory = partial(SuperLink, offline_timeout=SHORT_OFFLINE_TIMEOUT)
    monkeypatch.setattr(service, "SuperLink", link_factory)


def create_request(payload_size):
    return ProtocolMessage(HEADER, os.urandom(payload_size))


def test_messages_of_any_size_arrive_unchanged(site, transport):
    large_header = Survivors(attempt_id="0" * 32, client_names=[f"द्वार {n}" for n in range(9000)])
    requests = [
        *map(create_request, [0, 1, MAX_INLINE_BYTES, 3 * MAX_REQUEST_BYTES + 1]),
        ProtocolMessage(HEADER, bytes(2**20)),  # All of its chunks are equal.
        ProtocolMessage(large_header),
        ProtocolMessage(large_header, b"payload"),
    ]
    with connect_site(site) as node:
        for request in requests:
            assert transport.run_exchange(node, request, lambda received: received) == request


def test_site_downloads_only_the_tensors_that_it_lacks(site, transport, relay):
    def count_downloaded_bytes(node, state):
        request = ProtocolMessage(HEADER, serialize_state(state))
        initial_bytes = relay.downlink.forwarded_bytes

        def check_request(received):
            assert received == request
            return ProtocolMessage(Contribution())

        assert transport.run_exchange(node, request, check_request)
        return relay.downlink.forwarded_bytes - initial_bytes

    shipped = ModelFile.load(weights.CLASSIFIER)
    adapted = {name: array + np.float32(array.ndim == 1) for name, array in shipped.state.items()}
    retrained = {name: array + 2 for name, array in shipped.state.items()}
    model_bytes = len(serialize_state(retrained))
    pair = {f"{role}/{name}": array for role in "ab" for name, array in retrained.items()}
    PublishedHistory(site).store_model(shipped, 1, None)
    site.model_path.write_bytes(b"damaged")
    with connect_site(site, port=relay.port, cache=create_chunk_cache(site)) as node:
        assert count_downloaded_bytes(node, adapted) < 0.01 * model_bytes
        assert model_bytes < count_downloaded_bytes(node, pair) < 1.02 * model_bytes

    PublishedHistory(site).store_model(ModelFile(shipped.config, retrained), 2, None)
    with connect_site(site, port=relay.port, cache=create_chunk_cache(site)) as node:
        assert count_downloaded_bytes(node, retrained) < 0.01 * model_bytes


def test_slow_transfer_outlasts_the_request_and_offline_timeouts(
    short_offline_timeout, site, transport, relay, monkeypatch
):
    monkeypatch.setattr(transfers, "_TARGET_RANGE_SECONDS", 0.15)
    bytes_per_second = 100_000
    request = create_request(int(1.5 * SHORT_OFFLINE_TIMEOUT * bytes_per_second))
    with connect_site(site, port=relay.port) as node:
        node._client._http_client.timeout = httpx.Timeout(SHORT_OFFLINE_TIMEOUT)
        relay.set_bandwidth(bytes_per_second)
        assert transport.run_exchange(node, request) == echo_payload(request)


@pytest.mark.parametrize(("heartbeat_interval", "is_answered"), [(0.1, True), (60, False)])
def test_heartbeats_keep_a_site_online_during_its_task(
    short_offline_timeout, site, transport, heartbeat_interval, is_answered
):
    def reply_late(request):
        time.sleep(1.2 * SHORT_OFFLINE_TIMEOUT)
        return echo_payload(request)

    with connect_site(site, heartbeat_interval=heartbeat_interval) as node:
        reply = transport.run_exchange(node, create_request(1), reply_late)
    assert (reply is not None) == is_answered


@pytest.mark.parametrize("direction_name", ["downlink", "uplink"])
def test_transfer_resumes_after_an_outage(site, transport, relay, monkeypatch, direction_name):
    monkeypatch.setattr(fleet_client, "_FIRST_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(transfers, "_TARGET_RANGE_SECONDS", 0.05)
    request = create_request(600_000)
    direction = getattr(relay, direction_name)
    direction.bytes_per_second = 1_000_000
    with connect_site(site, port=relay.port) as node:
        exchange = run_in_background(transport.run_exchange, node, request)
        wait_until(lambda: direction.forwarded_bytes > 300_000)
        relay.start_outage(0.1)
        assert exchange.result() == echo_payload(request)
    assert direction.forwarded_bytes < 1.4 * len(request.payload)


def test_withdrawal_stops_an_upload_and_keeps_the_connection(site, transport, relay):
    with connect_site(site, port=relay.port) as node:
        request_id = transport.send_request(create_request(0))

        def reply_after_withdrawal(_):
            transport.withdraw_requests([request_id])
            return ProtocolMessage(Contribution(), bytes(10**6))

        assert handle_next_request(node, reply_after_withdrawal)
        assert relay.uplink.forwarded_bytes < 20_000
        assert transport.collect_reply(request_id) is None
        assert transport.run_exchange(node, create_request(10_000))


def test_withdrawn_download_resumes_from_its_chunks(site, transport, relay, monkeypatch):
    monkeypatch.setattr(transfers, "_TARGET_RANGE_SECONDS", 0.05)
    request = create_request(2_000_000)
    relay.downlink.bytes_per_second = 2_000_000
    with connect_site(site, port=relay.port) as node:
        request_id = transport.send_request(request)
        handling = run_in_background(handle_next_request, node, pytest.fail)
        wait_until(lambda: relay.downlink.forwarded_bytes > 800_000)
        transport.withdraw_requests([request_id])
        assert handling.result()
        relay.set_bandwidth(None)
        assert transport.run_exchange(node, request) == echo_payload(request)
    assert relay.downlink.forwarded_bytes < 1.2 * len(request.payload)


@pytest.mark.parametrize(
    ("corrupt", "expected_text"),
    [(lambda data: data[::-1], "does not match its digest"), (lambda _: b"", "0 bytes instead")],
)
def test_corrupt_download_never_reaches_the_app(
    site, transport, monkeypatch, corrupt, expected_text
):
    read_range = fleet_app.read_chunk_range
    monkeypatch.setattr(fleet_app, "read_chunk_range", lambda *args: corrupt(read_range(*args)))
    with connect_site(site) as node, pytest.raises(httpx.DecodingError, match=expected_text):
        transport.run_exchange(node, create_request(10_000), pytest.fail)


def test_reconnecting_ends_the_previous_long_poll(site, superlink, transport):
    with connect_site(site) as old_node:
        old_poll = run_in_background(handle_next_request, old_node, pytest.fail)
        wait_until(lambda: superlink._state.list_nodes()[0].wake_up_callbacks)
        with connect_site(site) as node:
            assert old_poll.exception().response.status_code == httpx.codes.CONFLICT
            assert transport.run_exchange(node, create_request(1))


def test_message_ends_a_long_poll_immediately(site, superlink, transport):
    with connect_site(site) as node:
        poll = run_in_background(handle_next_request, node)
        wait_until(lambda: superlink._state.list_nodes()[0].wake_up_callbacks)
        transport.send_request(create_request(1))
        assert poll.result(timeout=3)
