"""Virtual environments that have only one dependency group, as links to the installed packages."""

import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

from tests.helpers.wheel import REPOSITORY_ROOT

PYPROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())


def list_group_requirements(group):
    requirements = []
    for entry in PYPROJECT["dependency-groups"][group]:
        is_include = isinstance(entry, dict)
        requirements += list_group_requirements(entry["include-group"]) if is_include else [entry]
    return requirements


def create_small_environment(directory, group):
    """Create the environment in `directory`, and return its interpreter."""
    venv.create(directory, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(directory)}))
    installed_directory = Path(sysconfig.get_path("purelib"))
    names = {
        file.parts[0]
        for name in _resolve_requirements(list_group_requirements(group))
        for file in distribution(name).files
    }
    # An editable installation consists of an import hook and the metadata.
    names |= {path.name for path in installed_directory.glob("*fedmask*")}
    for name in names - {"..", "__pycache__"}:
        (site_packages / name).symlink_to(installed_directory / name)
    return directory / "bin/python"


def _resolve_requirements(texts):
    """Return the names of the required distributions, and of those that they require."""
    pending = [Requirement(text) for text in texts]
    visited = set()
    while pending:
        requirement = pending.pop()
        for extra in ("", *requirement.extras):
            if (requirement.name, extra) not in visited:
                visited.add((requirement.name, extra))
                children = map(Requirement, distribution(requirement.name).requires or [])
                pending += [
                    child
                    for child in children
                    if not child.marker or child.marker.evaluate({"extra": extra})
                ]
    return {name for name, _ in visited}
