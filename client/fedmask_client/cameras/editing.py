"""Adding and editing cameras, for both the commands and the dashboard."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fedmask.common.errors import ConfigError
from fedmask.common.schema import parse_as, to_dict
from fedmask.vision.tls import TLS_SCHEMES
from fedmask_client.camera_config import CameraConfig, load_camera_config
from fedmask_client.cameras.addresses import CameraAddress
from fedmask_client.storage.cameras import Camera
from fedmask_client.storage.directory import SiteDirectory


def add_camera(
    directory: SiteDirectory,
    address: CameraAddress,
    *,
    name: str | None = None,
    settings: Mapping[str, object] | None = None,
) -> Camera:
    """Store a camera whose `settings`, as JSON values, replace the defaults.

    Raises:
        FedmaskError: A setting or `name` is invalid, or `name` or `address` is in use.
    """
    config = _apply_settings(load_camera_config(), settings or {}, address.location)
    store = directory.open_camera_store()
    return store.add_camera(address.location, address.display_address, name, config)


def edit_camera(
    directory: SiteDirectory,
    name: str,
    *,
    address: CameraAddress | None = None,
    settings: Mapping[str, object] | None = None,
) -> Camera:
    """Change the `settings` that are given, and the address if there is one. Keep the others.

    A new `address` inherits no credentials, so it cannot send the stored ones to another host.

    Raises:
        FedmaskError: There is no such camera, a setting is invalid, or `address` is in use.
    """

    def apply_changes(camera: Camera) -> Camera:
        if address:
            location, display_address = address
            camera = replace(camera, location=location, display_address=display_address)
        config = _apply_settings(camera.config, settings or {}, camera.location)
        return replace(camera, config=config)

    return directory.open_camera_store().update_camera(name, apply_changes)


def _apply_settings(
    config: CameraConfig, settings: Mapping[str, object], location: Path | str
) -> CameraConfig:
    config = parse_as(CameraConfig, {**to_dict(config), **settings}, "settings")
    if config.certificate and not str(location).startswith(TLS_SCHEMES):
        raise ConfigError(
            "certificate is set, but the address does not use TLS",
            "use an rtsps:// or https:// address, or set certificate=null",
        )
    is_device = isinstance(location, Path) and not location.is_file()
    if (config.capture_size or config.capture_fps) and not is_device:
        raise ConfigError(
            "capture_size and capture_fps apply only to a USB camera",
            "set them to null, and configure the stream at its source",
        )
    return config
