"""The problems of a site's store, for `status`, `doctor` and the dashboard."""

import shlex
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import Field

from fedmask.common.errors import StorageError
from fedmask_client.storage.cameras import DamagedCameraError
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.pending_erasures import PendingErasure
from fedmask_client.storage.quarantine import Damage, DamageKind

_ACKNOWLEDGE_REMEDY = "check the disk, and then run `fedmask client doctor DIR --clear-quarantine`"


@dataclass(frozen=True, kw_only=True)
class StoreStatus:
    """The state of the store.

    Attributes:
        problems: One line for each problem, with its remedy. It is empty if all is well.
        damage_counts: The number of damaged items by `DamageKind` value, without zeros.
        pending_erasure_count: The `forget` commands that are running or were interrupted.
    """

    problems: list[str]
    damage_counts: Annotated[dict[str, int], Field(serialization_alias="quarantined")]
    pending_erasure_count: Annotated[int, Field(serialization_alias="pending_erasures")]


def get_store_status(directory: SiteDirectory) -> StoreStatus:
    """Report what has been recorded. It neither searches for damage nor needs the store key."""
    problems = [str(problem) for problem in list_store_problems(directory)]
    if directory.reserve.is_disk_full():
        problems.append(
            f"The disk of {directory.path} is full, so counts and labels cannot be stored; "
            "free disk space, or erase data with `fedmask client forget`"
        )
    damage_counts: Counter[str] = Counter()
    for damage in directory.quarantine.list_damage():
        damage_counts[damage.kind.value] += damage.item_count
    return StoreStatus(
        problems=problems,
        damage_counts=dict(damage_counts),
        pending_erasure_count=len(directory.erasures.list_erasures()),
    )


def list_store_problems(directory: SiteDirectory) -> list[StorageError]:
    """Return the cause and the remedy of each recorded damage and each interrupted erasure."""
    problems = [describe_damage(damage) for damage in directory.quarantine.list_damage()]
    erasures = directory.erasures.list_erasures()
    # An erasure holds the lock while it runs, and deletes its row before it releases the lock.
    if erasures and not directory.reserve.is_locked():
        problems += map(_describe_erasure, directory.erasures.list_erasures())
    return problems


def describe_damage(damage: Damage) -> StorageError:
    """Return what `damage` means for the site, and what the administrator should do."""
    match damage.kind:
        case DamageKind.CROP:
            subject = (
                "1 damaged crop was"
                if damage.item_count == 1
                else f"{damage.item_count:,} damaged crops were"
            )
            return StorageError(f"{subject} quarantined", _ACKNOWLEDGE_REMEDY)
        case DamageKind.MODEL:
            cause = f"The damaged model '{damage.name}' was quarantined"
            return StorageError(cause, _ACKNOWLEDGE_REMEDY)
        case DamageKind.CAMERA:
            return DamagedCameraError(damage.name)
        case DamageKind.DATABASE:
            return StorageError(
                f"{damage.name} has damaged pages",
                "check the disk, and restart `fedmask client run`, which rebuilds it; if this "
                "message stays, restore a backup",
            )
        case DamageKind.LOST_ROWS:
            cause = f"The database was damaged, and has been rebuilt (lost rows: {damage.name})"
            return StorageError(cause, _ACKNOWLEDGE_REMEDY)


def _describe_erasure(erasure: PendingErasure) -> StorageError:
    start_time = datetime.fromtimestamp(erasure.start_time).astimezone()
    option = "" if erasure.camera is None else f" --camera {shlex.quote(erasure.camera)}"
    return StorageError(
        f"The `forget{option}` of {start_time:%Y-%m-%d %H:%M} was interrupted, and some of its "
        "data may remain",
        "repeat it, or start `fedmask client run`, which finishes it",
    )
