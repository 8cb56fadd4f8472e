"""All CUDA tests and GPU timings, in under ten minutes, with one report.

python -m benchmarks.gpu_check [--data DIRECTORY] [--report FILE]
"""

import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import torch
import typer

from fedmask.common.filesystem import write_atomic
from fedmask.common.resources import get_cpu_count
from fedmask.data.sample import write_sample
from fedmask.models.devices import select_device

_SAMPLE_IMAGE_COUNT = 400
_MAX_TEST_PROCESSES = 4
_MAX_OUTPUT_LINES = 200


class Step(NamedTuple):
    """A command, given as the arguments of the Python interpreter."""

    title: str
    arguments: Sequence[str]
    timeout_seconds: float


class StepResult(NamedTuple):
    """The outcome of a step. `exit_status` is None after a timeout."""

    step: Step
    exit_status: int | None
    seconds: float
    output: str

    def format_outcome(self) -> str:
        """Return `passed`, or the kind of failure."""
        if self.exit_status is None:
            return "timed out"
        return f"failed with status {self.exit_status}" if self.exit_status else "passed"


def list_steps(data_directory: Path, run_directory: Path) -> list[Step]:
    """Return the steps, whose timeouts total nine minutes."""
    # Collecting only these files needs none of the other tests' dependencies.
    test_paths = [
        str(path)
        for path in sorted(Path("tests").rglob("test_*.py"))
        if any(marker in path.read_text("utf-8") for marker in ("DEVICES", "requires_cuda"))
    ]
    process_count = min(get_cpu_count(), _MAX_TEST_PROCESSES)
    pytest = ["-m", "pytest", "-q", "--tb=short", f"--numprocesses={process_count}", "-k", "cuda"]
    training = ["-m", "benchmarks.gpu_training", str(data_directory), "batch_size=128"]
    simulation = ["-m", "fedmask", "simulate", str(data_directory), "--out", str(run_directory)]
    return [
        Step("CUDA tests", [*pytest, *test_paths], 150),
        Step("Classifier training", [*training, "model=srnet20"], 130),
        Step("Locator training", [*training, "model=drfl"], 200),
        Step("Simulation", [*simulation, "clients=10", "rounds=10"], 60),
    ]


def run_step(step: Step) -> StepResult:
    """Run `step`. When it ends or times out, its remaining child processes are killed."""
    command = [sys.executable, "-u", *step.arguments]
    start_time = time.monotonic()
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True) as process,  # noqa: S603
    ):
        try:
            exit_status = process.wait(step.timeout_seconds)
        except subprocess.TimeoutExpired:
            exit_status = None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return StepResult(step, exit_status, time.monotonic() - start_time, log.read())


def format_report(environment: str, results: Sequence[StepResult]) -> str:
    """Return Markdown with a summary table, and each step's command and last lines of output."""
    lines = ["# GPU check", "", environment, "", "| Step | Outcome | Seconds |", "|---|---|---|"]
    for result in results:
        lines.append(f"| {result.step.title} | {result.format_outcome()} | {result.seconds:.0f} |")
    for result in results:
        command = " ".join(["$ python", *result.step.arguments])
        output_lines = result.output.splitlines()[-_MAX_OUTPUT_LINES:]
        lines += ["", f"## {result.step.title}", "", "```", command, *output_lines, "```"]
    return "\n".join(lines) + "\n"


def run_steps(steps: Sequence[Step], environment: str, report_path: Path) -> bool:
    """Run all `steps`, and rewrite the report after each. Return whether all passed."""
    report_path.parent.mkdir(parents=True, exist_ok=True)
    results = []
    for step in steps:
        results.append(run_step(step))
        print(f"{step.title}: {results[-1].format_outcome()}", flush=True)
        write_atomic(report_path, format_report(environment, results))
    return all(result.exit_status == 0 for result in results)


def main(
    data_directory: Annotated[Path | None, typer.Option("--data", exists=True)] = None,
    report_path: Annotated[Path, typer.Option("--report")] = Path("runs/gpu-check.md"),
) -> None:
    """Check the GPU that device=auto selects. The timings use --data, or else generated images."""
    device, fallback_reason = select_device("auto")
    if fallback_reason:
        sys.exit(f"gpu-check needs a usable GPU, but {fallback_reason}")
    environment = (
        f"{torch.cuda.get_device_name(device)}, {get_cpu_count()} CPUs, torch {torch.__version__}, "
        f"Python {platform.python_version()}. Data: {data_directory or 'generated images'}."
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        if data_directory is None:
            data_directory = Path(temporary_directory, "sample")
            data_directory.mkdir()
            write_sample(data_directory, _SAMPLE_IMAGE_COUNT)
        steps = list_steps(data_directory, Path(temporary_directory, "simulation"))
        has_passed = run_steps(steps, environment, report_path)
    print(f"Report: {report_path}")
    sys.exit(0 if has_passed else 1)


if __name__ == "__main__":
    typer.run(main)
