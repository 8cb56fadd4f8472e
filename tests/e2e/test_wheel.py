"""The contents of the wheel."""

import tomllib

from tests.helpers.wheel import REPOSITORY_ROOT, install_wheel


def list_files(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path for path in paths if "__pycache__" not in path.parts}


def test_wheel_has_every_file_of_every_package(tmp_path):
    installed_directory = install_wheel(tmp_path)
    pyproject = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())
    for package, source_path in pyproject["tool"]["setuptools"]["package-dir"].items():
        expected_files = list_files(REPOSITORY_ROOT / source_path)
        assert expected_files
        assert list_files(installed_directory / package) == expected_files
