import pytest
from fastapi import APIRouter
from fastapi.testclient import TestClient
from jinja2 import Template

from fedmask.common.errors import StorageError
from fedmask.common.users import Role, User
from fedmask.web.access import CurrentUser, allow_role
from fedmask.web.dashboard import create_dashboard_app, open_dashboard_listener
from fedmask.web.pages import PRIVACY_HEADERS, render_page


@pytest.fixture
def http(server_directory):
    app = create_dashboard_app(server_directory, "server", list)

    @app.get("/value")
    def get_value():
        return 1

    @app.post("/action")
    def run_action():
        return 1

    @app.get("/error")
    def raise_error():
        raise StorageError("cause", "remedy")

    headers = {"authorization": f"Bearer {server_directory.dashboard_token}"}
    return TestClient(app, base_url="http://127.0.0.1", headers=headers)


def test_added_routes_get_authorization_and_privacy_headers(http):
    response = http.get("/value")
    assert response.json() == 1
    assert {name: response.headers[name] for name in PRIVACY_HEADERS} == PRIVACY_HEADERS
    assert http.get("/value", headers={"authorization": "Bearer wrong"}).status_code == 401


def test_fedmask_error_becomes_a_plain_text_response(http):
    response = http.get("/error")
    assert response.status_code == 500
    assert response.text == "cause; remedy"


def test_invalid_token_gets_a_page_in_a_browser_and_text_elsewhere(http):
    response = http.get("/?token=wrong", headers={"accept": "text/html,*/*"})
    assert response.status_code == 401
    assert response.headers["content-type"].startswith("text/html")
    assert "<code>fedmask server status DIR</code>" in response.text
    assert http.get("/?token=wrong").text.startswith("The token is missing, wrong")


def test_metrics_token_opens_only_the_metrics(server_directory, http):
    query = {"token": server_directory.metrics_token}
    assert http.get("/metrics", params=query).status_code == 200
    assert http.get("/value", params=query).status_code == 401
    assert http.post("/action", params=query).status_code == 401

    (server_directory.path / "metrics.token").write_text("")
    assert http.get("/metrics?token=").status_code == 401
    assert http.get("/metrics").status_code == 200


def test_changed_token_takes_effect(server_directory, http):
    assert http.get("/value").status_code == 200
    (server_directory.path / "page.token").write_text("replacement\n")
    assert http.get("/value").status_code == 401
    assert http.get("/value?token=replacement").status_code == 200


def test_empty_or_missing_token_file_denies_every_request(server_directory, http):
    token_path = server_directory.path / "page.token"
    token_path.write_text("\n")
    assert http.get("/value?token=").status_code == 503
    token_path.unlink()
    assert http.get("/value").status_code == 503


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({}, 200),
        ({"origin": "http://127.0.0.1"}, 200),
        ({"sec-fetch-site": "same-origin"}, 200),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"origin": "http://127.0.0.1:81"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_cross_origin_post_is_rejected_despite_a_valid_token(http, headers, expected_status):
    assert http.post("/action", headers=headers).status_code == expected_status


def test_chart_library_is_cacheable_and_compressed_on_request(http):
    compressed = http.get("/plotly.js")
    uncompressed = http.get("/plotly.js", headers={"accept-encoding": "identity"})
    assert b"plotly.js v" in uncompressed.content[:100]
    assert compressed.content == uncompressed.content
    assert compressed.num_bytes_downloaded < uncompressed.num_bytes_downloaded / 3
    assert "immutable" in compressed.headers["cache-control"]


def test_each_page_has_its_own_script_nonce():
    first, second = (render_page(Template("{{ nonce }}")) for _ in range(2))
    assert f"script-src 'nonce-{first.body.decode()}'" in first.headers["content-security-policy"]
    assert first.body != second.body


def test_dashboard_port_is_reused_unless_it_is_taken(server_directory):
    with open_dashboard_listener(server_directory, None) as listener:
        address = listener.getsockname()
    with open_dashboard_listener(server_directory, None) as listener:
        assert listener.getsockname() == address
        with open_dashboard_listener(server_directory, None) as other:
            assert server_directory.activity.get_dashboard_port() == other.getsockname()[1]
            assert other.getsockname() != address


@pytest.mark.parametrize(
    ("role", "expected_statuses"),
    [
        (Role.VIEWER, [200, 403, 403, 403]),
        (Role.REVIEWER, [200, 200, 403, 403]),
        (Role.ADMINISTRATOR, [200, 200, 200, 200]),
    ],
)
def test_routes_require_their_role_or_an_administrator(server_directory, role, expected_statuses):
    app = create_dashboard_app(server_directory, "server", list, {"secret": User("Ann", role)}.get)
    router = APIRouter()

    @router.get("/name")
    @allow_role(Role.REVIEWER)
    def get_name(user: CurrentUser):
        return user.name

    router.get("/undeclared")(lambda: 1)
    app.include_router(router)
    http = TestClient(app, base_url="http://127.0.0.1", headers={"authorization": "Bearer secret"})
    responses = [http.get(path) for path in ("/", "/name", "/undeclared", "/metrics")]
    assert [response.status_code for response in responses] == expected_statuses
    assert "Ann" in responses[1].text
