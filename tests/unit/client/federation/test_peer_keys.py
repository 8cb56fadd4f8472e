"""Peers' key rotations, as a malicious server may relay them to a `SitePolicy`."""

from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest

from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask_client.federation.policy import SitePolicy
from fedmask_client.federation.roster import create_roster
from tests.helpers.key_rotation import KeyChain

PEER = KeyChain()
ROTATED_PEER = PEER.rotate_key("b")


class PolicyDriver:
    """Presents cohorts to site a, and records the names whose rotations it fetches."""

    def __init__(self, site):
        site.invite = SimpleNamespace(site="a")
        self.site = site
        self.config = site.load_config()
        self.fetched_names = []

    def allow_peers(self, *chains):
        self.config = replace(self.config, peers=[chain.fingerprint for chain in chains])

    def present_cohort(self, **chains):
        """Return the rejection code, or None."""

        def get_rotations(name):
            self.fetched_names.append(name)
            return chains[name].rotations

        public_keys = {name: chain.public_key for name, chain in chains.items()}
        policy = SitePolicy(self.site, self.config, get_rotations)
        try:
            policy.pin_peers({"a": self.site.public_key_pem, **public_keys})
        except RequestRejectedError as error:
            return error.code
        return None


@pytest.fixture
def driver(site_directory):
    return PolicyDriver(site_directory)


def test_pin_follows_rotations_and_never_returns(driver):
    latest = ROTATED_PEER.rotate_key("b")
    other = KeyChain()
    for chain in (PEER, PEER, latest, latest):
        assert driver.present_cohort(b=chain, c=other) is None
    assert driver.fetched_names == ["b"]
    assert driver.site.peers.get_fingerprints()["b"] == latest.fingerprint

    for chain in (PEER, ROTATED_PEER, PEER.rotate_key("b"), KeyChain().rotate_key("b")):
        assert driver.present_cohort(b=chain) is RejectionCode.PEER_KEY_CHANGED
    assert driver.present_cohort(sham=PEER) is RejectionCode.PEER_KEY_CHANGED
    assert driver.present_cohort(b=latest) is None


def test_forged_rotation_is_rejected(driver):
    driver.present_cohort(b=PEER)
    sham = KeyChain()
    forged = replace(ROTATED_PEER.rotations[0], public_key=sham.public_key)
    code = driver.present_cohort(b=KeyChain(sham.private_key, (forged,)))
    assert code is RejectionCode.PEER_KEY_CHANGED
    assert driver.site.peers.get_fingerprints() == {"b": PEER.fingerprint}


def test_listed_fingerprint_admits_exactly_one_successor(driver):
    driver.allow_peers(PEER)
    sham = PEER.rotate_key("sham")
    assert driver.present_cohort(b=ROTATED_PEER, sham=sham) is RejectionCode.PEER_NOT_ALLOWED
    assert driver.present_cohort(sham=sham) is RejectionCode.PEER_NOT_ALLOWED
    assert driver.present_cohort(b=ROTATED_PEER) is None


def test_fingerprint_from_before_the_first_pin_can_be_listed(driver):
    latest = ROTATED_PEER.rotate_key("b")
    driver.present_cohort(b=ROTATED_PEER)
    driver.present_cohort(b=KeyChain(latest.private_key, latest.rotations[1:]))
    driver.allow_peers(PEER)
    assert driver.present_cohort(b=latest) is None


def test_own_previous_key_admits_no_peer(driver):
    stolen = KeyChain(driver.site.identity_key)
    driver.allow_peers(stolen, PEER)
    driver.site.replace_identity_key(KeyChain().private_key)
    assert driver.present_cohort(sham=stolen) is RejectionCode.PEER_KEY_CHANGED
    assert driver.present_cohort(sham=stolen.rotate_key("sham")) is RejectionCode.PEER_NOT_ALLOWED


def test_cohort_of_unknown_sites_causes_one_request(driver):
    driver.allow_peers(PEER)
    code = driver.present_cohort(x=KeyChain(), y=KeyChain(), z=KeyChain())
    assert code is RejectionCode.PEER_NOT_ALLOWED
    assert driver.fetched_names == ["x"]


def test_approved_roster_follows_own_and_peer_rotations(driver):
    site = driver.site
    driver.config = site.load_config(["privacy.mode=full_model"])
    assert driver.present_cohort(b=PEER) is RejectionCode.ROSTER_NOT_APPROVED
    site.roster.approve_proposed(site.roster.get_proposed().code)

    site.replace_identity_key(KeyChain().private_key)
    assert driver.present_cohort(b=ROTATED_PEER) is None
    expected = create_roster({"a": site.fingerprint, "b": ROTATED_PEER.fingerprint})
    assert site.roster.get_approved() == expected


def test_failed_request_rejects_only_this_cohort(driver):
    def fail_request(_):
        raise httpx.ConnectError("refused")

    driver.present_cohort(b=PEER)
    policy = SitePolicy(driver.site, driver.config, fail_request)
    with pytest.raises(RequestRejectedError, match="could not fetch"):
        policy.pin_peers({"b": ROTATED_PEER.public_key})
    assert driver.present_cohort(b=ROTATED_PEER) is None
