"""The commands that back up and restore a site."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fedmask.cli.options import JsonOption
from fedmask.cli.output import print_report
from fedmask.cli.passphrase import PassphraseFileOption, read_passphrase
from fedmask_client.cli.options import OutputFileOption, SitePathArgument, open_site


def back_up_site(
    site_path: SitePathArgument,
    output_path: OutputFileOption,
    passphrase_path: PassphraseFileOption = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Write the whole site to one encrypted file. It includes the keys and the privacy ledger.

    The site may be running. Without the passphrase, the file cannot be restored.
    To move a site, stop it first, and pass --moved to `restore`.
    """
    from fedmask.storage.backup import check_backup_path
    from fedmask_client.storage.backup import create_backup

    directory = open_site(site_path)
    check_backup_path(directory, output_path)  # Fail before the prompt.
    passphrase = read_passphrase(passphrase_path, is_new=True)
    print_report(create_backup(directory, output_path, passphrase), as_json=as_json)


def restore_site(
    backup_path: Annotated[
        Path, typer.Argument(metavar="FILE", help="A file from `fedmask client backup`.")
    ],
    site_path: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    passphrase_path: PassphraseFileOption = None,
    *,
    is_moved: Annotated[
        bool,
        typer.Option(
            "--moved",
            help="The site has not run anywhere since the backup: keep its unspent privacy budget.",
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Recreate a site from a backup. Run it as the user who will run the site."""
    from fedmask.storage.state_directory import check_directory_is_empty
    from fedmask_client.storage.backup import restore_backup

    check_directory_is_empty(site_path)  # Fail before the prompt.
    passphrase = read_passphrase(passphrase_path, is_new=False)
    summary = restore_backup(backup_path, site_path, passphrase, is_moved=is_moved)
    print_report(summary, as_json=as_json)
    if summary.is_budget_spent:
        print(
            "The site may have trained after the backup, so the restored faces take no further "
            "part in rounds. If it has not run since the backup, delete this copy before running "
            "it, and restore again with --moved.",
            file=sys.stderr,
        )
    print(
        "Never run the original site and this copy together. Repeat any `fedmask client forget` "
        "that was run after the backup.",
        file=sys.stderr,
    )
