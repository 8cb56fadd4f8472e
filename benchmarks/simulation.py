"""`fedmask simulate` compared with stock Flower, pfl-research and BlazeFL, from start to exit.

python -m benchmarks.simulation DATA VAL OUT [--clients N] [--rounds N] [--size N] [--only NAME]

`make simulation-peers` installs pfl and BlazeFL, for PYTHONPATH=.tools/peers. All simulators read
fedmask's crop cache, which is filled first. With FEDMASK_CROP_CACHE=off, each decodes the images.
"""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, NamedTuple

import psutil
import typer

from benchmarks.datasets import create_issue_logger, read_images
from benchmarks.reporting import print_row
from fedmask.common.resources import get_cpu_count
from fedmask.data.crop_cache import CACHE_VARIABLE, get_cache_directory
from fedmask_simulation.experiments.datasets import SimulationData
from tests.helpers.network_namespace import LOOPBACK_ONLY_PREFIX

# These match Flower's PyTorch template: plain averaging, and a new Adam in every round.
_TEMPLATE_OVERRIDES = ["strategy=fedavg", "optimizer=adam", "keep_adam=false", "holdout=0"]
_OFFLINE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
}
_SAMPLING_INTERVAL_SECONDS = 2


class Simulator(StrEnum):
    """The programs that are compared."""

    FEDMASK = auto()
    STOCK = auto()
    PFL = auto()
    BLAZEFL = auto()


class Measurement(NamedTuple):
    """The resources of a command and all its descendants."""

    wall_seconds: float
    cpu_seconds: float
    peak_mib: int


def build_arguments(
    simulator: Simulator, training_root: Path, validation_root: Path, run_directory: Path
) -> list[object]:
    """Return the interpreter's arguments that precede the settings."""
    if simulator is Simulator.FEDMASK:
        options = ["--val", validation_root, "--out", run_directory]
        return ["-m", "fedmask", "simulate", training_root, *options]
    arguments = ["-m", f"benchmarks.{simulator}_simulation"]
    if simulator is Simulator.PFL:
        torchrun = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
        arguments = [*torchrun, f"--nproc-per-node={get_cpu_count()}", *arguments]
    return [*arguments, training_root, validation_root, run_directory]


def measure_command(arguments: Sequence[object], log_path: Path) -> Measurement:
    """Run the interpreter with only loopback, and with the directory of `log_path` as its home.

    Ray's workers are not waited for, so the processes' CPU times are sampled too. Memory is the
    sampled sum of their proportional set sizes.
    """
    home = log_path.parent.absolute()
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # disables Ray's cloud metadata probes
    cache_directory = get_cache_directory()
    cache_setting = str(cache_directory.parent) if cache_directory else "off"
    environment = os.environ | _OFFLINE_ENVIRONMENT
    environment |= {"HOME": str(home), CACHE_VARIABLE: cache_setting}
    command = [*LOOPBACK_ONLY_PREFIX, sys.executable, *map(str, arguments)]
    cpu_seconds_by_pid: dict[int, float] = {}
    peak_bytes = 0
    initial_cpu_seconds = _get_child_cpu_seconds()
    start_time = time.monotonic()
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,  # noqa: S603
    ):
        root = psutil.Process(process.pid)
        while process.returncode is None:
            total_bytes = 0
            for descendant in (root, *root.children(recursive=True)):
                with suppress(psutil.Error):
                    cpu_seconds_by_pid[descendant.pid] = sum(descendant.cpu_times()[:2])
                    total_bytes += descendant.memory_full_info().pss
            peak_bytes = max(peak_bytes, total_bytes)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SAMPLING_INTERVAL_SECONDS)
    wall_seconds = time.monotonic() - start_time
    if process.returncode:
        sys.exit(f"The command failed with status {process.returncode}; see {log_path}")
    cpu_seconds = max(
        _get_child_cpu_seconds() - initial_cpu_seconds, sum(cpu_seconds_by_pid.values())
    )
    return Measurement(wall_seconds, cpu_seconds, peak_bytes // 2**20)


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_result(
    simulator: Simulator, measurement: Measurement, run_directory: Path, target_accuracy: float
) -> None:
    """Print a run's row. Its time to the target omits the rounds after the first that reach it."""
    history = json.loads((run_directory / "metrics.json").read_text())["history"]
    accuracies = [metrics["val"]["accuracy"] for metrics in history]
    time_to_target = "not reached"
    for round_number, accuracy in enumerate(accuracies, 1):
        if accuracy >= target_accuracy:
            later_seconds = sum(metrics["seconds"] for metrics in history[round_number:])
            time_to_target = f"{measurement.wall_seconds - later_seconds:.0f}, round {round_number}"
            break
    print_row(
        simulator,
        f"{measurement.wall_seconds:.1f}",
        f"{measurement.cpu_seconds:.1f}",
        measurement.peak_mib,
        f"{accuracies[-1]:.1%}",
        time_to_target,
    )


def main(
    training_root: Path,
    validation_root: Path,
    output_directory: Path,
    *,
    clients: int = 10,
    rounds: int = 10,
    size: int = 32,
    only: Annotated[list[Simulator] | None, typer.Option()] = None,
    default_recipe: bool = False,
    target: float = 0.92,
) -> None:
    """Run the same federation with each simulator. --size is the classifier's input size.

    With --default-recipe, fedmask keeps its own optimizer, strategy and holdout.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    if get_cache_directory():
        images = read_images(training_root), read_images(validation_root)
        SimulationData.load(*images, create_issue_logger())
    target_title = f"Seconds to {target:.0%}"
    print_row("Simulator", "Seconds", "CPU seconds", "Peak MiB", "Accuracy", target_title)
    for simulator in only or Simulator:
        run_directory = output_directory / simulator
        if run_directory.exists():
            sys.exit(f"{run_directory} exists; choose another OUT")
        arguments = build_arguments(simulator, training_root, validation_root, run_directory)
        arguments += [f"clients={clients}", f"rounds={rounds}", f"model.size={size}", "device=cpu"]
        if not (default_recipe and simulator is Simulator.FEDMASK):
            arguments += _TEMPLATE_OVERRIDES
        measurement = measure_command(arguments, run_directory.with_suffix(".log"))
        print_result(simulator, measurement, run_directory, target)


if __name__ == "__main__":
    typer.run(main)
