import pytest

from fedmask.common.errors import ConfigError
from fedmask_client.cameras.addresses import parse_camera_address
from fedmask_client.cameras.editing import add_camera, edit_camera

ADDRESS = parse_camera_address("rtsp://me:secret@127.0.0.1:1/a")


def test_command_changes_only_the_given_settings(site_directory, cli):
    add_camera(site_directory, ADDRESS, name="gate", settings={"fps": 5, "side": 640})
    arguments = ["client", "edit-camera", site_directory.path, "gate"]
    result = cli(*arguments, "exclude=[[0,0,0.5,1]]", "side=null")
    assert result.stdout.startswith("gate: rtsp://127.0.0.1:1/a\n")
    assert "  exclude=[[0.0,0.0,0.5,1.0]]\n" in result.stdout
    assert site_directory.open_camera_store().list_cameras()[0].location == ADDRESS.location

    document = cli(*arguments, "--url", "http://127.0.0.1:1/b?pwd=secret", "--json").json
    assert document["address"] == "http://127.0.0.1:1/b"
    (camera,) = site_directory.open_camera_store().list_cameras()
    assert camera.location == "http://127.0.0.1:1/b?pwd=secret"
    assert (camera.config.fps, camera.config.side, len(camera.config.exclude)) == (5, None, 1)


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("hall", {}, "there is no camera"),
        ("gate", {"address": parse_camera_address("rtsp://127.0.0.1:1/b")}, "other is already"),
        ("gate", {"settings": {"certificate": "0" * 64}}, "does not use TLS"),
        ("gate", {"settings": {"capture_size": "640x480"}}, "only to a USB camera"),
    ],
)
def test_rejected_edit_changes_nothing(site_directory, name, changes, expected):
    cameras = [
        add_camera(site_directory, ADDRESS, name="gate"),
        add_camera(site_directory, parse_camera_address("rtsp://127.0.0.1:1/b"), name="other"),
    ]
    with pytest.raises(ConfigError, match=expected):
        edit_camera(site_directory, name, **changes)
    assert site_directory.open_camera_store().list_cameras() == cameras


def test_recording_is_played_again_only_with_a_new_address(site_directory):
    store = site_directory.open_camera_store()
    original = add_camera(site_directory, ADDRESS, name="gate")
    store.save_position(original, 30)
    store.mark_finished("gate")
    assert edit_camera(site_directory, "gate", address=ADDRESS, settings={"fps": 5}).finished
    assert store.get_position("gate") == 30

    edit_camera(site_directory, "gate", address=parse_camera_address("http://127.0.0.1:1/b.mp4"))
    store.save_position(original, 31)  # The previous process has not stopped yet.
    assert not store.list_cameras()[0].finished
    assert store.get_position("gate") == 0
