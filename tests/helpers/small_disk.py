"""Running a command with a small tmpfs, which only its own mount namespace sees."""

import subprocess

import pytest


def run_with_small_disk(mount_path, size_mib, command):
    """Return the output of `command`. Skip the test if this machine allows no such mount."""
    script = f'mount -t tmpfs -o size={size_mib}m none "$0" && exec "$@"'
    prefix = ["env", "unshare", "--map-root-user", "--mount", "sh", "-c", script, mount_path]
    if subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("cannot mount a tmpfs in a private namespace")
    return subprocess.check_output([*prefix, *command], text=True)
