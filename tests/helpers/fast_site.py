"""`fedmask client run` with short timeouts, for tests that wait for recoveries."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from fedmask.common.logging import log_to_stderr
from fedmask_client.cameras.timeouts import CameraTimeouts
from fedmask_client.processes.supervisor import SupervisionTimeouts
from fedmask_client.service import run_site
from fedmask_client.storage.directory import SiteDirectory

_REPOSITORY_ROOT = Path(__file__).parents[2]
_POLL_INTERVAL_SECONDS = 0.1
_CAMERA_TIMEOUTS = CameraTimeouts(
    read_timeout=3,  # It exceeds the key frame interval of the test clips.
    max_reconnect_delay=0.5,
    health_interval=0.1,
    health_window=1,
    save_interval=0.2,
    preview_timeout=30,  # It ends with the response, which a busy machine may delay.
    supervision=SupervisionTimeouts(
        heartbeat_timeout=3,
        startup_timeout=120,  # A busy machine may take that long for the imports.
        initial_restart_delay=0.1,
    ),
)


@contextmanager
def run_fast_site(site, log_path):
    """Run `site` during the block, with its output in `log_path`, and yield its process."""
    command = [sys.executable, "-m", __name__, site.path]
    with (
        log_path.open("ab") as log_file,
        subprocess.Popen(
            command, cwd=_REPOSITORY_ROOT, stdout=log_file, stderr=log_file
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


if __name__ == "__main__":
    with log_to_stderr():
        run_site(
            SiteDirectory(Path(sys.argv[1])),
            overrides=[],
            camera_timeouts=_CAMERA_TIMEOUTS,
            poll_interval=_POLL_INTERVAL_SECONDS,
        )
