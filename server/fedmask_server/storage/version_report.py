"""The report of `fedmask server versions`."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from fedmask.federation.checkpoint import is_abandoned
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.model_files import ModelFileStore


@dataclass(frozen=True, kw_only=True)
class VersionSummary:
    """A stored version. `time` is in UTC, and None if it was stored before an upgrade."""

    version: int
    time: str | None
    is_current: Annotated[bool, Field(serialization_alias="current")]
    is_abandoned: Annotated[bool, Field(serialization_alias="abandoned")]
    is_intact: Annotated[bool, Field(serialization_alias="intact")]


def list_version_summaries(directory: ServerDirectory) -> list[VersionSummary]:
    """Check the files of each published version, and return the results in ascending order."""
    files = ModelFileStore(directory.path)
    with files.hold_deletion_lock(blocking=True):
        with directory.database.open_snapshot():
            records = directory.versions.list_records()
            current_version = directory.rounds.get_head().version
            abandoned_rounds = directory.versions.list_abandoned_rounds()
        return [
            VersionSummary(
                version=record.number,
                time=_format_time(record.stored_time) if record.stored_time else None,
                is_current=record.number == current_version,
                is_abandoned=is_abandoned(record.number, abandoned_rounds),
                is_intact=files.is_intact(record),
            )
            for record in records
            if record.is_published
        ]


def _format_time(unix_time: float) -> str:
    return f"{datetime.fromtimestamp(unix_time, UTC):%Y-%m-%d %H:%M:%S}"
