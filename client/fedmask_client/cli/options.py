"""The arguments that several commands share, and opening the site that they name."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fedmask_client.storage.directory import SiteDirectory

SitePathArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The site directory.")]
OutputFileOption = Annotated[Path, typer.Option("--out", metavar="FILE", help="The file to write.")]
CameraOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this camera.")]
TimeOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="Local time, as 2027-01-31 or 2027-01-31T14:30.")
]


def open_site(path: Path) -> "SiteDirectory":
    """Open an existing site directory."""
    from fedmask_client.storage.directory import SiteDirectory

    return SiteDirectory(path)


def open_or_create_site(path: Path) -> "SiteDirectory":
    """Open a site directory, or create a standalone site and say so."""
    from fedmask_client.storage.directory import SiteDirectory

    if SiteDirectory.exists(path):
        return SiteDirectory(path)
    directory = SiteDirectory.create(path)
    print(f"Created the site directory {path}.", file=sys.stderr)
    return directory
