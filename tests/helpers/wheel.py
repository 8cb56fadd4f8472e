"""Installing the checkout as users do, from a wheel."""

import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def install_wheel(temp_directory):
    """Build a wheel from a copy of the checkout, and return the directory it is installed in."""
    ignore = shutil.ignore_patterns(".*", "build", "*.egg-info", "runs")
    source = shutil.copytree(REPOSITORY_ROOT, temp_directory / "source", ignore=ignore)
    target = temp_directory / "installed"
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    shutil.rmtree(source)
    return target
