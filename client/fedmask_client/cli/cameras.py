"""The commands that add, edit and remove cameras."""

import json
import shlex
import sys
from getpass import getpass
from typing import TYPE_CHECKING, Annotated

import typer

from fedmask.cli.options import JsonOption, OverridesArgument
from fedmask_client.cli.options import SitePathArgument, open_or_create_site, open_site

if TYPE_CHECKING:
    from fedmask_client.camera_config import CameraConfig
    from fedmask_client.cameras.addresses import CameraAddress
    from fedmask_client.config import SiteConfig

_CameraNameArgument = Annotated[str, typer.Argument(help="The camera's name.")]


def add_camera(
    site_path: SitePathArgument,
    url: Annotated[
        str,
        typer.Argument(help="An RTSP or HTTP URL, a USB device or a video file; - prompts for it."),
    ],
    name: Annotated[str | None, typer.Option(help="By default camera-1, and so on.")] = None,
    overrides: OverridesArgument = None,
) -> None:
    """Add a camera. Settings include collect, rotate, include, exclude, line and schedule."""
    from fedmask_client.camera_config import parse_camera_overrides
    from fedmask_client.cameras import editing

    settings = parse_camera_overrides(overrides or [])
    address = _read_address(url)
    directory = open_or_create_site(site_path)
    site_config = directory.load_config()
    camera = editing.add_camera(directory, address, name=name, settings=settings)
    print(f"Added {camera.name}: {camera.display_address}")
    _print_retention_notice(site_config, camera.config)


def edit_camera(
    site_path: SitePathArgument,
    name: _CameraNameArgument,
    overrides: OverridesArgument = None,
    url: Annotated[
        str | None, typer.Option(help="A new address, with its password; - prompts for it.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Change a camera's settings or address. Prints all its settings."""
    from fedmask.common.schema import to_dict
    from fedmask_client.camera_config import parse_camera_overrides
    from fedmask_client.cameras import editing

    settings = parse_camera_overrides(overrides or [])
    directory = open_site(site_path)
    address = None if url is None else _read_address(url)
    camera = editing.edit_camera(directory, name, address=address, settings=settings)
    values = to_dict(camera.config)
    if as_json:
        document = {"name": camera.name, "address": camera.display_address, "settings": values}
        print(json.dumps(document, indent=2))
        return
    print(f"{camera.name}: {camera.display_address}")
    for key, value in values.items():
        text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        print(f"  {key}={text}")
    if settings.get("collect"):
        _print_retention_notice(directory.load_config(), camera.config)


def remove_camera(site_path: SitePathArgument, name: _CameraNameArgument) -> None:
    """Remove a camera, and erase its address. Its crops and counts are kept."""
    open_site(site_path).cameras.remove_camera(name)
    command = shlex.join(["fedmask", "client", "forget", str(site_path), "--camera", name])
    print(f"Removed {name}. To erase its crops and counts too: {command}")


def _read_address(argument: str) -> "CameraAddress":
    from fedmask_client.cameras.addresses import parse_camera_address

    return parse_camera_address(_prompt_for_url() if argument == "-" else argument)


def _prompt_for_url() -> str:
    """Read a URL from standard input, which keeps its password out of the shell's history."""
    return getpass("URL: ") if sys.stdin.isatty() else sys.stdin.readline().strip()


def _print_retention_notice(site_config: "SiteConfig", camera_config: "CameraConfig") -> None:
    if site_config.collect and camera_config.collect:
        retention = site_config.retention
        print(
            "Stored: up to 3 face crops of each person who passes, encrypted, and never a frame.\n"
            f"Crops are erased after {retention.days:g} days, or {retention.labeled_days:g} if you "
            f"label them, and sooner above {retention.megabytes:,g} MB in total.\n"
            "With collect=false, a camera only counts."
        )
    else:
        print("Stored: no crops and no frames.")
    print("Per-minute counts of people are kept until `fedmask client forget`.")
