"""The CPU time and size of the operator's page and its reports, in a large, old federation.

python -m benchmarks.operator_page
"""

import tempfile
import time
from pathlib import Path

import typer
from fastapi.testclient import TestClient

from fedmask.config.loader import load_config
from fedmask_server.config import ServerConfig
from fedmask_server.dashboard.app import create_dashboard
from fedmask_server.federation.round_record import RoundRecord
from fedmask_server.storage.audit_log import AuditEventKind
from fedmask_server.storage.directory import ServerDirectory
from tests.helpers.dashboard import enroll_sites

_REPETITION_COUNT = 5
_PATHS = [
    "/",
    "/plotly.js",
    "/api/status",
    "/api/rounds",
    "/api/rounds?search=unknown",
    "/api/accuracy",
    "/api/events",
    "/api/events?search=unknown",
    "/metrics",
]


def create_history(path: Path, site_count: int, round_count: int) -> ServerDirectory:
    """Create a server directory in which every site has trained every round."""
    directory = ServerDirectory.create(path, "127.0.0.1", 8443)
    names = [f"site-{index}" for index in range(site_count)]
    enroll_sites(directory, names)
    with directory.database.open_transaction():
        for number in range(1, round_count + 1):
            record = RoundRecord(
                round_number=number,
                participants=names,
                dropouts={},
                mean_weight=1,
                evaluated_count=4000,
                accuracy=0.9,
                published_accuracy=0.9,
                is_published=True,
                before_sha256="",
                after_sha256="",
                uploaded_bytes=0,
                duration_seconds=60,
            )
            directory.rounds.add_round(record)
            directory.audit_log.add_event(AuditEventKind.ROUND, record.format_summary())
    return directory


def main(sites: int = 300, rounds: int = 10_000) -> None:
    """Print each path's CPU time, which includes the HTTP client's, and its transferred size."""
    with tempfile.TemporaryDirectory() as root:
        directory = create_history(Path(root) / "server", sites, rounds)
        app = create_dashboard(directory, load_config(ServerConfig, "server"))
        headers = {"authorization": f"Bearer {directory.dashboard_token}"}
        with (
            directory.hold_run_lock(),
            TestClient(app, "http://127.0.0.1", headers=headers) as http,
        ):
            for path in _PATHS:
                byte_count = http.get(path).raise_for_status().num_bytes_downloaded
                start_time = time.process_time()
                for _ in range(_REPETITION_COUNT):
                    http.get(path)
                milliseconds = 1000 * (time.process_time() - start_time) / _REPETITION_COUNT
                print(f"{path:<28} {milliseconds:7.1f} ms {byte_count / 1000:9.1f} kB")


if __name__ == "__main__":
    typer.run(main)
