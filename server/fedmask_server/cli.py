"""The `fedmask server` commands. Each imports its implementation when it runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedmask.cli.datasets import load_images
from fedmask.cli.options import (
    ClassMapOption,
    DatasetArgument,
    JsonOption,
    LastOption,
    OverridesArgument,
    create_app,
)
from fedmask.cli.output import print_report, report_issues
from fedmask.config.overrides import parse_overrides
from fedmask_server.durability_cli import (
    back_up_server,
    print_roster_to_confirm,
    print_versions,
    restore_server,
)
from fedmask_server.fleet.cli import print_fleet_rates

if TYPE_CHECKING:
    from fedmask_server.config import ServerConfig
    from fedmask_server.storage.directory import ServerDirectory

app = create_app("server", "Run a federation: enroll sites and aggregate their updates.")

DirectoryArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The server directory.")]


@app.command("init")
def create_directory(
    path: DirectoryArgument,
    host: Annotated[str, typer.Option(metavar="NAME", help="The name or address that sites use.")],
    port: Annotated[int, typer.Option(metavar="N", help="The public port.")] = 8443,
    overrides: OverridesArgument = None,
) -> None:
    """Create a server directory. Settings given here apply to every run."""
    from fedmask_server.storage.directory import ServerDirectory

    _load_run_config(overrides or [], has_rounds=False)  # Only valid settings are stored.
    directory = ServerDirectory.create(path, host, port, overrides or [])
    print(
        f"Created {path} for {directory.address.url}. Next, invite each site: fedmask server invite"
    )


@app.command("invite")
def invite_site(
    path: DirectoryArgument,
    site: Annotated[str, typer.Argument(help="A name for the site.")],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The invite file to write.")
    ],
    overrides: OverridesArgument = None,
) -> None:
    """Write a single-use invite for a site. Setting: invite_hours."""
    from fedmask_server.enrollment.invites import create_invite

    directory = _open_directory(path)
    config = _load_config([*directory.settings_file.read_overrides(), *(overrides or [])])
    invite = create_invite(directory, site, config.invite_hours, output_path)
    print(
        f"Wrote {output_path}. Send it privately: "
        f"it admits one site until {invite.expires:%Y-%m-%d %H:%M} UTC."
    )


@app.command("add-data")
def add_reference_data(
    path: DirectoryArgument,
    data_path: DatasetArgument,
    class_map: ClassMapOption = None,
    *,
    replace: Annotated[
        bool, typer.Option("--replace", help="Delete the faces that were added before.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Add labeled images to the reference set. No model is published that is worse on it."""
    from fedmask_server.storage.reference_store import ReferenceStore

    store = ReferenceStore(_open_directory(path))
    with report_issues() as issues:
        images = load_images(data_path, class_map, issues)
        print_report(store.add_images(images, issues, replace=replace), as_json=as_json)


@app.command("run")
def run_federation(path: DirectoryArgument, overrides: OverridesArgument = None) -> None:
    """Serve the sites and run rounds. Settings include rounds, target, min_sites and steps."""
    directory = _open_directory(path)
    config = _load_run_config(
        [*directory.settings_file.read_overrides(), *(overrides or [])],
        has_rounds=directory.rounds.get_last_round() is not None,
    )

    from fedmask.common.background import exit_on_thread_failure
    from fedmask_server.service import run_server
    from fedmask_server.status import get_server_status

    with exit_on_thread_failure():
        run_server(directory, config)
    completed_rounds = get_server_status(directory).completed_rounds
    print(f"{completed_rounds} rounds are complete. The model is {directory.model_path}")


@app.command("status")
def print_status(path: DirectoryArgument, *, as_json: JsonOption = False) -> None:
    """Show the rounds, the sites, and what the server is doing."""
    from fedmask_server.status import get_server_status

    print_report(get_server_status(_open_directory(path)), as_json=as_json)


@app.command("health")
def check_server_health(path: DirectoryArgument) -> None:
    """Exit with 0 if `run` is running and responds. For containers and monitoring."""
    from fedmask.web.health import check_health

    check_health(_open_directory(path))
    print("healthy")


@app.command("pause")
def pause_rounds(path: DirectoryArgument) -> None:
    """Start no more rounds until `resume`, even after a restart. Sites still get the model."""
    from fedmask_server.storage.training_control import pause_training

    if pause_training(_open_directory(path)):
        print("Paused. A round that is under way is completed first.")
    else:
        print("Training is already paused.")


@app.command("resume")
def resume_rounds(path: DirectoryArgument) -> None:
    """Start rounds again after `pause`. After a restore, this confirms the roster."""
    from fedmask_server.storage.training_control import resume_training

    directory = _open_directory(path)
    print_roster_to_confirm(directory)
    print("Resumed." if resume_training(directory) else "Training was not paused.")


@app.command("revoke")
def revoke_access(
    path: DirectoryArgument, site: Annotated[str, typer.Argument(help="The site's name.")]
) -> None:
    """Revoke a site or its invite. A running server applies this immediately."""
    from fedmask_server.enrollment.invites import revoke_site

    print(revoke_site(_open_directory(path), site))


@app.command("rollback")
def roll_back_model(
    path: DirectoryArgument, version: Annotated[int, typer.Argument(help="A published version.")]
) -> None:
    """Publish an earlier model version, and continue training from it."""
    from fedmask_server.storage.model_registry import ModelRegistry

    ModelRegistry(_open_directory(path)).roll_back(version)
    print(f"Version {version} is published again.")


@app.command("log")
def print_audit_log(
    path: DirectoryArgument, last: LastOption = 100, *, as_json: JsonOption = False
) -> None:
    """Show the audit log. It has starts, invites, joins, rounds and the operator's actions."""
    from fedmask_server.enrollment.invites import record_expired_invites

    directory = _open_directory(path)
    record_expired_invites(directory)
    events = directory.audit_log.list_events(last)
    print_report({"events": events}, as_json=as_json)


app.command("versions")(print_versions)
app.command("fleet")(print_fleet_rates)
app.command("backup")(back_up_server)
app.command("restore")(restore_server)


def _open_directory(path: Path) -> "ServerDirectory":
    from fedmask_server.storage.directory import ServerDirectory

    return ServerDirectory(path)


def _load_run_config(overrides: Sequence[str], *, has_rounds: bool) -> "ServerConfig":
    """Load the settings, and warn of those that their privacy mode does not use."""
    config = _load_config(overrides)
    if not has_rounds:
        config.check_start()
    config.warn_of_ignored_keys(parse_overrides(overrides))
    return config


def _load_config(overrides: Sequence[str]) -> "ServerConfig":
    from fedmask.config.loader import load_config
    from fedmask_server.config import ServerConfig

    return load_config(ServerConfig, "server", overrides)
