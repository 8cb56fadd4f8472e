"""The time of a secure round without training: fedmask, and Flower's SuperNodes with SecAgg+.

    python -m benchmarks.secure_round [--no-stock]

Stock Flower runs in its fastest configuration: no TLS, no authentication, and state in memory. Its
Control API is open on loopback meanwhile, so do not run this on a shared machine.
"""

import json
import os
import shutil
import statistics
import subprocess
import sysconfig
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import typer

from benchmarks import stock_flower
from fedmask import weights
from fedmask.models.serialization import ModelFile
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.deployment import create_deployment, get_log_path, run_service

# Each first round is a warm-up, and is not timed.
_FEDMASK_ROUND_COUNT = 11
_STOCK_ROUND_COUNT = 3
_FULL_MODEL = "privacy.mode=full_model"
_TIMEOUT_SECONDS = 900
_POLL_INTERVAL_SECONDS = 0.5
_LOG_FILE = "log"
_CONNECTION_NAME = "bench"
_CONNECTION_TEMPLATE = """
[superlink.{name}]
address = "127.0.0.1:{port}"
insecure = true
"""
_PYPROJECT_TEMPLATE = """
[project]
name = "stock"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedmask"
[tool.flwr.app.components]
serverapp = "stock_flower:server_app"
clientapp = "stock_flower:client_app"
[tool.flwr.app.config]
parameters = {parameter_count}
rounds = {round_count}
result = {quoted_result_path}
"""


def measure_fedmask_round(root: Path) -> float:
    """Return the median seconds between commits: two masked sums, saving, and the broadcast."""
    overrides = [_FULL_MODEL, "gates=false", "epochs=0", "min_scored=0", "margin=1"]
    overrides.append(f"rounds={_FEDMASK_ROUND_COUNT}")
    server, sites = create_deployment(root, find_free_port(), stock_flower.CLIENT_COUNT, overrides)
    peers = ",".join(site.fingerprint for site in sites)
    site_overrides = [_FULL_MODEL, f"peers=[{peers}]", f"max_releases={_FEDMASK_ROUND_COUNT}"]
    with ExitStack() as stack:
        for site in sites:
            site.settings_file.append_overrides(site_overrides)
            stack.enter_context(run_service(site))
        server_process = stack.enter_context(run_service(server))
        assert server_process.wait(_TIMEOUT_SECONDS) == 0, get_log_path(server).read_text()
    for record in server.rounds.list_rounds():
        assert len(record.participants) == len(sites)
        assert record.is_published
    trained_model_paths = sorted((server.path / "models").iterdir())[1:]
    return _compute_median_interval([path.stat().st_mtime for path in trained_model_paths])


def measure_stock_round(root: Path, parameter_count: int) -> float:
    """Return the median seconds between the ends of stock Flower's rounds."""
    port = find_free_port()
    app_directory = root / "app"
    result_path = root / "result.json"
    superlink_home = root / "superlink"
    _write_stock_app(app_directory, parameter_count, result_path)
    (root / "config.toml").write_text(_CONNECTION_TEMPLATE.format(name=_CONNECTION_NAME, port=port))

    with ExitStack() as stack:
        options = [f"--port={port}", "--database=:flwr-in-memory:", "--insecure"]
        options.append("--disable-runtime-dependency-installation")
        stack.enter_context(_run_flower_program(superlink_home, "flower-superlink", options))
        for index in range(stock_flower.CLIENT_COUNT):
            options = [f"--port={find_free_port()}", f"--superlink=127.0.0.1:{port}", "--insecure"]
            home = root / f"supernode-{index}"
            stack.enter_context(_run_flower_program(home, "flower-supernode", options))

        deadline = time.monotonic() + _TIMEOUT_SECONDS
        submit_arguments = ["run", str(app_directory), _CONNECTION_NAME]
        # Submitting the run fails until the SuperLink has started.
        while stack.enter_context(_run_flower_program(root, "flwr", submit_arguments)).wait() != 0:
            assert time.monotonic() < deadline, (root / _LOG_FILE).read_text()
        while not (result_path.exists() and result_path.read_text()):
            assert time.monotonic() < deadline, (superlink_home / _LOG_FILE).read_text()
            time.sleep(_POLL_INTERVAL_SECONDS)
    _, *end_times = json.loads(result_path.read_text())
    return _compute_median_interval(end_times)


def _compute_median_interval(times: Sequence[float]) -> float:
    return statistics.median(later - earlier for earlier, later in pairwise(times))


def _write_stock_app(directory: Path, parameter_count: int, result_path: Path) -> None:
    directory.mkdir(parents=True)
    shutil.copy(stock_flower.__file__, directory)
    pyproject = _PYPROJECT_TEMPLATE.format(
        parameter_count=parameter_count,
        round_count=_STOCK_ROUND_COUNT,
        quoted_result_path=json.dumps(str(result_path)),
    )
    (directory / "pyproject.toml").write_text(pyproject)


@contextmanager
def _run_flower_program(
    home: Path, program: str, arguments: Sequence[str]
) -> Iterator[psutil.Popen]:
    """Run a Flower program with its state and log in `home`. Kill its process tree at the end."""
    home.mkdir(exist_ok=True)
    scripts_directory = sysconfig.get_path("scripts")
    environment = os.environ | {
        "FLWR_HOME": str(home),
        "PATH": scripts_directory + os.pathsep + os.environ["PATH"],
        "no_proxy": "*",
    }
    command = [str(Path(scripts_directory, program)), *arguments]
    with (home / _LOG_FILE).open("ab") as log:
        process = psutil.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()


def main(*, stock: bool = True) -> None:
    """Time both systems on a model of the shipped classifier's size, and print the ratio."""
    parameter_count = sum(array.size for array in ModelFile.load(weights.CLASSIFIER).state.values())
    with TemporaryDirectory() as root:
        fedmask_seconds = measure_fedmask_round(Path(root, "fedmask"))
        print(f"{stock_flower.CLIENT_COUNT} sites, {parameter_count:,} parameters")
        print(f"fedmask: {fedmask_seconds:.2f} s a round", flush=True)
        if stock:
            stock_seconds = measure_stock_round(Path(root, "stock"), parameter_count)
            ratio = stock_seconds / fedmask_seconds
            print(f"Stock Flower: {stock_seconds:.1f} s a round, {ratio:.0f} times as long")


if __name__ == "__main__":
    typer.run(main)
