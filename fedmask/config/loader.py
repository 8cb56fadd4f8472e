"""Composing Hydra's tree with overrides into typed settings. No other module imports Hydra."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import ConfigCompositionException, HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from fedmask.common.errors import ConfigError, get_first_line, join_lines
from fedmask.common.schema import parse_as
from fedmask.config.overrides import format_overrides, parse_overrides, remove_quotes
from fedmask.config.plugins import get_plugin_directory

MAX_SWEEP_SIZE = 10_000

_MAX_NUMBER_LENGTH = 100
_OVERSIZED_INTEGER = re.compile(r"[+-]?\d{20,}")  # NumPy and SQLite have at most 64 bits.
_MAX_NESTING_DEPTH = 20
_CONFIG_PACKAGE = "fedmask_conf"
_DEFAULT_RECIPE = "srnet20"
# Each config group, with a key whose presence shows that a tree uses the group.
_GROUP_MARKER_KEYS = {"model": "model", "recipe": "average", "strategy": "strategy"}
# Paths, URLs and schedules bypass Hydra's grammar, which rejects spaces and brackets.
_VERBATIM_KEYS = (
    *("certificate", "mqtt", "mqtt_ca_file", "notify"),
    *("schedule", "start", "teacher", "webhook"),
)


def load_config[T](cls: type[T], name: str, overrides: Sequence[str] = ()) -> T:
    """Compose `conf/{name}.yaml` with `key=value` overrides, and validate it as `cls`."""
    values = {key: _normalize_value(key, text) for key, text in parse_overrides(overrides).items()}
    plugin_directory = get_plugin_directory()
    tree = _compose(name, (), None)

    groups = [group for group, key in _GROUP_MARKER_KEYS.items() if key in tree]
    group_overrides = _select_options({g: values.pop(g) for g in groups if g in values}, groups)
    if group_overrides:
        tree = _compose(name, group_overrides, plugin_directory)

    _check_keys(values, [*_list_keys(tree), *groups])
    verbatim = {key: values.pop(key) for key in _VERBATIM_KEYS if values.get(key, "null") != "null"}
    if values:
        tree = _compose(name, (*group_overrides, *format_overrides(values)), plugin_directory)
    return parse_as(cls, tree | verbatim, "settings")


def expand_sweep(key: str, text: str) -> list[str]:
    """List the values of `key=text` in Hydra's multirun syntax, such as `1,2,3` or `range(1,4)`.

    At most `MAX_SWEEP_SIZE + 1` values are returned.
    """
    if key in _VERBATIM_KEYS:
        return [text] if Path(text).exists() else text.split(",")
    _check_value_size(key, text)
    try:
        override = OverridesParser.create().parse_override(f"{key}={text}")
        if not override.is_sweep_override():
            return [text]
        values = list(islice(override.sweep_string_iterator(), MAX_SWEEP_SIZE + 1))
    except HydraException as error:
        raise ConfigError(f"cannot apply '{key}={text}': {get_first_line(error)}") from None
    if not values:
        raise ConfigError(f"{key}={text}: the sweep is empty")
    return values


def find_option(group: str, option: str) -> Traversable:
    """Return the YAML file of a config group's option, in `conf/` or the plugin directory."""
    options = _list_options(group)
    if option not in options:
        raise ConfigError(
            f"unknown {group} '{option}'", f"choose from {', '.join(sorted(options))}"
        )
    return options[option]


def _normalize_value(key: str, text: str) -> str:
    """Remove the quotes around `text`, except those of a string that Hydra's grammar parses."""
    unquoted = remove_quotes(text)
    if key in _VERBATIM_KEYS:
        return unquoted
    _check_value_size(key, text)
    is_structured = unquoted == "null" or unquoted.startswith(("[", "{"))
    return unquoted if is_structured or key in _GROUP_MARKER_KEYS else text


def _check_value_size(key: str, text: str) -> None:
    """Reject the values on which Hydra's parser exceeds Python's integer or recursion limit."""
    digit_count = max(map(len, re.findall(r"[\d_]+", text)), default=0)
    if digit_count > _MAX_NUMBER_LENGTH or _OVERSIZED_INTEGER.fullmatch(text):
        raise ConfigError(f"{key}: the number has {digit_count} digits", "use fewer than 20")
    depths = accumulate((character in "[{(") - (character in ")}]") for character in text)
    if max(depths, default=0) > _MAX_NESTING_DEPTH:
        raise ConfigError(f"{key}: the value has more than {_MAX_NESTING_DEPTH} nested brackets")


def _select_options(selected: dict[str, str], groups: Collection[str]) -> tuple[str, ...]:
    """Check the selected option of each group, and return the selection as overrides."""
    needs_recipe = "recipe" in groups and "model" in selected
    if needs_recipe and selected["model"] not in _list_options("recipe"):
        selected.setdefault("recipe", _DEFAULT_RECIPE)
    for group, option in selected.items():
        find_option(group, option)
    return tuple(format_overrides(selected))


def _check_keys(keys: Iterable[str], known_keys: list[str]) -> None:
    for key in keys:
        if key not in known_keys:
            closest = get_close_matches(key, known_keys, n=1, cutoff=0)[0]
            # The key may be a misplaced URL, which is cut at its first = and may hold a token.
            display_key = re.sub("://.*", "://***", key, flags=re.S)
            raise ConfigError(f"unknown setting '{display_key}'", f"did you mean '{closest}'?")


def _list_options(group: str) -> dict[str, Traversable]:
    options: dict[str, Traversable] = {}
    for root in (files(_CONFIG_PACKAGE), get_plugin_directory()):
        if root is None or not (root / group).is_dir():
            continue
        for file in (root / group).iterdir():
            if not file.name.endswith(".yaml"):
                continue
            option = file.name.removesuffix(".yaml")
            if option in options:
                raise ConfigError(f"{file}: fedmask has a {group} of that name", "rename the file")
            options[option] = file
    return options


@cache
def _compose(name: str, overrides: tuple[str, ...], plugin_directory: Path | None) -> Any:
    hydra_overrides = list(overrides)
    if plugin_directory:
        search_path = QuotedString(f"file://{plugin_directory}", Quote.single).with_quotes()
        hydra_overrides.append(f"hydra.searchpath=[{search_path}]")
    try:
        with initialize_config_module(_CONFIG_PACKAGE, version_base=None):
            return OmegaConf.to_container(compose(name, hydra_overrides), resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        context = f"cannot apply '{' '.join(overrides)}'"
        if isinstance(error, ConfigCompositionException) and _contains_sweep(overrides):
            raise ConfigError(context, "write decimals with a point, and lists in [ ]") from None
        raise ConfigError(f"{context}: {get_first_line(error)}") from None
    except YAMLError as error:
        raise ConfigError(join_lines(error)) from None


def _contains_sweep(overrides: Sequence[str]) -> bool:
    """Return whether a value has multirun syntax, as the decimal comma in `lr=0,3` does."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return any(override.is_sweep_override() for override in parsed)


def _list_keys(tree: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _list_keys(value, f"{prefix}{key}.")
