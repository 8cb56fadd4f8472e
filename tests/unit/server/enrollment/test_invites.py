import pytest

from fedmask.common.errors import ConfigError
from fedmask.federation.errors import HttpErrorCode
from fedmask_server.enrollment import invites
from fedmask_server.enrollment.invites import create_invite, record_expired_invites, revoke_site
from fedmask_server.enrollment.registration import InviteRejectedError, redeem_invite
from fedmask_server.status import get_server_status


@pytest.fixture
def create_token(server_directory, tmp_path):
    def invite_site(name, valid_hours=1):
        return create_invite(server_directory, name, valid_hours, tmp_path / name).token

    return invite_site


def list_event_kinds(directory):
    return [event.kind for event in directory.audit_log.list_events(20)]


def get_rejection_code(directory, token, public_key):
    with pytest.raises(InviteRejectedError) as caught:
        redeem_invite(directory, token, public_key)
    return caught.value.code


def test_invite_is_bound_to_the_first_key(server_directory, create_token):
    token = create_token("a")
    for _ in range(2):
        assert redeem_invite(server_directory, token, b"key") == "a"
    assert get_rejection_code(server_directory, token, b"other") is HttpErrorCode.INVITE_USED
    assert server_directory.sites.get_public_keys() == {"a": b"key"}
    assert list_event_kinds(server_directory) == ["invite", "join"]


def test_key_cannot_enroll_two_sites(server_directory, create_token):
    redeem_invite(server_directory, create_token("a"), b"key")
    code = get_rejection_code(server_directory, create_token("b"), b"key")
    assert code is HttpErrorCode.INVITE_USED


def test_expired_invite_is_rejected(server_directory, create_token):
    code = get_rejection_code(server_directory, create_token("a", valid_hours=-1), b"key")
    assert code is HttpErrorCode.INVITE_EXPIRED


def test_new_invite_invalidates_the_previous_one(server_directory, create_token):
    old_token = create_token("a")
    new_token = create_token("a")
    assert get_rejection_code(server_directory, old_token, b"key") is HttpErrorCode.INVITE_UNKNOWN
    assert redeem_invite(server_directory, new_token, b"key") == "a"


def test_failed_write_keeps_the_previous_invite(server_directory, create_token, tmp_path):
    token = create_token("a")
    with pytest.raises(FileExistsError):
        create_invite(server_directory, "a", 1, tmp_path / "a" / "below-a-file")
    assert redeem_invite(server_directory, token, b"key") == "a"


def test_revoked_invite_frees_the_name_and_a_revoked_site_does_not(server_directory, create_token):
    token = create_token("a")
    revoke_site(server_directory, "a")
    assert get_rejection_code(server_directory, token, b"key") is HttpErrorCode.INVITE_UNKNOWN

    token = create_token("a")
    redeem_invite(server_directory, token, b"key")
    revoke_site(server_directory, "a")
    assert get_rejection_code(server_directory, token, b"key") is HttpErrorCode.SITE_REVOKED
    assert server_directory.sites.get_public_keys() == {}
    with pytest.raises(ConfigError, match=r"'a' was revoked.*new name"):
        create_token("a")
    with pytest.raises(ConfigError, match="'A' looks like 'a', which was revoked"):
        create_token("A")
    assert revoke_site(server_directory, "a") == "a was already revoked."
    assert list_event_kinds(server_directory).count("revoke") == 2


def test_invalid_and_confusable_names_are_rejected(server_directory, create_token):
    token = create_token("lobby")
    with pytest.raises(ConfigError, match="write 'lobby'"):
        create_token("lobby ")
    with pytest.raises(ConfigError, match="looks like 'lobby', which has an invite"):
        create_token("l\u043ebby")
    with pytest.raises(ConfigError, match="did you mean 'lobby'"):
        revoke_site(server_directory, "Lobby")
    assert redeem_invite(server_directory, token, b"key") == "lobby"


def test_stored_name_that_is_invalid_as_a_new_one_keeps_working(server_directory, create_token):
    for name in ("lobby", "lobby "):
        server_directory.sites.add_invite(name, name, 0)
    assert redeem_invite(server_directory, create_token("lobby "), b"key") == "lobby "
    revoke_site(server_directory, "lobby ")
    status = get_server_status(server_directory)
    assert (status.revoked, status.expired) == (["lobby "], ["lobby"])


def test_decomposed_name_finds_the_composed_one(server_directory, create_token):
    assert redeem_invite(server_directory, create_token("cafe\u0301"), b"key") == "caf\u00e9"
    assert revoke_site(server_directory, "cafe\u0301").startswith("Revoked caf\u00e9.")


def test_each_expired_invite_is_logged_once(server_directory, create_token):
    create_token("valid")
    create_token("late", valid_hours=-1)
    for _ in range(2):
        record_expired_invites(server_directory)
    assert list_event_kinds(server_directory) == ["invite", "invite", "expire"]
    assert server_directory.audit_log.list_events(1)[0].detail.startswith("late, not redeemed by")

    create_token("late", valid_hours=-1)
    create_token("late")  # It replaces an invite whose expiry has not been logged yet.
    assert list_event_kinds(server_directory)[3:] == ["invite", "expire", "invite"]
    assert get_server_status(server_directory).expired == []


def test_site_limit_counts_enrolled_sites_and_valid_invites(
    server_directory, create_token, monkeypatch
):
    monkeypatch.setattr(invites, "MAX_COHORT_SIZE", 2)
    create_token("expired", valid_hours=-1)
    redeem_invite(server_directory, create_token("enrolled"), b"key")
    for _ in range(2):
        create_token("invited")
    for name in ("new", "expired"):
        with pytest.raises(ConfigError, match="the limit is 2"):
            create_token(name)
    revoke_site(server_directory, "enrolled")
    create_token("new")
