from dataclasses import replace

import pytest

from fedmask.federation.errors import HttpErrorCode
from fedmask_server.enrollment import registration
from fedmask_server.enrollment.invites import create_invite, revoke_site
from fedmask_server.enrollment.registration import InviteRejectedError, redeem_invite
from tests.helpers.key_rotation import KeyChain

FIRST = KeyChain()
SECOND = FIRST.rotate_key("a")
THIRD = SECOND.rotate_key("a")


@pytest.fixture
def register_key(server_directory):
    """A function that redeems site a's invite with a `KeyChain`. It returns any rejection code."""
    token = create_invite(server_directory, "a", 1).token

    def redeem_with(chain, token=token):
        try:
            redeem_invite(server_directory, token, chain.public_key, chain.rotations)
        except InviteRejectedError as error:
            return error.code
        return None

    return redeem_with


def test_missed_rotations_apply_once_and_cannot_be_undone(server_directory, register_key):
    for chain in (FIRST, THIRD, THIRD):
        assert register_key(chain) is None
    for chain in (
        FIRST,
        SECOND,
        FIRST.rotate_key("a"),
        KeyChain(THIRD.private_key).rotate_key("a", FIRST),
    ):
        assert register_key(chain) is HttpErrorCode.KEY_REPLACED

    sites = server_directory.sites
    assert sites.get_public_keys() == {"a": THIRD.public_key}
    assert sites.list_rotations("a") == THIRD.rotations
    assert set(sites.get_names_by_fingerprint()) == {
        chain.fingerprint for chain in (FIRST, SECOND, THIRD)
    }
    events = server_directory.audit_log.list_events(9)
    assert [event.kind for event in events] == ["invite", "join", "rotate"]
    assert events[-1].detail == f"a, from fingerprint {FIRST.fingerprint} to {THIRD.fingerprint}"


def test_token_alone_does_not_replace_the_key(server_directory, register_key):
    register_key(FIRST)
    unrelated = KeyChain().rotate_key("a")
    forged = replace(unrelated.rotations[0], previous_public_key=FIRST.public_key)
    assert register_key(unrelated) is HttpErrorCode.INVITE_USED
    for chain in (KeyChain(unrelated.private_key, (forged,)), FIRST.rotate_key("b")):
        assert register_key(chain) is HttpErrorCode.INVALID_KEY_PROOF
    assert server_directory.sites.get_public_keys() == {"a": FIRST.public_key}


def test_revoked_site_cannot_rotate(server_directory, register_key):
    register_key(FIRST)
    revoke_site(server_directory, "a")
    assert register_key(SECOND) is HttpErrorCode.SITE_REVOKED
    assert server_directory.sites.get_names_by_fingerprint() == {}


def test_replaced_key_cannot_enroll_another_site(server_directory, register_key):
    register_key(SECOND)
    token = create_invite(server_directory, "b", 1).token
    assert register_key(FIRST, token) is HttpErrorCode.KEY_REPLACED


def test_rotation_limit_applies_across_requests(server_directory, register_key, monkeypatch):
    monkeypatch.setattr(registration, "MAX_ROTATION_COUNT", 1)
    register_key(SECOND)
    chain = KeyChain(SECOND.private_key).rotate_key("a")
    assert register_key(chain) is HttpErrorCode.INVALID_KEY_PROOF
    assert server_directory.sites.list_rotations("a") == SECOND.rotations


def test_restored_site_without_a_token_supplies_its_rotations(server_directory):
    sites = server_directory.sites
    assert sites.restore_site("a", SECOND.public_key, is_revoked=False)
    assert not sites.restore_site("b", SECOND.public_key, is_revoked=False)
    assert redeem_invite(server_directory, "unknown", THIRD.public_key, THIRD.rotations) == "a"
    assert sites.list_rotations("a") == THIRD.rotations

    assert sites.restore_site("a", SECOND.public_key, is_revoked=False)
    assert sites.get_public_keys() == {"a": THIRD.public_key}
    for is_revoked in (True, False):
        sites.restore_site("a", SECOND.public_key, is_revoked=is_revoked)
        assert sites.get_public_keys() == {}
