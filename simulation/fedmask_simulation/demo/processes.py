"""`fedmask` commands as child processes that cannot outlive their parent."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedmask.cli.main import main
from fedmask_client.storage.state_path import STATE_HOME_VARIABLE


def find_free_port() -> int:
    """Return a TCP port on 127.0.0.1 that is unused at the time of the call."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def redirect_state_home(path: Path) -> Iterator[None]:
    """Keep the keys and ledgers of temporary sites below `path`, also in child processes."""
    previous = os.environ.get(STATE_HOME_VARIABLE)
    os.environ[STATE_HOME_VARIABLE] = str(path.absolute())
    try:
        yield
    finally:
        if previous is None:
            del os.environ[STATE_HOME_VARIABLE]
        else:
            os.environ[STATE_HOME_VARIABLE] = previous


@contextmanager
def run_child(log_path: Path, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    """Run `fedmask ARGUMENTS` during the block, and append its output to `log_path`.

    Proxies are disabled for the child, which is expected to connect to loopback only.
    """
    command = [sys.executable, "-P", "-m", __name__, *map(str, arguments)]
    environment = os.environ | {"NO_PROXY": "*", "no_proxy": "*"}
    with (
        log_path.open("ab") as log_file,
        subprocess.Popen(  # noqa: S603 - the current interpreter, without a shell
            command, stdin=subprocess.PIPE, stdout=log_file, stderr=log_file, env=environment
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def _exit_with_parent() -> None:
    """Exit when standard input closes, which happens even if the parent receives SIGKILL."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    main()
