"""The command that writes a site's labeled faces to files."""

from pathlib import Path
from typing import Annotated

import typer

from fedmask.cli.options import JsonOption
from fedmask.cli.output import print_report
from fedmask_client.cli.options import CameraOption, SitePathArgument, TimeOption, open_site


def export_data(
    site_path: SitePathArgument,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="A new or empty directory.")
    ],
    camera: CameraOption = None,
    since: TimeOption = None,
    until: TimeOption = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Write the labeled faces to unencrypted files. `train` and `add-data` read them back."""
    from fedmask_client.storage.data_export import export_labeled_faces

    summary = export_labeled_faces(open_site(site_path), output_directory, camera, since, until)
    print_report(summary, as_json=as_json)
