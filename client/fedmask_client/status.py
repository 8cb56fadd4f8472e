"""The report of `fedmask client status`. It needs no store key, and contains no camera password."""

from dataclasses import asdict, dataclass
from datetime import date
from typing import Annotated, Self

from pydantic import Field

from fedmask.common.schema import schema
from fedmask.evaluation.intervals import compute_wilson_interval
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_client.cameras.health import CameraHealth, CameraState, read_health_file
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.invite import read_invite
from fedmask_client.storage.live_model import SITE_DEFAULT, Selection
from fedmask_client.storage.published_model import load_published_model
from fedmask_client.storage.quarantine import DamageKind
from fedmask_client.storage.run_privacy import PrivacySettings
from fedmask_client.storage.store_status import StoreStatus, describe_damage, get_store_status


@schema
class _CameraIdentity:
    name: str
    address: str


@schema
class CameraStatus(CameraHealth, _CameraIdentity):
    """A camera's name and its address without credentials, followed by its health."""


@dataclass(frozen=True, kw_only=True)
class LiveModelStatus:
    """A classifier, and why it is live.

    Attributes:
        accuracy: Its accuracy on `face_count` held-out faces; None if there are none.
        accuracy_interval: The 95% confidence interval of `accuracy`.
    """

    name: str
    accuracy: float | None
    accuracy_interval: tuple[float, float] | None
    face_count: Annotated[int, Field(serialization_alias="faces")]
    pin: str | None
    reason: str

    @classmethod
    def from_selection(cls, selection: Selection) -> Self:
        """Convert a stored selection. The crops of one track count as one trial."""
        interval = None
        if selection.accuracy is not None:
            trial_count = selection.group_count
            interval = compute_wilson_interval(selection.accuracy * trial_count, trial_count)
        return cls(
            name=selection.model.name,
            accuracy=selection.accuracy,
            accuracy_interval=interval,
            face_count=selection.face_count,
            pin=selection.pin,
            reason=selection.reason,
        )


@dataclass(frozen=True, kw_only=True)
class PrivacyStatus:
    """The privacy mode of the latest `run`, or else of the settings file.

    Attributes:
        epsilon: The most spent on any stored track or image; None in `full_model`, which has no
            bound.
        budget: The limit of `epsilon`; None in `full_model`.
    """

    mode: PrivacyMode
    epsilon: float | None
    budget: float | None


@dataclass(frozen=True, kw_only=True)
class SiteStatus:
    """The state of a site. The fields from `running` to `tunnel_command` are a `RunStatus`'s.

    Attributes:
        site_name: The name in the invite; None before `join`.
        server_address: The URL in the invite; None before `join`.
        privacy: The privacy mode and the spent budget.
        model_path: The last published model that the site received, if any.
        model_version: The version of that model.
        live_model: The classifier that most cameras use, or the one selected on imported images.
        camera_models: Each camera's classifier, by camera name.
        warnings: What the administrator should check, each with its remedy.
        store: Damage, unfinished erasures and a full disk.
        face_counts: The labeled faces, by `DataSplit` value and then by `Label` name.
        pending_track_count: The length of the review queue.
        last_released_day: The latest UTC day that the site has released to its `fleet.group`'s sum.
    """

    site_name: Annotated[str | None, Field(serialization_alias="site")]
    server_address: Annotated[str | None, Field(serialization_alias="server")]
    fingerprint: str
    enrolled: bool
    running: bool
    activity: str
    dashboard_url: Annotated[str | None, Field(serialization_alias="page")]
    tunnel_command: Annotated[str | None, Field(serialization_alias="tunnel")]
    cameras: list[CameraStatus]
    privacy: PrivacyStatus
    model_path: Annotated[str | None, Field(serialization_alias="model")]
    model_version: int | None
    live_model: LiveModelStatus
    camera_models: dict[str, LiveModelStatus]
    warnings: list[str]
    store: StoreStatus
    face_counts: Annotated[dict[str, dict[str, int]], Field(serialization_alias="faces")]
    pending_track_count: Annotated[int, Field(serialization_alias="tracks_to_review")]
    last_released_day: Annotated[date | None, Field(serialization_alias="fleet_day")]


def get_site_status(directory: SiteDirectory) -> SiteStatus:
    """Read the site's current state, whether or not `run` is running."""
    model = load_published_model(directory)
    # `directory.invite` is cached, and another process may have run `join` since.
    invite = read_invite(directory.invite_path) if directory.has_invite() else None
    run_status = directory.get_run_status()
    return SiteStatus(
        site_name=invite.site if invite else None,
        server_address=invite.address if invite else None,
        fingerprint=directory.fingerprint,
        enrolled=directory.enrollment.is_enrolled(),
        running=run_status.running,
        activity=run_status.activity,
        dashboard_url=run_status.dashboard_url,
        tunnel_command=run_status.tunnel_command,
        cameras=list_camera_statuses(directory, is_running=run_status.running),
        privacy=_get_privacy_status(directory),
        model_path=str(directory.model_path) if model else None,
        model_version=model.provenance.get("version") if model else None,
        live_model=LiveModelStatus.from_selection(directory.live_model.get_main_selection()),
        camera_models={
            name: LiveModelStatus.from_selection(selection)
            for name, selection in directory.live_model.get_selections().items()
            if name != SITE_DEFAULT
        },
        warnings=[conflict.message for conflict in directory.label_conflicts.list_conflicts()],
        store=get_store_status(directory),
        face_counts=directory.review.count_labeled_faces(),
        pending_track_count=directory.review.count_pending_tracks(),
        last_released_day=max(directory.ledger.list_released_days(), default=None),
    )


def list_camera_statuses(directory: SiteDirectory, *, is_running: bool) -> list[CameraStatus]:
    """Return the status of each camera, sorted by name. `is_running` refers to `run`."""
    recorded_health = read_health_file(directory) if is_running else {}
    damage_by_camera = {
        damage.name: str(describe_damage(damage))
        for damage in directory.quarantine.list_damage()
        if damage.kind is DamageKind.CAMERA
    }
    statuses = []
    for camera in directory.cameras.list_summaries():
        if message := damage_by_camera.get(camera.name):
            health = CameraHealth(state=CameraState.DOWN, error_message=message)
        elif camera.finished:
            health = CameraHealth(state=CameraState.FINISHED)
        elif is_running:
            health = recorded_health.get(camera.name, CameraHealth(state=CameraState.CONNECTING))
        else:
            health = CameraHealth(state=CameraState.STOPPED)
        statuses.append(
            CameraStatus(name=camera.name, address=camera.display_address, **asdict(health))
        )
    return statuses


def _get_privacy_status(directory: SiteDirectory) -> PrivacyStatus:
    settings = directory.run_privacy.get_settings()
    if settings is None:
        config = directory.load_config().privacy
        settings = PrivacySettings(config.mode, config.budget)
    if settings.mode is PrivacyMode.FULL_MODEL:
        return PrivacyStatus(mode=settings.mode, epsilon=None, budget=None)
    epsilon = directory.ledger.get_spent().epsilon
    return PrivacyStatus(mode=settings.mode, epsilon=epsilon, budget=settings.budget)
