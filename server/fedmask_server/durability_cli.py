"""`fedmask server backup`, `restore` and `versions`."""

# ruff: noqa: PLC0415 - commands import their implementation when they run

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedmask.cli.options import JsonOption, OverridesArgument
from fedmask.cli.output import print_report
from fedmask.cli.passphrase import PassphraseFileOption, read_passphrase
from fedmask.common.logging import logger

if TYPE_CHECKING:
    from fedmask_server.storage.directory import ServerDirectory

_DirectoryArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The server directory.")]


def back_up_server(
    path: _DirectoryArgument,
    output_path: Annotated[Path, typer.Option("--out", metavar="FILE", help="The file to write.")],
    passphrase_path: PassphraseFileOption = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Write the whole server to one encrypted file. It includes the authority's key.

    The server may be running. Without the passphrase, the file cannot be restored.
    """
    from fedmask.storage.backup import check_backup_path
    from fedmask_server.storage.backup import create_backup
    from fedmask_server.storage.directory import ServerDirectory

    directory = ServerDirectory(path)
    check_backup_path(directory, output_path)  # Fail before the prompt.
    passphrase = read_passphrase(passphrase_path, is_new=True)
    print_report(create_backup(directory, output_path, passphrase), as_json=as_json)


def restore_server(
    backup_path: Annotated[
        Path, typer.Argument(metavar="FILE", help="A file from `fedmask server backup`.")
    ],
    path: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    passphrase_path: PassphraseFileOption = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Recreate a server from a backup. Its rounds wait until `resume` confirms the roster."""
    from fedmask.storage.state_directory import check_directory_is_empty
    from fedmask_server.storage.backup import restore_backup

    check_directory_is_empty(path)  # Fail before the prompt.
    passphrase = read_passphrase(passphrase_path, is_new=False)
    print_report(restore_backup(backup_path, path, passphrase), as_json=as_json)
    logger.info(
        "Next, `fedmask server run`: the sites tell it what has changed since the backup. Then "
        "check the sites in `status`, and confirm them with `resume`."
    )


def print_versions(
    path: _DirectoryArgument,
    overrides: OverridesArgument = None,
    *,
    prune: Annotated[
        bool,
        typer.Option(
            "--prune", help="First apply keep_versions, also to versions from before an upgrade."
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """List and check the versions that rollback can reach. Exit with 1 on damage."""
    from fedmask.config.loader import load_config
    from fedmask_server.config import ServerConfig
    from fedmask_server.storage.directory import ServerDirectory
    from fedmask_server.storage.retention import apply_retention
    from fedmask_server.storage.version_report import list_version_summaries

    directory = ServerDirectory(path)
    settings = [*directory.settings_file.read_overrides(), *(overrides or [])]
    config = load_config(ServerConfig, "server", settings)
    deleted = apply_retention(directory, config, is_requested=True) if prune else []
    summaries = list_version_summaries(directory)
    print_report({"versions": summaries, "deleted": deleted}, as_json=as_json)
    if not all(summary.is_intact for summary in summaries):
        raise typer.Exit(1)


def print_roster_to_confirm(directory: "ServerDirectory") -> None:
    """Print the sites that `resume` is about to confirm, if the directory was restored."""
    from fedmask_server.status import get_server_status

    if directory.history.get_hold() is None:
        return
    status = get_server_status(directory)
    sites = [
        {"name": site.name, "online": site.online, "fingerprint": site.fingerprint}
        for site in status.sites
    ]
    print("Confirming this roster. `fedmask server revoke` removes a site or an invite.")
    roster = {"sites": sites, "invited": status.invited, "revoked": status.revoked}
    print_report(roster, as_json=False)
