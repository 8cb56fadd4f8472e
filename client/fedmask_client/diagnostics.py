"""`fedmask client doctor`: checks of a site, with a remedy for each failure."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

import httpx
from pydantic import Field, computed_field

from fedmask.common.errors import FedmaskError
from fedmask.common.installation import FULL_INSTALL_REMEDY, has_training_packages
from fedmask.vision.video_sources import VideoError, VideoFailure
from fedmask_client.cameras.frame_reader import open_camera
from fedmask_client.cameras.health import CameraHealth, CameraState
from fedmask_client.cameras.timeouts import DEFAULT_CAMERA_TIMEOUTS
from fedmask_client.config import SiteConfig
from fedmask_client.federation.connection_errors import (
    classify_connection_error,
    describe_clock_skew,
    describe_connection_error,
)
from fedmask_client.federation.enrollment_requests import (
    describe_rejection,
    get_rejection_remedy,
    request_enrollment,
)
from fedmask_client.status import list_camera_statuses
from fedmask_client.storage.cameras import Camera
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.quarantine import Damage, DamageKind
from fedmask_client.storage.store_status import describe_damage, list_store_problems
from fedmask_client.storage.verification import verify_pages, verify_store

_BYTES_PER_MEGABYTE = 1e6
_DISK_RESERVE_MEGABYTES = 200
_MIN_RELIABLE_FPS = 5  # Below this rate, a walking person may be missed or counted twice.
_MIN_FRACTION_OF_CONFIGURED_FPS = 0.8

_DEFAULT_REMEDY = "correct it"
_DEFAULT_CAMERA_REMEDY = "check its power, its network, and the address and port"
_REMEDIES_BY_VIDEO_FAILURE = {
    VideoFailure.UNAUTHORIZED: (
        "edit-camera --url with the correct credentials; write a % in them as %25"
    ),
    VideoFailure.STREAM_NOT_FOUND: "look up the stream's path in the camera's manual",
    VideoFailure.PERMISSION_DENIED: (
        "grant this user read access; for USB, add the user to the video group"
    ),
    VideoFailure.FILE_NOT_FOUND: "reconnect the device, or restore the file",
    VideoFailure.INVALID_DATA: (
        "check that this is the address of a video stream, and not of a web page"
    ),
}


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check. It has failed if it has a `remedy`."""

    name: Annotated[str, Field(serialization_alias="check")]
    detail: str
    remedy: str | None = None

    @computed_field(alias="ok")  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Whether there is nothing to fix."""
        return self.remedy is None


def run_checks(directory: SiteDirectory, config: SiteConfig) -> Iterator[CheckResult]:
    """Check the disk, server, certificate, clock, device, state, key, store, ledger and cameras."""
    yield check_disk(directory, config)
    try:
        yield from check_server(directory)
    except FedmaskError as error:
        yield _convert_error("server", error)
    yield _check_device(config.device, has_invite=directory.has_invite())
    yield check_state_directory(directory)
    try:
        key_result = check_key(directory)
        cameras = directory.open_camera_store().list_cameras()
    except FedmaskError as error:
        yield _convert_error("key", error)
        return
    yield key_result
    yield from check_store(directory)
    yield _check_ledger(directory)
    yield from _check_cameras(directory, cameras)


def check_disk(directory: SiteDirectory, config: SiteConfig) -> CheckResult:
    """Check that the disk has space for the store to reach `keep.megabytes`, and a reserve."""
    free_megabytes = shutil.disk_usage(directory.path).free / _BYTES_PER_MEGABYTE
    used_megabytes = directory.database.get_size_bytes() / _BYTES_PER_MEGABYTE
    growth_megabytes = max(config.retention.megabytes - used_megabytes, 0)
    required_megabytes = growth_megabytes + _DISK_RESERVE_MEGABYTES
    detail = (
        f"{free_megabytes:,.0f} MB free; the site uses {used_megabytes:,.0f} MB, "
        f"and may need {required_megabytes:,.0f} MB more"
    )
    if free_megabytes < required_megabytes:
        return CheckResult("disk", detail, "free disk space, or lower keep.megabytes")
    return CheckResult("disk", detail)


def check_server(directory: SiteDirectory) -> Iterator[CheckResult]:
    """Check the enrollment, the certificate and the clock with one request to the server.

    Raises:
        FedmaskError: The identity key, its history or the invite is unreadable.
    """
    directory.identity.read_key()  # A standalone site needs it too.
    if not directory.has_invite():
        yield CheckResult("server", "none; this site is standalone until `join`")
        yield _check_clock(None)
        return
    invite = directory.invite
    try:
        response = request_enrollment(directory, invite)
    except httpx.HTTPError as error:
        yield _convert_connection_error(invite.address, error)
        yield _check_clock(None)
        return
    if response.is_success:
        yield CheckResult("server", f"{invite.address} has enrolled this site as {invite.site}")
    else:
        detail = f"{invite.address}: {describe_rejection(response)}"
        yield CheckResult("server", detail, get_rejection_remedy(response))
    yield CheckResult("certificate", "valid, and issued by the authority in the invite")
    yield _check_clock(response)


def check_state_directory(directory: SiteDirectory) -> CheckResult:
    """Check that the store key and the privacy ledger can be written outside the site directory."""
    try:
        directory.prepare_state_directory()
    except FedmaskError as error:
        return _convert_error("state", error)
    return CheckResult("state", f"{directory.state_path} is writable")


def check_key(directory: SiteDirectory) -> CheckResult:
    """Check that the site directory does not contain the store key, or raise `StoreKeyError`."""
    keys = directory.keys
    source = keys.load_store_key().source
    if keys.exposed_key_path.exists():
        detail = f"{keys.exposed_key_path} would be in every copy of the site directory"
        remedy = "run any `fedmask client` command as the directory's owner, and follow its warning"
        return CheckResult("key", detail, remedy)
    if source != str(keys.key_path) and keys.key_path.exists():
        return CheckResult("key", f"{source} decrypts the store; {keys.key_path} is not needed")
    return CheckResult("key", f"{source} decrypts the store")


def check_store(directory: SiteDirectory) -> Iterator[CheckResult]:
    """Verify every page, crop, model and camera, and report all damage and unfinished erasures."""
    try:
        with ExitStack() as stack:
            if directory.reserve.is_disk_full():  # Recording damage needs space.
                stack.enter_context(directory.reserve.hold_lock())
                directory.reserve.release_if_needed()
            are_pages_intact = verify_pages(directory)
            verify_store(directory)
        problems = list_store_problems(directory)
    except FedmaskError as error:
        yield _convert_error("store", error)
        return
    if not are_pages_intact and not problems:  # The damage may prevent its own recording.
        problems = [describe_damage(Damage(DamageKind.DATABASE, directory.DATABASE_FILE))]
    for problem in problems:
        yield _convert_error("store", problem)
    if not problems:
        yield CheckResult("store", "all crops, models and cameras are intact")


def _check_ledger(directory: SiteDirectory) -> CheckResult:
    try:
        directory.ledger.get_spent()
    except FedmaskError as error:
        return _convert_error("ledger", error)
    return CheckResult("ledger", "the privacy ledger is readable")


def check_camera(camera: Camera, health: CameraHealth) -> CheckResult:
    """Check `camera` by its `health` if `run` is reading it, and otherwise by decoding a frame."""
    check_name = f"camera {camera.name}"
    if camera.finished:
        return CheckResult(check_name, "a recording that has been played")
    # A watched camera is not probed, because some cameras accept only one connection.
    if health.state is not CameraState.WATCHING:
        return _probe_camera(check_name, camera)
    if health.error_message:
        return CheckResult(check_name, health.error_message, "free disk space, or repair the disk")
    detail = f"{health.resolution} at {health.fps} frames/s"
    if health.fps < min(_MIN_RELIABLE_FPS, _MIN_FRACTION_OF_CONFIGURED_FPS * camera.config.fps):
        remedy = "raise the camera's frame rate, or add it again with a smaller side, such as 640"
        return CheckResult(check_name, detail, remedy)
    return CheckResult(check_name, detail)


def _check_cameras(directory: SiteDirectory, cameras: list[Camera]) -> Iterator[CheckResult]:
    """Check all cameras in parallel, since each probe may take until its timeout."""
    statuses = list_camera_statuses(directory, is_running=directory.is_running())
    status_by_name = {status.name: status for status in statuses}
    health_reports = [status_by_name[camera.name] for camera in cameras]
    with ThreadPoolExecutor(max(len(cameras), 1)) as pool:
        yield from pool.map(check_camera, cameras, health_reports)


def _probe_camera(check_name: str, camera: Camera) -> CheckResult:
    timeout = DEFAULT_CAMERA_TIMEOUTS.read_timeout
    try:
        with open_camera(camera, timeout) as video:
            frame, _ = next(video.decode_frames())
            height, width = video.convert_to_bgr(frame).shape[:2]
    except VideoError as error:
        remedy = _REMEDIES_BY_VIDEO_FAILURE.get(error.failure, _DEFAULT_CAMERA_REMEDY)
        return CheckResult(check_name, error.cause, error.remedy or remedy)
    return CheckResult(check_name, f"{width}x{height}")


def _check_clock(response: httpx.Response | None) -> CheckResult:
    now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
    if response is None:
        return CheckResult("clock", f"{now}; not compared, without a response from a server")
    if skew := describe_clock_skew(response):
        return CheckResult("clock", skew, "set both clocks by NTP")
    return CheckResult("clock", f"{now}, in sync with the server")


def _check_device(device_name: str, *, has_invite: bool) -> CheckResult:
    if not has_training_packages():
        detail = "none; this installation only watches cameras"
        return CheckResult("device", detail, FULL_INSTALL_REMEDY if has_invite else None)
    from fedmask.models.devices import select_device  # noqa: PLC0415 - loads torch

    try:
        return CheckResult("device", f"trains on {select_device(device_name).format_description()}")
    except FedmaskError as error:
        return _convert_error("device", error)


def _convert_connection_error(address: str, error: httpx.HTTPError) -> CheckResult:
    detail = f"{address}: {describe_connection_error(error)}"
    if classify_connection_error(error).is_certificate_error:
        remedy = "check the date on both machines, then ask the operator whether it has changed"
        return CheckResult("certificate", detail, remedy)
    remedy = "check the network and HTTPS_PROXY, and ask the operator whether it is running"
    return CheckResult("server", detail, remedy)


def _convert_error(check_name: str, error: FedmaskError) -> CheckResult:
    return CheckResult(check_name, error.cause, error.remedy or _DEFAULT_REMEDY)
