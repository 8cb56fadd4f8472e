"""Which of a site's connections use the proxy that the environment names."""

import os
import select
import socket
from http.server import BaseHTTPRequestHandler

import httpx
import pytest

from fedmask import Label
from fedmask.common.http_client import create_http_client
from fedmask.vision.video import VideoReader
from fedmask.vision.video_sources import VideoError
from fedmask_client.federation.enrollment import join_federation
from fedmask_client.monitoring.alerts import AlertMonitor
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.fleet import connect_site
from tests.helpers.http import serve_http
from tests.helpers.site import make_track_results


def relay_bytes(first_socket, second_socket):
    """Copy data in both directions until either socket closes."""
    peers = {first_socket: second_socket, second_socket: first_socket}
    while True:
        readable, _, _ = select.select(list(peers), [], [])
        data = readable[0].recv(2**16)
        if not data:
            return
        peers[readable[0]].sendall(data)


@pytest.fixture(autouse=True)
def unset_proxy_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture(params=["http", "socks5"])
def proxied_targets(request, monkeypatch):
    """Configure a proxy that tunnels to loopback. Return the ports and URLs requested from it."""
    targets = []

    class HttpProxy(BaseHTTPRequestHandler):
        def do_GET(self):
            targets.append(self.path)

        def do_CONNECT(self):
            self.open_tunnel(int(self.path.rpartition(":")[2]), b"HTTP/1.1 200 OK\r\n\r\n")

        def open_tunnel(self, port, response):
            targets.append(port)
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                self.wfile.write(response)
                relay_bytes(upstream, self.connection)

    class SocksProxy(HttpProxy):
        def handle(self):
            self.rfile.read(3)  # The greeting, with one authentication method.
            self.wfile.write(b"\x05\x00")
            port = int.from_bytes(self.rfile.read(10)[-2:])  # CONNECT to an IPv4 address.
            self.open_tunnel(port, b"\x05\x00\x00\x01" + bytes(6))

    is_http = request.param == "http"
    with serve_http(HttpProxy if is_http else SocksProxy) as proxy_url:
        for name in ("HTTPS_PROXY", "http_proxy") if is_http else ("ALL_PROXY",):
            monkeypatch.setenv(name, proxy_url.replace("http", request.param))
        yield targets


@pytest.mark.usefixtures("superlink")
@pytest.mark.parametrize("is_bypassed", [False, True])
def test_server_and_webhook_use_the_proxy_but_cameras_do_not(
    server_directory, create_invite, proxied_targets, tmp_path, monkeypatch, is_bypassed
):
    monkeypatch.setenv("NO_PROXY", "fd00::/8, 127.0.0.0/8" if is_bypassed else "fd00::/8")
    closed_port = find_free_port()

    site = join_federation(create_invite("a"), tmp_path / "a")
    assert site.enrollment.is_enrolled()
    with connect_site(site):
        pass
    site.open_crop_store().add_tracks("gate", make_track_results(10, Label.no_mask, crop_count=0))
    config = site.load_config([f"webhook=https://127.0.0.1:{closed_port}/"])
    AlertMonitor(site, config).send_alerts()
    with pytest.raises(VideoError, match="refused"):
        VideoReader(f"http://127.0.0.1:{closed_port}/video", "camera")

    server_port = server_directory.address.port
    assert proxied_targets == ([] if is_bypassed else [server_port, server_port, closed_port])


@pytest.mark.parametrize("answer", [b"HTTP/1.1 400 Bad Request\r\n\r\n", None])
def test_proxy_that_does_not_speak_socks_fails_the_request(monkeypatch, answer):
    class Proxy(BaseHTTPRequestHandler):
        def handle(self):
            self.wfile.write(answer or b"")
            self.rfile.read()

    with serve_http(Proxy) as proxy_url:
        monkeypatch.setenv("ALL_PROXY", proxy_url.replace("http", "socks5"))
        with (
            create_http_client(timeout=0.2) as client,
            pytest.raises(httpx.ProxyError, match="ALL_PROXY does not answer as SOCKS5"),
        ):
            client.get(proxy_url)


def test_unreachable_proxy_is_named(monkeypatch):
    address = f"127.0.0.1:{find_free_port()}"
    monkeypatch.setenv("http_proxy", address)
    with (
        create_http_client(timeout=5) as client,
        pytest.raises(httpx.ConnectError, match="through the proxy in HTTP_PROXY"),
    ):
        client.get(f"http://{address}/")
