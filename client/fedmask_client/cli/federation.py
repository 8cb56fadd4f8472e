"""The commands for a site's identity and its peers."""

from pathlib import Path
from typing import Annotated

import typer

from fedmask.cli.options import JsonOption, LastOption, OverridesArgument
from fedmask.cli.output import print_report
from fedmask.common.errors import ConfigError
from fedmask.common.installation import FULL_INSTALL_REMEDY, has_training_packages
from fedmask_client.cli.options import SitePathArgument, open_site

_BACKUP_ADVICE = "Make a new backup, because earlier ones have only the previous key."


def join_server(
    invite_path: Annotated[
        Path, typer.Argument(metavar="INVITE", help="The invite file from the operator.")
    ],
    site_path: SitePathArgument,
    overrides: OverridesArgument = None,
    *,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Leave the site's server, or an enrollment that is valid."),
    ] = False,
) -> None:
    """Enroll a site, and create its directory if needed. Its settings apply to every run.

    After a revocation or the loss of its key, a site joins again in the same directory.
    It gets a new key, and keeps its cameras, its data and what is left of its privacy budget.
    """
    from fedmask.config.loader import load_config
    from fedmask_client.config import SiteConfig
    from fedmask_client.federation.enrollment import join_federation

    if not has_training_packages():
        raise ConfigError("a small installation cannot join a federation", FULL_INSTALL_REMEDY)
    load_config(SiteConfig, "client", overrides or [])  # Validate them before they are stored.
    directory = join_federation(invite_path, site_path, overrides or [], replace=replace)
    invite = directory.invite
    if not directory.enrollment.is_enrolled():
        print(
            f"Stored the invite in {site_path}. {invite.address} does not respond yet; `fedmask "
            f"client run` enrolls when it does, until {invite.expires:%Y-%m-%d %H:%M} UTC."
        )
        return
    print(f"Joined {invite.address} as {invite.site}.")
    public_key = directory.public_key_pem
    history = directory.read_key_history()
    if history.fingerprints and not history.get_chain(invite.site, public_key):
        print(
            f"Its fingerprint is now {directory.fingerprint}. Peers that list or approve "
            "fingerprints must do so again, and its previous name, if any, should be revoked. "
            + _BACKUP_ADVICE
        )


def rotate_identity_key(site_path: SitePathArgument, *, as_json: JsonOption = False) -> None:
    """Replace the site's identity key. The server and the peers accept the new one by themselves.

    The site may be running, and the server may be down. If the key may have been stolen, ask the
    operator to revoke the site instead, and `join` again: a thief can rotate the key too.
    """
    from fedmask_client.federation.key_rotation import rotate_key

    directory = open_site(site_path)
    summary = rotate_key(directory)
    if as_json:
        print_report(summary, as_json=True)
        return
    print(f"The fingerprint is now {summary.fingerprint}. {_BACKUP_ADVICE}")
    if summary.is_registered:
        print(f"{directory.invite.address} has registered it, and rejects the previous key.")
    elif directory.has_invite():
        print(
            f"{directory.invite.address} does not respond, and accepts the previous key until "
            "`fedmask client run` reaches it."
        )


def show_peers(site_path: SitePathArgument, *, as_json: JsonOption = False) -> None:
    """Show this site's fingerprint and its peers'. Compare them with their administrators."""
    directory = open_site(site_path)
    peers = [
        {"name": name, "fingerprint": fingerprint}
        for name, fingerprint in directory.peers.get_fingerprints().items()
    ]
    site_name = directory.invite.site if directory.has_invite() else None
    report = {"site": site_name, "fingerprint": directory.fingerprint, "peers": peers}
    print_report(report, as_json=as_json)


def approve_site_roster(
    site_path: SitePathArgument,
    code: Annotated[
        str | None, typer.Argument(help="The roster's code. Without it, the roster is shown.")
    ] = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Show or approve the roster of sites. Only privacy.mode=full_model needs one."""
    from fedmask_client.federation import roster

    directory = open_site(site_path)
    if code is None:
        status = roster.get_roster_status(directory)
    else:
        status = roster.approve_roster(directory, code)
    if as_json:
        print_report(status, as_json=True)
    else:
        print(roster.format_roster_status(status))


def show_sent_log(
    site_path: SitePathArgument, entry_count: LastOption = 100, *, as_json: JsonOption = False
) -> None:
    """Show what this site has sent. Each entry has a time, a kind and a size."""
    entries = open_site(site_path).sent_log.list_entries(entry_count)
    print_report({"sent": entries}, as_json=as_json)
