"""The nginx recipe, with a real nginx that has a certificate from another authority."""

import os
from contextlib import contextmanager

import httpx
import pytest

from fedmask.config.loader import load_config
from fedmask.crypto.identity import generate_identity_key
from fedmask.federation.certificates import PROXY_CA_FILE
from fedmask.federation.messages import ProtocolMessage, Survivors
from fedmask_client.federation.connection_errors import describe_connection_error
from fedmask_client.federation.enrollment import EnrollmentError, join_federation
from fedmask_server.certificates import create_ca_certificate, create_server_credentials
from fedmask_server.config import ServerConfig
from fedmask_server.service import serve
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.fleet import SingleSiteTransport, connect_site, echo_payload, handle_next_request
from tests.helpers.nginx import run_nginx

PROXY_CA_KEY = generate_identity_key()
PROXY_CA = create_ca_certificate(PROXY_CA_KEY)
REQUEST = ProtocolMessage(Survivors(attempt_id="0" * 32, client_names=[]), os.urandom(3 * 2**20))


@pytest.fixture
def run_proxy(server_directory, tmp_path):
    """A context manager that runs nginx on the public port, and the server behind it."""

    @contextmanager
    def run_both(replacements=None, certified_host="127.0.0.1"):
        credentials = create_server_credentials(certified_host, PROXY_CA_KEY)
        config = load_config(ServerConfig, "server", [f"listen_port={find_free_port()}"])
        ports = (server_directory.address.port, config.listen_port)
        with (
            serve(server_directory, config) as superlink,
            run_nginx(tmp_path / "nginx", credentials, *ports, replacements),
        ):
            yield SingleSiteTransport(superlink)

    return run_both


@pytest.fixture
def join_site(server_directory, create_invite, tmp_path):
    """A function that joins with an invite that carries the proxy's authority."""
    (server_directory.path / PROXY_CA_FILE).write_bytes(PROXY_CA)
    return lambda: join_federation(create_invite("a"), tmp_path / "a")


def describe_failed_connection(site):
    with pytest.raises(httpx.HTTPError) as caught, connect_site(site):
        pass
    return describe_connection_error(caught.value)


def test_site_enrolls_and_transfers_a_model_through_nginx(run_proxy, join_site, caplog):
    with run_proxy() as transport, connect_site(join_site()) as node:
        assert transport.run_exchange(node, REQUEST) == echo_payload(REQUEST)
    assert "413" not in caplog.text


def test_site_that_joined_earlier_needs_the_proxys_authority(
    run_proxy, server_directory, create_invite, tmp_path
):
    with serve(server_directory, load_config(ServerConfig, "server")):
        site = join_federation(create_invite("a"), tmp_path / "a")
    with run_proxy() as transport:
        assert PROXY_CA_FILE in describe_failed_connection(site)
        own_certificate = (tmp_path / "nginx" / "credentials.pem").read_bytes()
        for anchor in (PROXY_CA, own_certificate):
            (site.path / PROXY_CA_FILE).write_bytes(anchor)
            with connect_site(site):
                assert list(transport.list_online_clients()) == ["a"]


def test_low_size_limit_makes_the_ranges_smaller(run_proxy, join_site, caplog):
    replacements = {"client_max_body_size 1m": "client_max_body_size 100k"}
    with run_proxy(replacements) as transport, connect_site(join_site()) as node:
        assert transport.run_exchange(node, REQUEST) == echo_payload(REQUEST)
    assert "status 413" in caplog.text


def test_unusable_size_limit_is_named_at_both_ends(run_proxy, join_site):
    replacements = {"client_max_body_size 1m": "client_max_body_size 2k"}
    with run_proxy(replacements) as transport, connect_site(join_site()) as node:
        request_id = transport.send_request(REQUEST)
        with pytest.raises(httpx.HTTPStatusError) as caught:
            handle_next_request(node)
    for text in (
        describe_connection_error(caught.value),
        transport.collect_reply(request_id).header.reason,
    ):
        assert "status 413" in text
        assert "client_max_body_size" in text


@pytest.mark.parametrize(
    ("replacements", "expected_text"),
    [
        ({"ssl_protocols TLSv1.3": "ssl_protocols TLSv1.2"}, "does not offer TLS 1.3"),
        ({"proxy_pass https:": "proxy_pass http:"}, "cannot reach the server (status 502)"),
    ],
)
def test_misconfiguration_is_described(run_proxy, join_site, replacements, expected_text):
    with run_proxy(replacements):
        assert expected_text in describe_failed_connection(join_site())


def test_certificate_for_another_host_is_refused(run_proxy, join_site):
    with (
        run_proxy(certified_host="other.example"),
        pytest.raises(EnrollmentError, match="for another host name"),
    ):
        join_site()
