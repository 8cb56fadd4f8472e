import pytest

from fedmask.common.schema import to_dict
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_client.cameras.health import CameraHealth, CameraState, write_health_file
from fedmask_client.config import DEFAULT_EPSILON
from fedmask_client.status import LiveModelStatus, get_site_status, list_camera_statuses
from fedmask_client.storage.live_model import SHIPPED_MODEL, Selection
from tests.helpers.site import make_camera_config


def add_camera(site, name):
    address = f"127.0.0.1:1/{name}"
    site.open_camera_store().add_camera(
        f"rtsp://me:secret@{address}", f"rtsp://{address}", name, make_camera_config()
    )


def test_json_of_a_new_site_without_its_store_key(site_directory):
    site_directory.keys.key_path.unlink()
    no_faces = {"no_mask": 0, "mask": 0, "incorrect": 0}
    assert to_dict(get_site_status(site_directory)) == {
        "site": None,
        "server": None,
        "fingerprint": site_directory.fingerprint,
        "enrolled": False,
        "running": False,
        "activity": "stopped",
        "page": None,
        "tunnel": None,
        "cameras": [],
        "privacy": {"mode": "dp_adapter", "epsilon": 0, "budget": DEFAULT_EPSILON},
        "model": None,
        "model_version": None,
        "live_model": {
            "name": "shipped",
            "accuracy": None,
            "accuracy_interval": None,
            "faces": 0,
            "pin": None,
            "reason": "not evaluated yet",
        },
        "camera_models": {},
        "warnings": [],
        "faces": {"training": no_faces, "scoring": no_faces},
        "tracks_to_review": 0,
        "fleet_day": None,
        "store": {"pending_erasures": 0, "problems": [], "quarantined": {}},
    }


def test_json_of_a_camera(site_directory):
    add_camera(site_directory, "gate")
    health = CameraHealth(
        state=CameraState.WATCHING,
        resolution="1280x720",
        input_side=640,
        fps=11.5,
        max_latency=0.1,
        model_name="shipped",
    )
    write_health_file(site_directory, {"gate": health})
    (status,) = list_camera_statuses(site_directory, is_running=True)
    assert list(to_dict(status).items()) == [
        ("name", "gate"),
        ("address", "rtsp://127.0.0.1:1/gate"),
        ("state", "watching"),
        ("problem", None),
        ("size", "1280x720"),
        ("side", 640),
        ("rotation", None),
        ("scan_interval_factor", None),
        ("fps", 11.5),
        ("delay", 0.1),
        ("model", "shipped"),
    ]


def test_recorded_health_applies_only_to_active_cameras_of_a_running_site(site_directory):
    for name in ("a", "b", "c"):
        add_camera(site_directory, name)
    site_directory.cameras.mark_finished("c")
    down = CameraHealth(state=CameraState.DOWN)
    write_health_file(site_directory, {"a": down, "c": down})
    running = list_camera_statuses(site_directory, is_running=True)
    assert [status.state for status in running] == ["down", "connecting", "finished"]
    stopped = list_camera_statuses(site_directory, is_running=False)
    assert [status.state for status in stopped] == ["stopped", "stopped", "finished"]


def test_run_in_full_model_mode_has_no_epsilon(site_directory):
    site_directory.run_privacy.set_settings(PrivacyMode.FULL_MODEL, 8)
    privacy = get_site_status(site_directory).privacy
    assert to_dict(privacy) == {"mode": "full_model", "epsilon": None, "budget": None}


def test_accuracy_interval_counts_tracks_instead_of_crops():
    selection = Selection(
        model=SHIPPED_MODEL, reason="", face_count=30, group_count=10, accuracy=0.8
    )
    interval = LiveModelStatus.from_selection(selection).accuracy_interval
    assert interval == pytest.approx((0.490, 0.943), abs=0.001)
