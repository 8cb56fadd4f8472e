"""The site's nginx recipe, with a real nginx."""

import ssl
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from fedmask.common.users import Role
from fedmask.crypto.identity import generate_identity_key
from fedmask_server.certificates import create_ca_certificate, create_server_credentials
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.dashboard import serve_dashboard
from tests.helpers.nginx import run_nginx
from tests.helpers.review import create_dashboard, read_labels
from tests.helpers.site import make_track_results
from tests.helpers.waiting import wait_until

PROXY_CA_KEY = generate_identity_key()
WITHOUT_PREFIX = {
    "location / {\n        return 404;\n    }": "",
    "location /masks/": "location /",
}


@contextmanager
def run_proxy(directory, upstream_port, replacements=None):
    """Run nginx with its logs in `directory`, and yield its HTTPS and its HTTP origin."""
    https_port, http_port = find_free_port(), find_free_port()
    replacements = {
        "listen 80": f"listen 127.0.0.1:{http_port}",
        "/var/log/nginx": str(directory),
        **(replacements or {}),
    }
    credentials = create_server_credentials("127.0.0.1", PROXY_CA_KEY)
    with run_nginx(directory, credentials, https_port, upstream_port, replacements, "client"):
        yield f"https://127.0.0.1:{https_port}", f"http://127.0.0.1:{http_port}"


@pytest.mark.parametrize(("prefix", "replacements"), [("/masks", None), ("", WITHOUT_PREFIX)])
def test_no_log_contains_a_token(site_directory, tmp_path, prefix, replacements):
    token = site_directory.users.add_user("Ann", Role.VIEWER)
    authority = ssl.create_default_context(cadata=create_ca_certificate(PROXY_CA_KEY).decode())
    logs = tmp_path / "nginx"
    with ExitStack() as site_stack, httpx.Client(verify=authority, params={"token": token}) as http:
        app = create_dashboard(site_directory)
        port = site_stack.enter_context(serve_dashboard(site_directory, app)).port
        with run_proxy(logs, port, replacements) as (origin, plain_origin):
            base_url = origin + prefix
            page = http.get(base_url, follow_redirects=True)
            assert "<title>fedmask site" in page.text
            public_host = {"host": "site.example.org", "referer": f"{base_url}/?token={token}"}
            assert http.get(f"{base_url}/api/status", headers=public_host).status_code == 200
            assert http.get(f"{base_url}/api/review").status_code == 403
            assert http.get(f"{origin}/unknown").status_code == 404
            assert http.get(plain_origin + prefix).status_code == 308
            assert http.get(base_url.replace("https:", "http:")).status_code == 400
            oversized = http.post(f"{base_url}/api/labels", content=b" " * (2**20 + 1))
            assert oversized.status_code == 413
            site_stack.close()
            assert http.get(f"{base_url}/").status_code == 502
            wait_until(lambda: "502 upstream=502" in (logs / "fedmask-site.log").read_text())
    assert [path.name for path in logs.glob("*.log") if token in path.read_text()] == []


@pytest.mark.slow
def test_page_works_under_a_path_prefix(site_directory, tmp_path, page):
    site_directory.open_crop_store().add_tracks("gate", make_track_results(2))
    token = site_directory.users.add_user("Ann", Role.REVIEWER)
    with (
        serve_dashboard(site_directory, create_dashboard(site_directory)) as url,
        run_proxy(tmp_path / "nginx", url.port) as (origin, _),
        page.context.browser.new_context(ignore_https_errors=True) as context,
    ):
        proxied_page = context.new_page()
        statuses = {}
        proxied_page.on("response", lambda reply: statuses.update({reply.url: reply.status}))
        proxied_page.goto(f"{origin}/masks/?token={token}#review")
        expect(proxied_page.locator("#grid figure")).to_have_count(2)
        proxied_page.keyboard.press("n")
        expect(proxied_page.locator("#grid .saved")).to_have_count(1)
        proxied_page.get_by_role("link", name="Labels").click()
        expect(proxied_page.locator("#labeled-cards figure")).to_contain_text("Ann")
        with proxied_page.expect_response("**/plotly.js?*"):
            proxied_page.get_by_role("link", name="Mask rate").click()
        links = proxied_page.locator("a[href]").evaluate_all("all => all.map(link => link.href)")
    assert list(read_labels(site_directory).values()) == ["no_mask"]
    assert all(link.startswith(f"{origin}/masks/") for link in [*links, *statuses])
    assert set(statuses.values()) == {200}
