"""The limits that a deployed site places on its server's models and on its peers."""

from collections.abc import Mapping

from fedmask.crypto.identity import compute_fingerprint
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.config import FederatedModelConfig, SrnetConfig
from fedmask_client.config import SiteConfig
from fedmask_client.federation.peer_keys import PeerKeyResolver, RotationSource
from fedmask_client.federation.roster import create_roster
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.roster import Roster


class SitePolicy:
    """Checks requests against the site's settings. Each check raises `RequestRejectedError`."""

    def __init__(
        self,
        directory: SiteDirectory,
        config: SiteConfig,
        rotation_source: RotationSource | None = None,
    ) -> None:
        self._resolver = PeerKeyResolver(directory, rotation_source)
        self._directory = directory
        self._config = config

    def check_model(self, model_config: FederatedModelConfig) -> None:
        """Allow only an SRNet within `max_width` and `max_size`."""
        if not isinstance(model_config, SrnetConfig):
            raise RequestRejectedError(
                RejectionCode.MODEL_NOT_ALLOWED,
                "this site runs only the networks that come with fedmask",
            )
        max_width = self._config.max_width
        max_size = self._config.max_size
        if model_config.width > max_width or model_config.size > max_size:
            raise RequestRejectedError(
                RejectionCode.MODEL_TOO_LARGE,
                f"this site runs models up to width {max_width}, size {max_size}",
            )

    def pin_peers(self, public_keys: Mapping[str, bytes]) -> None:
        """Check a cohort's identity keys, and pin them on first use.

        If `peers` is set, it must list them. In `full_model` mode, they must also be the roster.
        A key that a peer has replaced by a signed rotation stands for its successor.
        """
        members = {name: compute_fingerprint(key) for name, key in public_keys.items()}
        own_name = self._directory.invite.site
        peer_keys = {name: key for name, key in public_keys.items() if name != own_name}
        pinned = self._directory.peers.get_fingerprints()
        pinned_keys = {name: key for name, key in peer_keys.items() if name in pinned}
        current = self._resolver.resolve_fingerprints(
            map(pinned.__getitem__, pinned_keys), pinned_keys
        )
        for name in pinned_keys:
            if current[pinned[name]] != members[name]:
                raise RequestRejectedError(
                    RejectionCode.PEER_KEY_CHANGED,
                    f"the key of peer {name} has changed, without a valid rotation",
                    "the operator can revoke it, and invite it under a new name",
                )
        allowed = set(self._resolver.resolve_fingerprints(self._config.peers, peer_keys).values())
        for name in peer_keys:
            if allowed and members[name] not in allowed:
                raise RequestRejectedError(
                    RejectionCode.PEER_NOT_ALLOWED,
                    f"peer {name} is not among this site's allowed peers",
                )
        if self._config.privacy.mode is PrivacyMode.FULL_MODEL:
            self._check_roster(members, self._update_approved_roster(peer_keys), allowed)
        self._directory.peers.pin_fingerprints({name: members[name] for name in peer_keys})

    def _update_approved_roster(self, peer_keys: Mapping[str, bytes]) -> Roster | None:
        """Apply its members' rotations, so that it has the code that a new site would compute."""
        repository = self._directory.roster
        approved = repository.get_approved()
        if approved is None:
            return None
        current = self._resolver.resolve_fingerprints(approved.members.values(), peer_keys)
        members = {name: current[fingerprint] for name, fingerprint in approved.members.items()}
        if members == approved.members:
            return approved
        updated = create_roster(members)
        repository.replace_approved(approved.code, updated)
        return updated

    def _check_roster(
        self, members: dict[str, str], approved: Roster | None, allowed: set[str]
    ) -> None:
        """Require exactly the `approved` roster or, if there is none, the `allowed` peers."""
        repository = self._directory.roster
        fingerprints = set(members.values())
        if approved:
            expected = set(approved.members.values())
        else:
            expected = {*allowed, self._directory.fingerprint}
        if fingerprints == expected:
            repository.delete_proposed()
            return

        proposed = repository.get_proposed()
        if proposed is None or proposed.members != members:
            proposed = create_roster(members)
            repository.save_proposed(proposed)
        cause = f"the roster of {len(members)} sites with code {proposed.code} is not approved"
        remedy = "the site's administrator can review it with `fedmask client approve`"
        if fingerprints < expected:
            raise RequestRejectedError(
                RejectionCode.ROSTER_INCOMPLETE,
                f"the cohort has only {len(members)} of the {len(expected)} approved sites",
                "wait for the others; if they have left for good, see `fedmask client approve`",
            )
        if approved or self._config.peers:
            remedy = f"wait for exactly the approved sites, or {remedy}"
        raise RequestRejectedError(RejectionCode.ROSTER_NOT_APPROVED, cause, remedy)
