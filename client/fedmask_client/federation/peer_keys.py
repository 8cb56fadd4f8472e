"""Following the key rotations of peers, without trusting the server that relays them.

Each key has at most one successor at a site, and a replaced key is never accepted again. A trusted
fingerprint therefore stands for exactly one key, and cannot admit several sham peers.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise

import httpx

from fedmask.common.logging import logger
from fedmask.crypto.identity import compute_fingerprint
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.key_rotation import KeyRotation, verify_rotation_chain
from fedmask_client.federation.connection_errors import describe_connection_error
from fedmask_client.federation.enrollment_requests import fetch_rotations
from fedmask_client.storage.directory import SiteDirectory

type RotationSource = Callable[[str], Sequence[KeyRotation]]
"""Returns the unverified rotations of a site name, or raises `httpx.HTTPError`."""


class PeerKeyResolver:
    """Translates fingerprints that the site trusts into those of their owners' current keys.

    Args:
        directory: The site, which has an invite.
        rotation_source: By default, the site's server.
    """

    def __init__(
        self, directory: SiteDirectory, rotation_source: RotationSource | None = None
    ) -> None:
        self._directory = directory
        self._rotation_source = rotation_source or partial(fetch_rotations, directory)

    def resolve_fingerprints(
        self, trusted: Iterable[str], public_keys: Mapping[str, bytes]
    ) -> dict[str, str]:
        """Map each `trusted` fingerprint, which may be one of this site's, to its current one.

        While a trusted key is missing from the cohort `public_keys`, the rotations of its other
        members are fetched. That ends at the first member whose key does not succeed a trusted one.

        Raises:
            RequestRejectedError: A member uses a replaced key, or a request to the server failed.
        """
        successors = self._load_successors()
        members = {name: compute_fingerprint(key) for name, key in public_keys.items()}
        for name, fingerprint in members.items():
            if fingerprint in successors:
                raise RequestRejectedError(
                    RejectionCode.PEER_KEY_CHANGED, f"peer {name} uses a key that was replaced"
                )
        current = {fingerprint: _follow_chain(fingerprint, successors) for fingerprint in trusted}
        known = {*current.values(), self._directory.fingerprint}
        missing = set(current.values()) - {*members.values(), self._directory.fingerprint}
        for name, fingerprint in members.items():
            if missing and fingerprint not in known:
                chain = self._fetch_chain(name, public_keys[name], successors)
                if missing.isdisjoint(chain):
                    break
                self._directory.peers.add_rotations(chain)
                logger.info("Peer %s has rotated its key, to fingerprint %s", name, fingerprint)
                successors.update(pairwise(chain))
                missing.difference_update(chain)
        return {fingerprint: _follow_chain(fingerprint, successors) for fingerprint in current}

    def _load_successors(self) -> dict[str, str]:
        """Include the site's own earlier keys, with which a thief could pose as a peer."""
        own_fingerprint = self._directory.fingerprint
        successors = self._directory.peers.get_successors()
        successors |= dict.fromkeys(
            self._directory.read_key_history().fingerprints, own_fingerprint
        )
        successors.pop(own_fingerprint, None)
        return successors

    def _fetch_chain(
        self, name: str, public_key: bytes, successors: Mapping[str, str]
    ) -> list[str]:
        """Return a peer's successive fingerprints; none if invalid or contrary to `successors`."""
        try:
            rotations = self._rotation_source(name)
        except httpx.HTTPError as error:
            logger.warning(
                "Cannot fetch the key rotations of %s: %s", name, describe_connection_error(error)
            )
            raise RequestRejectedError(
                RejectionCode.PEER_KEY_CHANGED,
                f"the key of peer {name} is new to this site, which could not fetch its rotations",
            ) from None
        keys = [*(rotation.previous_public_key for rotation in rotations), public_key]
        chain = [compute_fingerprint(key) for key in keys]
        is_valid = (
            verify_rotation_chain(rotations, name, public_key)
            and self._directory.fingerprint not in chain
            and all(successors.get(old, new) == new for old, new in pairwise(chain))
        )
        return chain if is_valid else []


def _follow_chain(fingerprint: str, successors: Mapping[str, str]) -> str:
    for _ in successors:  # The bound holds even if a restored key file has closed a cycle.
        if fingerprint not in successors:
            break
        fingerprint = successors[fingerprint]
    return fingerprint
