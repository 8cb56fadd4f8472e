import base64
import re

import pytest

from fedmask import Label
from fedmask.common.users import Role
from fedmask.vision.crops import STORED_CROP_SIZE, decode_crop
from fedmask_client.dashboard import reranking, review_grid
from tests.helpers.review import create_client, create_dashboard, read_labels, select_new_model
from tests.helpers.site import make_camera_config, make_track_results


@pytest.fixture
def site(site_directory):
    return site_directory


@pytest.fixture
def app(site):
    return create_dashboard(site)


@pytest.fixture
def client(site, app):
    return create_client(app, site.users.add_user("Ann", Role.REVIEWER))


def add_tracks(site, count, camera="gate", label=Label.mask, start_time=None):
    """Add tracks, of which higher IDs are more uncertain."""
    tracks = make_track_results(count, label, start_time, crop_count=1)
    site.open_crop_store().add_tracks(camera, tracks)


def list_ids(response):
    return [track["id"] for track in response.raise_for_status().json()["tracks"]]


def test_grid_alternates_the_random_sample_with_the_most_uncertain_tracks(site, client):
    add_tracks(site, 40)
    response = client.get("/api/review")
    ids = list_ids(response)
    assert ids[::2] == site.rate_sample.draw_tracks(12)
    assert ids[1::2] == sorted(set(range(1, 41)) - set(ids[::2]), reverse=True)[:12]
    tracks = response.json()["tracks"]
    assert [track["is_sampled"] for track in tracks] == [True, False] * 12
    assert len(decode_crop(base64.b64decode(tracks[0]["crops"][0]))) == STORED_CROP_SIZE

    refill_ids = list_ids(client.get("/api/review", params={"id": ids[:20]}))
    assert refill_ids == ids[20:]


def test_reviewers_get_different_tracks_until_the_queue_is_exhausted(site, app, client):
    add_tracks(site, 30)
    second, third = (create_client(app, site.users.add_user(name, Role.REVIEWER)) for name in "BC")
    ids = list_ids(client.get("/api/review")) + list_ids(second.get("/api/review"))
    assert sorted(ids) == list(range(1, 31))
    assert len(list_ids(third.get("/api/review"))) == 24


def test_expired_lease_is_released(site, app, client, monkeypatch):
    monkeypatch.setattr(review_grid, "_LEASE_SECONDS", 0)
    add_tracks(site, 30)
    owner = create_client(app, site.dashboard_token)
    assert list_ids(client.get("/api/review")) == list_ids(owner.get("/api/review"))


def test_only_the_current_revision_can_be_corrected(site, client):
    add_tracks(site, 1)
    response = client.post("/api/labels", json={1: "mask", 2: "mask"}).json()
    assert (response["changed_ids"], response["waiting"]) == ([1], 0)
    revision = response["tracks"][0]["revision"]
    assert client.post("/api/labels", json={1: "no_mask"}).json()["changed_ids"] == []
    for label in ("incorrect", None):
        client.post("/api/tracks/1/label", json={"label": label, "revision": revision})
        assert read_labels(site) == {1: "incorrect"}
    history = client.get("/api/tracks/1/history").json()
    assert [(change["label"], change["user"]) for change in history] == [
        ("incorrect", "Ann"),
        ("mask", "Ann"),
    ]


def test_invalid_requests_are_rejected(client):
    too_many_labels = dict.fromkeys(range(1001), "mask")
    for body in [{"1": "maybe"}, {"x": "mask"}, {str(2**63): "mask"}, [], too_many_labels]:
        assert client.post("/api/labels", json=body).status_code == 422
    for path in ["labels?label=maybe", f"labels?before={2**63}", "tracks?" + "id=1&" * 101]:
        assert client.get(f"/api/{path}").status_code == 422


def test_label_filters(site, client):
    add_tracks(site, 2, "gate", start_time=1000)
    add_tracks(site, 3, "hall", start_time=2000)
    site.review.set_labels({1: "mask", 2: "no_mask", 5: "mask"}, "Ann")
    site.review.set_labels({3: "unclear", 1: "incorrect", 4: "mask", 5: None}, "Bob")
    for query, expected_ids in {
        "": [4, 1, 3, 2],
        "label=mask": [4],
        "user_name=Ann": [2],
        "camera=gate": [1, 2],
        "since=1500": [4, 3],
        "until=1500&user_name=Bob": [1],
        "only_disagreements=true": [1, 3, 2],
    }.items():
        response = client.get(f"/api/labels?{query}")
        assert list_ids(response) == expected_ids
        assert response.json()["total_count"] == len(expected_ids)
    options = client.get("/api/labels/filters").json()
    assert options == {"cameras": ["gate", "hall"], "users": ["Ann", "Bob"]}


def test_new_model_reranks_its_camera_in_batches_without_changing_pseudo_labels(
    site, client, monkeypatch
):
    monkeypatch.setattr(reranking, "_TRACKS_PER_BATCH", 2)
    store = site.open_crop_store()
    for camera in ("gate", "hall"):
        site.open_camera_store().add_camera(camera, camera, camera, make_camera_config())
        add_tracks(site, 3, camera, Label.incorrect)
    initial = client.post("/api/review/ranking").json()
    select_new_model(site, "hall")
    statuses = [client.post("/api/review/ranking").json() for _ in range(2)]
    assert [status["outdated_count"] for status in [initial, *statuses]] == [0, 1, 0]
    assert initial["models"] != statuses[0]["models"]

    tracks = store.list_pending_tracks(6)
    assert {track.id for track in tracks if track.predicted_label == Label.incorrect} == {1, 2, 3}
    # Track 6 was as uncertain as track 3, and now shares its rank with its identical siblings.
    positions = [index for index, track in enumerate(tracks) if track.camera == "hall"]
    assert positions == list(range(positions[0], positions[0] + 3))
    assert set(store.load_pseudo_labeled_faces(6).label) == {Label.incorrect}


def test_unusable_model_keeps_the_predictions(site, client, caplog):
    add_tracks(site, 2, label=Label.incorrect)
    select_new_model(site, graph=b"invalid")
    grid = client.get("/api/review").json()
    assert [track["guess"] for track in grid["tracks"]] == ["incorrect"] * 2
    assert grid["ranking"]["outdated_count"] == 0
    assert "keeps its predictions" in caplog.text


@pytest.mark.parametrize("role", [Role.VIEWER, Role.REVIEWER])
def test_role_gets_no_forbidden_route_address_or_token(site, app, role):
    address = "rtsp://127.0.0.1:9/lobby"
    site.open_camera_store().add_camera(address, address, "gate", make_camera_config())
    client = create_client(app, site.users.add_user("Ann", role))
    review_paths = ("/api/review", "/api/tracks", "/api/labels")
    administrator_paths = ("/api/view", "/api/cameras", "/api/users")
    with site.hold_run_lock():
        site.activity.set_description(f"Model version 3 is in {site.model_path}")
        for path, methods in app.openapi()["paths"].items():
            if path == "/plotly.js":
                continue
            for method in methods:
                response = client.request(method, re.sub(r"\{\w+\}", "1", path))
                if path.startswith(review_paths):
                    assert (response.status_code == 403) == (role is Role.VIEWER), path
                elif method != "get" or path.startswith(administrator_paths):
                    assert response.status_code == 403, path
                for secret in (site.dashboard_token, "/lobby", str(site.path)):
                    assert secret not in response.text, path


def test_damaged_database_reveals_no_path_to_an_unknown_token(site, app):
    site.database.path.write_bytes(b"damaged" * 1000)
    response = create_client(app, "unknown").get("/")
    assert response.status_code == 503
    assert str(site.path) not in response.text
