from types import SimpleNamespace

import pytest

from fedmask.crypto.identity import compute_fingerprint
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask_client.federation.policy import SitePolicy
from tests.helpers.config import TINY_LOCATOR, load_training_config


@pytest.fixture
def create_policy(site_directory):
    site_directory.invite = SimpleNamespace(site="a")
    return lambda *overrides: SitePolicy(
        site_directory, site_directory.load_config(overrides), lambda _: ()
    )


def get_rejection_code(check, *arguments):
    """Call `check`, and return its rejection code, or None if it accepts."""
    try:
        check(*arguments)
    except RequestRejectedError as error:
        return error.code
    return None


def test_only_srnet_is_allowed(create_policy):
    locator_config = load_training_config(*TINY_LOCATOR).model
    code = get_rejection_code(create_policy().check_model, locator_config)
    assert code is RejectionCode.MODEL_NOT_ALLOWED


def test_peer_keys_are_pinned_on_first_use(site_directory, create_policy):
    policy = create_policy()
    policy.pin_peers({"a": b"own", "b": b"first"})
    policy.pin_peers({"b": b"first", "c": b"other"})
    with pytest.raises(RequestRejectedError, match="peer b has changed") as raised:
        policy.pin_peers({"d": b"new", "b": b"second"})
    assert raised.value.code is RejectionCode.PEER_KEY_CHANGED
    assert site_directory.peers.get_fingerprints() == {
        "b": compute_fingerprint(b"first"),
        "c": compute_fingerprint(b"other"),
    }
