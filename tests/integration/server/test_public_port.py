import base64
import socket
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from flwr.common.constant import TIMESTAMP_HEADER
from flwr.proto.fleet_pb2 import ActivateNodeRequest, ActivateNodeResponse, PullMessagesRequest
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.primitives.asymmetric import sign_message
from flwr.superlink.main import create_app

from fedmask.common.schema import to_json
from fedmask.crypto import identity
from fedmask.crypto.identity import generate_identity_key, serialize_public_key
from fedmask.federation.enrollment import (
    MAX_ENROLLMENT_BYTES,
    EnrollmentRequest,
    build_enrollment_statement,
)
from fedmask.federation.errors import HttpErrorCode, parse_http_error_code
from fedmask.federation.messages import Contribution, ProtocolMessage
from fedmask.federation.version import PROTOCOL_VERSION
from fedmask.flower.fleet_api import FleetPath
from fedmask_client.federation.connection_errors import ConnectionFailure, classify_connection_error
from fedmask_client.federation.enrollment import join_federation
from fedmask_client.storage.invite import create_ssl_context, read_invite
from fedmask_server.enrollment import invites
from fedmask_server.status import get_server_status
from fedmask_server.storage.directory import ServerDirectory
from tests.helpers.fleet import SingleSiteTransport, connect_site
from tests.helpers.waiting import wait_until

pytestmark = pytest.mark.usefixtures("superlink")


def make_auth_headers(signing_key, claimed_key=None, age=timedelta(0)):
    timestamp = (datetime.now(UTC) - age).isoformat()
    public_pem = serialize_public_key((claimed_key or signing_key).public_key())
    signature = sign_message(signing_key, timestamp.encode())
    return {
        FLEET_HTTP_PUBLIC_KEY_HEADER: base64.b64encode(public_pem),
        FLEET_HTTP_SIGNATURE_HEADER: base64.b64encode(signature),
        TIMESTAMP_HEADER: timestamp,
        "content-type": "application/protobuf",
    }


def get_error(response):
    return response.status_code, parse_http_error_code(response.content)


@pytest.fixture
def site(create_invite, tmp_path):
    return join_federation(create_invite("a"), tmp_path / "a")


@pytest.fixture
def http(site):
    tls_context = create_ssl_context(site.invite)
    with httpx.Client(base_url=site.invite.address, verify=tls_context, timeout=20) as client:
        yield client


def test_other_flower_routes_are_not_found_even_for_an_enrolled_site(site, http):
    flower_paths = {route.path for route in iter_route_contexts(create_app().routes)}
    privileged_paths = {"/v1/control/start-run", "/v1/fleet/register-node", "/v1/fleet/get-fab"}
    assert flower_paths > privileged_paths
    unnormalized_paths = {
        "/v1/fleet/%2e%2e/control/start-run",
        "/v1/fleet/pull-messages/",
        "/v1//control/start-run",
    }
    for path in (flower_paths - set(FleetPath)) | unnormalized_paths:
        for method in ("GET", "POST"):
            response = http.request(method, path, headers=make_auth_headers(site.identity_key))
            assert get_error(response) == (404, HttpErrorCode.NOT_FOUND), path


def test_fleet_routes_reject_a_key_that_is_not_enrolled(http):
    for path in FleetPath:
        for headers in ({}, make_auth_headers(generate_identity_key())):
            response = http.post(path, headers=headers)
            assert get_error(response) == (401, HttpErrorCode.NOT_ENROLLED), path


def test_activation_needs_the_enrolled_private_key(site, http, superlink):
    body = ActivateNodeRequest(public_key=site.public_key_pem, heartbeat_interval=10)

    def activate_with(signing_key):
        headers = make_auth_headers(signing_key, claimed_key=site.identity_key)
        path = "/v1/fleet/activate-node"
        return http.post(path, content=body.SerializeToString(), headers=headers).status_code

    assert activate_with(generate_identity_key()) == 401
    assert activate_with(site.identity_key) == 200
    with connect_site(site):  # A restarted site replaces its active node immediately.
        assert superlink.list_online_names() == ["a"]
    assert superlink.list_online_names() == []


def test_fleet_routes_reject_a_forged_or_stale_signature(site, http):
    valid_headers = make_auth_headers(site.identity_key)
    assert http.post(FleetPath.HEARTBEAT, headers=valid_headers).is_success
    for headers in (
        make_auth_headers(generate_identity_key(), claimed_key=site.identity_key),
        make_auth_headers(site.identity_key, age=timedelta(minutes=6)),
        valid_headers | {TIMESTAMP_HEADER: datetime.now(UTC).isoformat()},
        valid_headers | {TIMESTAMP_HEADER: "2027-01-01"},
        valid_headers | {FLEET_HTTP_SIGNATURE_HEADER: "?"},
    ):
        for path in FleetPath:
            assert http.post(path, headers=headers).status_code == 401, path


def test_transfer_routes_validate_their_input(site, http, superlink, create_invite, tmp_path):
    other_site = join_federation(create_invite("b"), tmp_path / "b")
    http.headers = make_auth_headers(site.identity_key)
    node_id = ActivateNodeResponse.FromString(http.post(FleetPath.ACTIVATE).content).node_id
    request = ProtocolMessage(Contribution(), bytes(10_000))
    message_id = SingleSiteTransport(superlink).send_request(request)
    pull = PullMessagesRequest(node={"node_id": node_id})
    assert http.post(FleetPath.PULL_MESSAGES, content=pull.SerializeToString()).is_success

    def download(**changes):
        body = {"message_id": message_id, "chunk_indexes": [1], "offset": 0, "size": 9} | changes
        return http.post(FleetPath.DOWNLOAD, json=body).status_code

    def upload(offset):
        params = {"message_id": message_id, "offset": offset}
        return http.post(FleetPath.UPLOAD, params=params, content=b"x").status_code

    assert (download(), upload(0)) == (200, 204)
    assert {download(chunk_indexes=[2]), download(chunk_indexes=[-1]), download(size=2**30)} == {
        400
    }
    assert {upload(2), upload(-1), upload("x")} == {400}
    assert http.post(FleetPath.PUSH_MESSAGES, content=b"\xff").status_code == 400
    http.headers = make_auth_headers(other_site.identity_key)
    assert (download(), upload(1)) == (410, 410)


def test_failed_request_handler_is_logged(site, http, superlink, monkeypatch, caplog):
    monkeypatch.setattr(superlink, "handle_request", None)
    response = http.post(FleetPath.HEARTBEAT, headers=make_auth_headers(site.identity_key))
    assert response.status_code == 500
    assert "send-node-heartbeat' failed with an unexpected TypeError" in caplog.text


def test_oversized_chunked_and_malformed_bodies_are_rejected(http):
    def post_enrollment(content):
        return get_error(http.post("/v1/enrol", content=content))

    assert post_enrollment(b"x" * (MAX_ENROLLMENT_BYTES + 1)) == (413, HttpErrorCode.BODY_TOO_LARGE)
    assert post_enrollment(iter([b"{}"])) == (411, HttpErrorCode.LENGTH_REQUIRED)
    invalid_key = b'{"token": "", "identity": "AAAA"}'
    assert post_enrollment(invalid_key) == (400, HttpErrorCode.MALFORMED_ENROLLMENT)


def test_enrollment_needs_the_current_version_and_proof_of_the_key(http, create_invite):
    token = read_invite(create_invite("b")).token
    key = generate_identity_key()
    public_key = serialize_public_key(key.public_key())

    def post_enrollment(signing_key, signed_token):
        statement = build_enrollment_statement(signed_token, public_key)
        request = EnrollmentRequest(
            protocol_version=PROTOCOL_VERSION,
            token=token,
            public_key=public_key,
            signature=identity.sign_message(signing_key, statement),
        )
        return http.post("/v1/enrol", content=to_json(request))

    version_1_request = {"token": token, "identity": base64.urlsafe_b64encode(public_key).decode()}
    response = http.post("/v1/enrol", json=version_1_request)
    assert get_error(response) == (403, HttpErrorCode.PROTOCOL_MISMATCH)
    assert "upgrade the site" in response.json()["detail"]
    for response in (
        post_enrollment(generate_identity_key(), token),
        post_enrollment(key, "other"),
    ):
        assert get_error(response) == (403, HttpErrorCode.INVALID_KEY_PROOF)
    assert post_enrollment(key, token).json() == {"site": "b"}


def test_plain_http_is_not_served(server_directory):
    with socket.create_connection(("127.0.0.1", server_directory.address.port), 10) as connection:
        connection.sendall(b"POST /v1/enrol HTTP/1.1\r\nHost: x\r\n\r\n")
        assert not connection.recv(100).startswith(b"HTTP")


def test_invite_overwrites_only_an_invite_for_the_same_site(create_invite, cli, server_directory):
    path = create_invite("a")
    original = path.read_bytes()
    result = cli("server", "invite", server_directory.path, "b", "--out", path)
    assert "not an invite for b" in result.error
    assert path.read_bytes() == original
    assert create_invite("a").read_bytes() != original


def test_invite_is_single_use(create_invite, tmp_path, cli, server_directory):
    path = create_invite("Gate 4")
    assert cli("client", "join", path, tmp_path / "first").exit_code == 0
    assert "already used" in cli("client", "join", path, tmp_path / "second").error
    assert not (tmp_path / "second").exists()
    result = cli("server", "invite", server_directory.path, "Gate 4", "--out", path)
    assert "already joined" in result.error

    (listed_site,) = cli("server", "status", server_directory.path, "--json").json["sites"]
    site_status = cli("client", "status", tmp_path / "first", "--json").json
    assert listed_site["fingerprint"] == site_status["fingerprint"]

    stored = b"".join(file.read_bytes() for file in server_directory.path.glob("server.db*"))
    assert b"Gate 4" in stored
    assert read_invite(path).token.encode() not in stored
    assert b"PRIVATE" not in stored + path.read_bytes()


def test_server_enforces_expiry_independently_of_the_invite_file(create_invite, tmp_path, cli):
    path = create_invite("late", hours=-1)
    assert "expired on" in cli("client", "join", path, tmp_path / "site").error
    extended = replace(read_invite(path), expires=datetime.now(UTC) + timedelta(days=1))
    path.write_text(to_json(extended))
    assert "has expired" in cli("client", "join", path, tmp_path / "site").error


def test_site_does_not_send_its_token_to_another_server(server_directory, tmp_path, cli):
    other = ServerDirectory.create(tmp_path / "other", "127.0.0.1", server_directory.address.port)
    invites.create_invite(other, "a", 1, tmp_path / "a.invite")
    assert "not the server" in cli("client", "join", tmp_path / "a.invite", tmp_path / "a").error


def test_revocation_is_immediate_and_permanent(server_directory, superlink, site, tmp_path, cli):
    with connect_site(site) as node:
        assert cli("server", "revoke", server_directory.path, "a").exit_code == 0
        wait_until(lambda: not superlink.list_online_names(), timeout=5)
        with pytest.raises(httpx.HTTPStatusError) as caught:
            node.handle_next_message(app=None, context=None)
    assert classify_connection_error(caught.value) is ConnectionFailure.NOT_ENROLLED
    assert "revoked" in cli("client", "join", tmp_path / "a.invite", tmp_path / "again").error

    status = get_server_status(server_directory)
    assert status.sites == []
    assert status.revoked == ["a"]
    events = server_directory.audit_log.list_events(9)
    assert [event.kind for event in events] == ["start", "invite", "join", "revoke"]
    assert "no site" in cli("server", "revoke", server_directory.path, "b").error
