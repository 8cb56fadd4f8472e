"""`fedmask server fleet`. It imports its implementation when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from fedmask.cli.options import JsonOption, LastOption
from fedmask.cli.output import print_report
from fedmask.common.errors import ConfigError


def print_fleet_rates(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="The server directory.")],
    last: LastOption = 30,
    *,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the days as CSV.")] = False,
) -> None:
    """Show the daily mask rates of the sites that have opted in."""
    from fedmask_server.fleet.report import format_fleet_csv, get_fleet_report
    from fedmask_server.storage.directory import ServerDirectory

    if as_json and as_csv:
        raise ConfigError("--json and --csv exclude each other", "pass one of them")
    report = get_fleet_report(ServerDirectory(path), last)
    if as_csv:
        print(format_fleet_csv(report), end="")
    elif as_json or report.days or report.problems:
        print_report(report, as_json=as_json)
    else:
        print("No site has shared its rates. A site opts in with the setting fleet.group.")
