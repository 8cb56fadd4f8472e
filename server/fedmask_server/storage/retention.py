"""Deleting old model versions and round records, so that the directory's size is bounded."""

import time
from collections.abc import Sequence

from fedmask.federation.checkpoint import is_abandoned
from fedmask_server.config import ServerConfig
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.model_files import ModelFileStore
from fedmask_server.storage.versions import STARTING_VERSION, VersionRecord


def apply_retention(
    directory: ServerDirectory, config: ServerConfig, *, is_requested: bool = False
) -> list[int]:
    """Delete what `config` does not keep, and return the numbers of the deleted models.

    `is_requested` means that the operator has asked for it. Otherwise, versions that predate
    retention are kept, and nothing is deleted during a backup.
    """
    files = ModelFileStore(directory.path)
    with files.hold_deletion_lock(blocking=is_requested) as is_locked:
        if not is_locked:
            return []
        with directory.database.open_transaction():
            head = directory.rounds.get_head()
            records = directory.versions.list_records()
            kept_numbers = {STARTING_VERSION, head.version, head.candidate_round}
            kept_numbers |= select_kept_versions(
                [record for record in records if record.is_published],
                directory.versions.list_abandoned_rounds(),
                config,
                keep_undated=not is_requested,
            )
            numbers = [record.number for record in records if record.number not in kept_numbers]
            for number in numbers:
                # A row without files is deleted by the next call, but files without a row never.
                files.delete_files(number)
                directory.versions.delete_record(number)
            if config.keep_rounds is not None:
                first_kept = directory.rounds.get_last_round_number() - config.keep_rounds + 1
                directory.rounds.delete_rounds(before=first_kept)
                directory.audit_log.delete_round_events(before=first_kept)
    return numbers


def select_kept_versions(
    records: Sequence[VersionRecord],
    abandoned_rounds: list[tuple[int, int]],
    config: ServerConfig,
    *,
    keep_undated: bool,
) -> set[int]:
    """Return the numbers of the published `records`, in ascending order, that `config` keeps."""
    if config.keep_versions is None:
        return {record.number for record in records}
    # Abandoned versions can undo a rollback, but must not displace the head's ancestors.
    ancestors = [record for record in records if not is_abandoned(record.number, abandoned_rounds)]
    kept = [*records[-config.keep_versions :], *ancestors[-config.keep_versions :]]
    first_by_month: dict[tuple[int, ...], VersionRecord] = {}
    for record in ancestors:
        if record.stored_time is not None and record.number != STARTING_VERSION:
            first_by_month.setdefault(time.gmtime(record.stored_time)[:2], record)
    latest_months = sorted(first_by_month, reverse=True)[: config.keep_months]
    kept += [first_by_month[month] for month in latest_months]
    if keep_undated:
        kept += [record for record in records if record.stored_time is None]
    return {record.number for record in kept}
