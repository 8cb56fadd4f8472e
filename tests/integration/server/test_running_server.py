"""The operator's commands against a running server, whose sites are threads behind real TLS."""

import threading
from contextlib import ExitStack, contextmanager, suppress

import httpx

from fedmask import __version__
from fedmask.flower.grids import create_context
from fedmask_client.federation.app import create_client_app
from fedmask_client.federation.enrollment import redeem_invite
from fedmask_client.federation.hooks import SiteHooks
from fedmask_client.federation.site_client import create_site_client
from fedmask_server.service import run_server
from tests.helpers.fleet import connect_site
from tests.helpers.server import load_server_config
from tests.helpers.site_federation import create_labeled_site
from tests.helpers.tcp_relay import run_tcp_relay
from tests.helpers.waiting import wait_until

SETTINGS = [
    *("rounds=1", "steps=1", "gates=false", "margin=1", "min_scored=0", "grace=0.05"),
    "model.width=16",  # Its download at 2 kB/s outlasts the test.
]
TIMEOUT_SECONDS = 120


@contextmanager
def serve_site(site, port=None):
    """Connect `site`, and handle its requests on a thread until the connection ends."""
    config = site.load_config([])
    client = create_site_client(site, config, SiteHooks(site, config))
    app = create_client_app(lambda _: client)
    context = create_context()

    def handle_requests(node):
        with suppress(httpx.HTTPError, RuntimeError):
            while True:
                node.handle_next_message(app, context)

    redeem_invite(site, site.invite)
    with connect_site(site, port=port) as node:
        threading.Thread(target=handle_requests, args=[node], daemon=True).start()
        yield


def test_paused_server_names_its_slow_site_and_resumes_without_it(
    cli, server_directory, create_invite, tmp_path
):
    def get_status():
        return cli("server", "status", server_directory.path, "--json").json

    def list_model_versions():
        return [site["model_version"] for site in get_status()["sites"]]

    sites = {
        name: create_labeled_site(create_invite(name), tmp_path / name, image_count=40)
        for name in ("a", "b", "c", "slow")
    }
    assert cli("server", "pause", server_directory.path).stdout.startswith("Paused")
    config = load_server_config(*SETTINGS)
    server = threading.Thread(
        target=lambda: run_server(server_directory, config, reconnect_timeout=0), daemon=True
    )
    server.start()
    with ExitStack() as stack:
        wait_until(lambda: "paused by the operator" in get_status()["activity"], TIMEOUT_SECONDS)
        relay = stack.enter_context(run_tcp_relay(server_directory.address.port))
        relay.downlink.bytes_per_second = 2000
        stack.enter_context(serve_site(sites.pop("slow"), relay.port))
        for site in sites.values():
            stack.enter_context(serve_site(site))

        wait_until(lambda: list_model_versions() == [0, 0, 0, None], TIMEOUT_SECONDS)
        wait_until(lambda: "slow" in get_status()["late"], TIMEOUT_SECONDS)
        status = get_status()
        assert (status["paused"], status["round"]) == (True, 0)
        assert status["sites"][0]["version"] == __version__
        assert "is still downloading model version 0" in status["sites"][-1]["late"]

        assert cli("server", "resume", server_directory.path).stdout == "Resumed.\n"
        server.join(TIMEOUT_SECONDS)
        assert not server.is_alive()
        relay.set_bandwidth(None)

    last_round = get_status()["last_round"]
    assert last_round["sites"] == ["a", "b", "c"]
    assert "is still downloading" in last_round["absent"]["slow"]
    assert list_model_versions() == [1, 1, 1, None]
