"""Running a command in a network namespace whose only interface is loopback.

unshare --net --map-root-user python -m tests.helpers.network_namespace COMMAND...
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

LOOPBACK_ONLY_PREFIX = ["unshare", "--net", "--map-root-user", sys.executable, "-m", __spec__.name]
"""The arguments to put before a command. The working directory must be the repository root."""

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1
_IFF_RUNNING = 0x40


def can_create_network_namespace() -> bool:
    """Return whether `LOOPBACK_ONLY_PREFIX` works on this machine."""
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*LOOPBACK_ONLY_PREFIX, "true"], check=False).returncode == 0


def main() -> None:
    """Bring loopback up, and replace this process with the command in `sys.argv`."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], f"found the interfaces {interfaces}; run this under unshare --net"
    request = struct.pack("16sH14x", b"lo", _IFF_UP | _IFF_RUNNING)
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, _SIOCSIFFLAGS, request)
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
