"""Loading classes from the directory that the user names with `--config-dir`.

A model file or a server may name a plugin class, but only that option makes it loadable.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from fedmask.common.errors import ConfigError

_plugin_directories: list[Path] = []
_plugin_objects: list[Mapping[str, Any]] = []


def get_plugin_directory() -> Path | None:
    """Return the directory of the innermost `use_plugin_directory` block, if there is one."""
    return _plugin_directories[-1] if _plugin_directories else None


@contextmanager
def use_plugin_directory(directory: Path | None) -> Iterator[None]:
    """Make the modules and YAML files in `directory` loadable within the block."""
    if directory is None:
        yield
        return
    if not directory.is_dir():
        raise ConfigError(f"--config-dir {directory}: no such directory")
    directory = directory.resolve()
    _plugin_directories.append(directory)
    sys.path.append(str(directory))
    try:
        yield
    finally:
        sys.path.remove(str(_plugin_directories.pop()))
        for path in directory.glob("*.py"):  # Another directory may use the same module names.
            if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
                del sys.modules[path.stem]


def get_plugin_objects() -> Mapping[str, Any]:
    """Return the objects of the innermost `use_plugin_objects` block, if there is one."""
    return _plugin_objects[-1] if _plugin_objects else {}


@contextmanager
def use_plugin_objects(objects: Mapping[str, Any]) -> Iterator[None]:
    """Make a Python caller's own `objects` loadable within the block, each by its target."""
    _plugin_objects.append(objects)
    try:
        yield
    finally:
        _plugin_objects.pop()


def load_plugin_class(target: str) -> Any:
    """Import `target`, written as `module.Class`, from `module.py` in the plugin directory."""
    return _load_plugin(target, "class", lambda value: isinstance(value, type))


def load_plugin_function(target: str) -> Any:
    """Import `target`, written as `module.function`, from the plugin directory."""
    return _load_plugin(target, "function", callable)


def _load_plugin(target: str, kind: str, is_valid: Callable[[object], bool]) -> Any:
    if target in (objects := get_plugin_objects()):
        return objects[target]
    module_name, _, attribute = target.partition(".")
    directory = get_plugin_directory()
    if directory is None or not (path := directory / f"{module_name}.py").is_file():
        raise ConfigError(
            f"{target} is not part of fedmask", f"pass a --config-dir that has {module_name}.py"
        )
    module = import_module(module_name)
    if Path(module.__file__ or "") != path:
        raise ConfigError(f"{path}: another module has that name", "rename the file")
    plugin = getattr(module, attribute, None)
    if not is_valid(plugin):
        raise ConfigError(f"{path}: has no {kind} {attribute}")
    return plugin
