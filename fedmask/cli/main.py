"""The `fedmask` program: its commands, its error messages and its exit status."""

import signal
import sys
from importlib.metadata import entry_points
from itertools import pairwise
from pathlib import Path
from typing import Annotated, override

import click
import typer
from typer.core import TyperGroup

from fedmask import __version__
from fedmask.cli.commands import data, detect, evaluate, export, search, train
from fedmask.cli.options import create_app
from fedmask.common.errors import ConfigError, FedmaskError, format_error
from fedmask.common.gpu_memory import convert_gpu_memory_errors
from fedmask.common.installation import convert_missing_package_errors
from fedmask.common.logging import log_to_stderr, logger

_ENTRY_POINT_GROUP = "fedmask.commands"
_INTERRUPTED_STATUS = 128 + signal.SIGINT


class _EntryPointGroup(TyperGroup):
    """Adds the commands of the roles, which are entry points and are imported on demand."""

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*super().list_commands(ctx), *sorted(entry_points(group=_ENTRY_POINT_GROUP).names)]

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            available = entry_points(group=_ENTRY_POINT_GROUP)
            # An unknown name loads every command, so that Click can suggest the closest.
            for entry_point in available.select(name=cmd_name) or available:
                self.add_command(typer.main.get_command(entry_point.load()), entry_point.name)
        return super().get_command(ctx, cmd_name)


typer.core.HAS_RICH = False  # Otherwise Typer escapes brackets in plain-text help as Rich markup.

app = create_app("fedmask", group_class=_EntryPointGroup)
app.command("detect")(detect.detect_faces)
app.command("evaluate")(evaluate.evaluate_models)
app.command("train")(train.train_model)
app.command("search")(search.search_architecture)
app.command("export")(export.export_model)
app.add_typer(data.app)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Mask detection that learns from many camera sites, whose images never leave them."""
    if version:
        print(f"fedmask {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit


def run_cli(arguments: list[str]) -> int:
    """Run one command, and return its exit status. A user's error is logged as one line."""
    with log_to_stderr():
        try:
            _reject_spaced_overrides(arguments)
            with convert_gpu_memory_errors(), convert_missing_package_errors():
                exit_status = app(arguments, prog_name="fedmask", standalone_mode=False)
        except (FedmaskError, OSError) as error:
            logger.error("%s", format_error(error))
            return 1
        except click.NoSuchOption as error:
            remedy = "A setting is written without dashes, as key=value."
            logger.error("%s %s Try --help.", error.format_message(), remedy)
            return error.exit_code
        except click.ClickException as error:
            logger.error("%s Try --help.", error.format_message())
            return error.exit_code
        except (click.Abort, KeyboardInterrupt):
            return _INTERRUPTED_STATUS
    return exit_status or 0


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as after Ctrl-C.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(run_cli(sys.argv[1:]))


def _reject_spaced_overrides(arguments: list[str]) -> None:
    """Raise for `key = value`, whose three arguments would otherwise be read as paths."""
    for previous, argument in pairwise(arguments):
        is_option_value = previous.startswith("-")
        if argument.startswith("=") and not is_option_value and not Path(argument).exists():
            raise ConfigError("write a setting without spaces, as key=value")
