"""Arguments and options that the commands of every role have in common."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer.core import TyperGroup

from fedmask.common.errors import ConfigError
from fedmask.config.overrides import split_arguments
from fedmask.config.plugins import use_plugin_directory

OutputDirectoryOption = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="The output directory.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
OverridesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings.")
]
DatasetArgument = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="Labeled images: a directory, a split, a data.yaml or a label file."
    ),
]
DataArguments = Annotated[
    list[str],
    typer.Argument(metavar="DATA... [KEY=VALUE]...", help="Labeled images, then settings."),
]
ClassMapOption = Annotated[
    list[str] | None,
    typer.Option(
        "--map",
        metavar="NAME=LABEL",
        help="Map a class name to no_mask, mask, incorrect or ignore.",
    ),
]
ModelOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--model",
        metavar="FILE",
        help="A classifier, locator or detector that replaces the shipped model.",
    ),
]
ConfigDirOption = Annotated[
    Path | None,
    typer.Option(
        "--config-dir",
        metavar="DIR",
        help="A directory with your own models, strategies and experiments.",
    ),
]
LastOption = Annotated[
    int, typer.Option("--last", metavar="N", min=1, max=10**9, help="The number of entries.")
]


def create_app(
    name: str, summary: str | None = None, *, group_class: type[TyperGroup] | None = None
) -> typer.Typer:
    """Create a Typer application with plain-text help and tracebacks."""
    return typer.Typer(
        name=name,
        help=summary,
        cls=group_class,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        suggest_commands=False,  # Click already adds a suggestion.
    )


def use_config_dir(context: typer.Context, directory: Path | None) -> None:
    """Make the plugins in `directory` loadable until the command ends."""
    context.with_resource(use_plugin_directory(directory))


def parse_arguments(
    arguments: Sequence[str], required: str | None = "DATA"
) -> tuple[list[str], list[str]]:
    """Split `arguments` into paths and `key=value` overrides.

    Args:
        required: The paths' name in the usage line, if at least one path must be given.
    """
    paths, overrides = split_arguments(arguments)
    if required and not paths:
        raise ConfigError(f"missing {required}", "pass it before the settings")
    return paths, overrides
