"""Bringing a restored directory up to date from a checkpoint that it does not know."""

from fedmask.common.logging import logger
from fedmask.crypto.identity import compute_fingerprint
from fedmask.federation.checkpoint import Checkpoint
from fedmask_server.storage.audit_log import AuditEventKind
from fedmask_server.storage.checkpoints import (
    CheckpointIssuer,
    HistorySnapshot,
    Roster,
    RosterEntry,
)
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.model_registry import ModelRegistry
from fedmask_server.storage.versions import Rollback, compute_abandoned_rounds


class HistoryMerger:
    """Checks the sites' checkpoints, and merges those that a restore has lost.

    A site can return only what the server once issued, and merging is monotonic: no revocation is
    undone, and no key or round number goes back. Replaying checkpoints therefore gains nothing.
    """

    def __init__(self, directory: ServerDirectory, issuer: CheckpointIssuer) -> None:
        self._directory = directory
        self._history = directory.history
        self._issuer = issuer

    def check_checkpoint(self, checkpoint: Checkpoint, site_name: str) -> None:
        """Merge `checkpoint` unless it is known or forged, and hold the rounds if that is needed.

        Once the operator has confirmed the roster, the checkpoints that sites bring later from the
        same lost history need a confirmation only if they change the roster, contradict a site's
        key or add a rollback.
        """
        snapshot = self._issuer.read_snapshot(checkpoint)
        if snapshot is None:
            logger.warning("%s returned a checkpoint that this server did not issue", site_name)
            return
        if self._history.has_checkpoint_id(snapshot.id):
            return
        with self._directory.database.open_transaction():
            local = self._issuer.read_snapshot(self._issuer.update_checkpoint())
            assert local is not None
            merged_roster = self._merge_roster(local.roster, snapshot.roster, site_name)
            has_new_rollbacks = self._merge_rounds(snapshot, site_name)
            is_new_restore = snapshot.confirmation_count >= local.confirmation_count
            needs_hold = is_new_restore or has_new_rollbacks or merged_roster
            if needs_hold and self._history.get_hold() is None:
                detail = f"this directory is an old copy: {site_name} has seen a later state"
                self._history.start_hold(detail)
            self._report_key_conflicts(local.roster, snapshot.roster, site_name)
            self._history.raise_confirmation_count(snapshot.confirmation_count)
            self._history.add_checkpoint_id(snapshot.id)
            self._issuer.update_checkpoint(
                min_sequence=checkpoint.sequence + 1, merged_roster=merged_roster
            )

    def _merge_roster(self, local: Roster, remote: Roster, site_name: str) -> Roster:
        """Apply the lost joins, changes of key and revocations, and return the changed entries."""
        sites = self._directory.sites
        changed = {}
        for name, entry in remote.items():
            known = local.get(name)
            merged = entry
            if known:
                is_newer = entry.key_time > known.key_time
                newer = entry if is_newer and not sites.is_key_replaced(entry.public_key) else known
                merged = newer._replace(is_revoked=known.is_revoked or entry.is_revoked)
                if merged._replace(key_time=known.key_time) == known:
                    continue
            if sites.restore_site(name, merged.public_key, is_revoked=merged.is_revoked):
                changed[name] = merged
                fingerprint = compute_fingerprint(merged.public_key)
                fact = "is revoked" if merged.is_revoked else f"has fingerprint {fingerprint}"
                self._report_recovery(f"{name} {fact}", site_name)
        return changed

    def _report_key_conflicts(self, local: Roster, remote: Roster, site_name: str) -> None:
        """Start a hold, once, for each name that both histories have bound to unrelated keys."""
        for name in sorted(local.keys() & remote.keys()):
            if not self._is_key_conflict(name, local[name], remote[name]):
                continue
            local_fingerprint = compute_fingerprint(local[name].public_key)
            remote_fingerprint = compute_fingerprint(remote[name].public_key)
            conflict = f"{name} has two keys: {local_fingerprint} since the restore, and "
            conflict += f"{remote_fingerprint} before it"
            if not self._directory.audit_log.list_events(1, search=conflict):
                detail = (
                    f"{conflict}, according to the checkpoint at {site_name} (a stolen key or "
                    "invite, unless you have invited that site again)"
                )
                logger.warning("After a restore: %s", detail)
                self._history.start_hold(detail)

    def _is_key_conflict(self, name: str, local: RosterEntry, remote: RosterEntry) -> bool:
        if local.public_key == remote.public_key or local.is_revoked or remote.is_revoked:
            return False
        if remote.key_time > local.key_time:
            return False  # `_merge_roster` applies and reports it.
        sites = self._directory.sites
        rotations = sites.list_rotations(name)
        # A key that came from another checkpoint may have predecessors without a stored rotation.
        knows_all_keys = local.key_time == 0 or any(
            rotation.public_key == local.public_key for rotation in rotations
        )
        return knows_all_keys and not sites.is_key_replaced(remote.public_key)

    def _merge_rounds(self, snapshot: HistorySnapshot, site_name: str) -> bool:
        """Apply the lost rounds and rollbacks, and return whether there was such a rollback."""
        rounds = self._directory.rounds
        last_round = rounds.get_last_round_number()
        record = snapshot.last_round
        if record and record.round_number > last_round:
            rounds.add_round(record)
            self._history.increment_generation()
            self._report_recovery(f"the last round was {record.round_number}", site_name)
        has_lost_rollbacks = self._merge_rollbacks(snapshot.rollbacks, last_round, site_name)
        ModelRegistry(self._directory).advance_to(snapshot.published)
        return has_lost_rollbacks

    def _merge_rollbacks(
        self, remote: list[Rollback], local_last_round: int, site_name: str
    ) -> bool:
        """Append the lost ones of `remote`, and return whether there were any.

        Each rollback supersedes the earlier ones whose `last_round` is not below its `version`,
        so the order matters. `local_last_round` is the latest round before this merge.
        """
        versions = self._directory.versions
        local = versions.list_rollbacks()
        local_ids = {rollback.id for rollback in local}
        lost = [rollback for rollback in remote if rollback.id not in local_ids]
        for rollback in lost:
            self._report_recovery(f"a rollback to version {rollback.version}", site_name)

        additions = [rollback for rollback in lost if rollback.last_round < local_last_round]
        if additions:
            # Rounds since the restore descend from a model that these would have removed.
            version = min(rollback.version for rollback in additions)
            additions.append(Rollback.create(last_round=local_last_round, version=version))
        additions += [rollback for rollback in lost if rollback.last_round >= local_last_round]

        last_round = self._directory.rounds.get_last_round_number()
        has_own_rollback = bool(local) and local[-1].id not in {item.id for item in remote}
        if has_own_rollback and (lost or last_round > local_last_round):
            # A rollback since the restore stays in force, and covers the lost rounds too.
            version = min([self._directory.rounds.get_head().version, *(r.version for r in lost)])
            for first, last in compute_abandoned_rounds(local):
                if first <= version <= last:
                    version = first - 1
            additions.append(Rollback.create(last_round=last_round, version=version))
        for rollback in additions:
            versions.add_rollback(rollback)
        return bool(lost)

    def _report_recovery(self, fact: str, site_name: str) -> None:
        detail = f"{fact}, according to the checkpoint at {site_name}"
        logger.warning("After a restore: %s", detail)
        self._directory.audit_log.add_event(AuditEventKind.RECOVER, detail)
