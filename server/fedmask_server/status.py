"""The report of `fedmask server status`, which the dashboard and the metrics also use."""

import time
from dataclasses import asdict, dataclass
from typing import Annotated

from pydantic import Field

from fedmask import __version__
from fedmask.crypto.identity import compute_fingerprint
from fedmask.storage.state_directory import RunStatus
from fedmask_server.federation.monitor import ClientReport
from fedmask_server.federation.round_record import RoundRecord
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.history import RestoreHold
from fedmask_server.storage.site_reports import SiteReportRepository
from fedmask_server.storage.sites import SiteRecord


@dataclass(frozen=True, kw_only=True)
class SiteSummary:
    """An enrolled site that is not revoked.

    Attributes:
        software_version: Its latest version of fedmask, or "incompatible" for another protocol.
        model_version: The latest published model that it has acknowledged.
        late_reason: How it is behind its peers, while it is online.
        absence_reason: That it is offline, or why it did not complete the latest try at a round.
    """

    name: str
    online: bool
    fingerprint: str
    software_version: Annotated[str | None, Field(serialization_alias="version")]
    model_version: int | None
    late_reason: Annotated[str | None, Field(serialization_alias="late")]
    absence_reason: Annotated[str | None, Field(serialization_alias="absent")]


@dataclass(frozen=True, kw_only=True)
class _AddressField:
    """As the last base class, it puts `address` first in the report."""

    address: str


@dataclass(frozen=True, kw_only=True)
class ServerStatus(RunStatus, _AddressField):
    """A server's progress and sites. An unused invite is in `invited` or in `expired`."""

    software_version: Annotated[str, Field(serialization_alias="version")]
    is_paused: Annotated[bool, Field(serialization_alias="paused")]
    restore_hold: Annotated[RestoreHold | None, Field(serialization_alias="restore")]
    completed_rounds: Annotated[int, Field(serialization_alias="round")]
    model_version: int
    model_path: Annotated[str | None, Field(serialization_alias="model")]
    last_round: RoundRecord | None
    reference_face_count: Annotated[int, Field(serialization_alias="reference_faces")]
    sites: list[SiteSummary]
    late_names: Annotated[list[str], Field(serialization_alias="late")]
    invited: list[str]
    expired: list[str]
    revoked: list[str]


def get_server_status(directory: ServerDirectory) -> ServerStatus:
    """Read the status from the directory, whether or not the server is running."""
    run_status = directory.get_run_status()
    with directory.database.open_snapshot():
        sites = directory.sites.list_sites()
        head = directory.rounds.get_head()
        last_round = directory.rounds.get_last_round()
        reference_face_count = directory.reference_faces.count_faces()
        restore_hold = directory.history.get_hold()
        is_paused = directory.activity.is_paused()
        reports = SiteReportRepository(directory.database).get_reports()
    summaries = [
        _summarize_site(site, reports.get(site.name, ClientReport()), is_running=run_status.running)
        for site in sites
        if site.public_key and not site.is_revoked
    ]
    now = time.time()
    return ServerStatus(
        address=directory.address.url,
        **asdict(run_status),
        software_version=__version__,
        is_paused=is_paused,
        restore_hold=restore_hold,
        completed_rounds=last_round.round_number if last_round else 0,
        model_version=head.version,
        model_path=str(directory.model_path) if directory.model_path.exists() else None,
        last_round=last_round,
        reference_face_count=reference_face_count,
        sites=summaries,
        late_names=[summary.name for summary in summaries if summary.late_reason],
        invited=[
            site.name for site in sites if not site.public_key and site.invite_expires_at > now
        ],
        expired=[site.name for site in sites if site.has_expired_invite(now)],
        revoked=[site.name for site in sites if site.is_revoked],
    )


def _summarize_site(site: SiteRecord, report: ClientReport, *, is_running: bool) -> SiteSummary:
    assert site.public_key is not None
    is_online = is_running and site.is_online
    return SiteSummary(
        name=site.name,
        online=is_online,
        fingerprint=compute_fingerprint(site.public_key),
        software_version=report.software_version,
        model_version=report.model_version,
        late_reason=report.late_reason if is_online else None,
        absence_reason=report.absence_reason if is_online else "offline",
    )
