"""Issuing checkpoints, and reading those that sites return."""

import secrets
import time
import zlib
from dataclasses import replace
from typing import NamedTuple

from cryptography.exceptions import InvalidTag

from fedmask.common.schema import parse_as, schema, to_json
from fedmask.crypto.encryption import decrypt, encrypt
from fedmask.federation.checkpoint import (
    MAX_RECOVERABLE_VERSIONS,
    MAX_ROLLBACK_COUNT,
    Checkpoint,
    is_abandoned,
)
from fedmask_server.federation.round_record import RoundRecord
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.history import VersionDigest
from fedmask_server.storage.versions import Rollback, compute_abandoned_rounds

_KEY_PURPOSE = b"fedmask checkpoint"


class RosterEntry(NamedTuple):
    """An enrolled site. `key_time` is the Unix time of its latest change of key, or 0."""

    public_key: bytes
    key_time: float
    is_revoked: bool


type Roster = dict[str, RosterEntry]


@schema
class HistorySnapshot:
    """What a restored server learns from a checkpoint.

    Attributes:
        id: A random ID of the checkpoint.
        confirmation_count: How often the operator had confirmed the roster.
        roster: The enrolled and revoked sites by name.
        rollbacks: The latest rollbacks, oldest first.
        published: The published version last, after the earlier ones that sites may still have.
        last_round: The latest round's record, if there was one.
    """

    id: str
    confirmation_count: int
    roster: Roster
    rollbacks: list[Rollback]
    published: list[VersionDigest]
    last_round: RoundRecord | None


class CheckpointIssuer:
    """Encrypts and authenticates snapshots with a key that is derived from the authority's.

    The starting model must have been stored.
    """

    def __init__(self, directory: ServerDirectory) -> None:
        self._directory = directory
        self._key = directory.derive_key(_KEY_PURPOSE)

    def update_checkpoint(
        self, *, min_sequence: int = 1, merged_roster: Roster | None = None
    ) -> Checkpoint:
        """Return the checkpoint of the directory's present state, which is durable by then.

        A new one is issued if the state has changed, or the latest is below `min_sequence`. The
        entries of `merged_roster`, which come from another checkpoint, keep their `key_time`.
        """
        history = self._directory.history
        with self._directory.database.open_transaction():
            latest = history.get_checkpoint()
            previous = self.read_snapshot(latest) if latest else None
            previous_roster = previous.roster if previous else {}
            snapshot = self._take_snapshot(previous_roster | (merged_roster or {}))
            is_unchanged = previous is not None and replace(snapshot, id=previous.id) == previous
            if latest and is_unchanged and latest.sequence >= min_sequence:
                return latest
            public_fields = Checkpoint(
                sequence=max(latest.sequence + 1 if latest else 1, min_sequence),
                abandoned_rounds=compute_abandoned_rounds(snapshot.rollbacks),
                ciphertext=b"",
            )
            plaintext = zlib.compress(to_json(snapshot).encode())
            ciphertext = encrypt(self._key, plaintext, to_json(public_fields).encode())
            checkpoint = replace(public_fields, ciphertext=ciphertext)
            history.add_checkpoint_id(snapshot.id)
            history.set_checkpoint(checkpoint)
        return checkpoint

    def read_snapshot(self, checkpoint: Checkpoint) -> HistorySnapshot | None:
        """Return the content of `checkpoint`, or None unless this federation issued it as it is."""
        associated_data = to_json(replace(checkpoint, ciphertext=b"")).encode()
        try:
            plaintext = decrypt(self._key, checkpoint.ciphertext, associated_data)
        except (InvalidTag, ValueError):
            return None
        return parse_as(HistorySnapshot, zlib.decompress(plaintext), "a newer fedmask's checkpoint")

    def _take_snapshot(self, previous_roster: Roster) -> HistorySnapshot:
        directory = self._directory
        head_version = directory.rounds.get_head().version
        abandoned_rounds = directory.versions.list_abandoned_rounds()
        published = [
            VersionDigest(record.number, record.weights_sha256)
            for record in directory.versions.list_records()
            if record.is_published
            and record.number <= head_version
            and not is_abandoned(record.number, abandoned_rounds)
        ]
        published += directory.history.list_missing_versions()
        return HistorySnapshot(
            id=secrets.token_hex(16),
            confirmation_count=directory.history.get_confirmation_count(),
            roster=self._build_roster(previous_roster),
            rollbacks=directory.versions.list_rollbacks()[-MAX_ROLLBACK_COUNT:],
            published=published[-MAX_RECOVERABLE_VERSIONS:],
            last_round=directory.rounds.get_last_round(),
        )

    def _build_roster(self, previous_roster: Roster) -> Roster:
        roster = {}
        for site in self._directory.sites.list_sites():
            if site.public_key is None:
                continue
            previous = previous_roster.get(site.name)
            key_time = previous.key_time if previous else 0
            if previous and previous.public_key != site.public_key:
                key_time = max(time.time(), key_time + 1)  # The clock may have been set back.
            roster[site.name] = RosterEntry(site.public_key, key_time, site.is_revoked)
        return roster
