"""The commands that manage the dashboard's users."""

import pytest

from fedmask.common.users import Role, User
from tests.helpers.site import make_track_results


def test_user_is_added_listed_and_revoked(site_directory, cli):
    site = site_directory
    options = ["--role", "reviewer", "--url", "https://example.org/masks", "--json"]
    added = cli("client", "add-user", site.path, "Änne", *options).json
    assert added["page"] == f"https://example.org/masks/?token={added['token']}"
    assert site.users.find_user(added["token"]) == User("Änne", Role.REVIEWER)
    assert added["token"].encode() not in site.database.path.read_bytes()
    assert "exists" in cli("client", "add-user", site.path, "äNNE").error

    site.open_crop_store().add_tracks("gate", make_track_results(1))
    site.review.set_labels({1: "mask"}, "Änne")
    (user,) = cli("client", "users", site.path, "--json").json["users"]
    assert (user["name"], user["role"], user["labels"]) == ("Änne", "reviewer", 1)

    assert cli("client", "remove-user", site.path, "änne").exit_code == 0
    assert site.users.find_user(added["token"]) is None
    assert site.labeled_tracks.count_by_user() == {"Änne": 1}
    assert "no user is named" in cli("client", "remove-user", site.path, "Änne").error


def test_default_is_a_viewer_on_the_recorded_port(site_directory, cli):
    site_directory.activity.set_dashboard_port(8480)
    added = cli("client", "add-user", site_directory.path, "Ann", "--json").json
    assert added["page"].startswith("http://127.0.0.1:8480/?token=")
    assert site_directory.users.find_user(added["token"]).role is Role.VIEWER


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        *(([name], "is invalid") for name in ["", "+1", "a\nb", "a" * 65, "a\udcff"]),
        (["Owner"], "reserved"),
        (["Ann", "--url", "example.org"], "--url"),
        (["Ann", "--url", "https://example.org/?token=x"], "--url"),
    ],
)
def test_invalid_user_is_not_added(site_directory, cli, arguments, expected_text):
    assert expected_text in cli("client", "add-user", site_directory.path, *arguments).error
    assert site_directory.users.list_users() == []
