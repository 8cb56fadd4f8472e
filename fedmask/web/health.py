"""The `health` command of a server or a site, for container runtimes and monitoring systems."""

from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

from fedmask.common.errors import NetworkError
from fedmask.storage.state_directory import StateDirectory

_TIMEOUT_SECONDS = 20


def check_health(directory: StateDirectory) -> None:
    """Raise `NetworkError` unless `run` is running, and can read its metrics from the database."""
    if not directory.is_running():
        raise NetworkError(f"{directory.path}: `run` is not running", "start it")
    port = directory.activity.get_dashboard_port()
    headers = {"Authorization": f"Bearer {directory.dashboard_token}".encode()}
    try:
        with closing(HTTPConnection("127.0.0.1", port, _TIMEOUT_SECONDS)) as connection:
            connection.request("GET", "/metrics", headers=headers)
            status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        raise NetworkError(
            f"{directory.path}: `run` does not respond on port {port} ({error})", "read its log"
        ) from None
    if status != HTTPStatus.OK:
        raise NetworkError(f"{directory.path}: /metrics has the status {status}", "read the log")
