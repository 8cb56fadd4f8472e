"""The job of `fedmask simulate`: executing every run of a sweep, and writing its report."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from fedmask.common.errors import FedmaskError, StorageError
from fedmask.common.issues import IssueCollector
from fedmask.common.schema import OMIT_IF_NONE
from fedmask.data.annotations import AnnotatedImage
from fedmask.training.checkpoint import prepare_result_path
from fedmask_simulation.experiments.datasets import SimulationData
from fedmask_simulation.experiments.identity import compute_config_digest, resolve_run_directory
from fedmask_simulation.experiments.progress import open_sweep_progress
from fedmask_simulation.experiments.records import (
    FinalMetrics,
    ReportJson,
    RoundMetrics,
    RunRecord,
)
from fedmask_simulation.experiments.runs import (
    CHECKPOINT_INTERVAL_SECONDS,
    METRICS_FILENAME,
    MODEL_FILENAME,
    RunExecutor,
)
from fedmask_simulation.experiments.sweeps import Run, Sweep
from fedmask_simulation.experiments.validation import validate_sweep, validate_sweep_inputs
from fedmask_simulation.federation.engines import Engine, open_engine
from fedmask_simulation.reporting.curves import RunFailure, RunResult
from fedmask_simulation.reporting.report import (
    ACCURACY_PLOT_FILENAME,
    PAGE_FILENAME,
    ROUNDS_CSV_FILENAME,
    write_report,
)
from fedmask_simulation.reporting.tables import SummaryRow

RUNS_DIRECTORY_NAME = "runs"

type RoundCallback = Callable[[Run, RoundMetrics], None]
type _RunOutcome = tuple[Path, RunRecord | str]  # the directory, and a record or an error message


@dataclass(frozen=True, kw_only=True)
class SingleRunSummary(FinalMetrics):
    """The final metrics of a single run, and the paths of its files."""

    holdout: Annotated[ReportJson | None, OMIT_IF_NONE]
    model: Path
    metrics: Path
    plot: Path
    csv: Path
    report: Path


@dataclass(frozen=True, kw_only=True)
class SweepSummary:
    """The final metrics of each arm and variant, and the paths of the report's files."""

    results: list[SummaryRow]
    plot: Path
    csv: Path
    report: Path


@dataclass(frozen=True, kw_only=True)
class SweepOutcome:
    """What a command has run, and the rows of its `summary.csv`.

    Attributes:
        results: The planned runs that finished.
        run_directories: The directory of each of `results`.
    """

    sweep: Sweep
    output_directory: Path
    results: list[RunResult]
    run_directories: list[Path]
    failures: list[RunFailure]
    summary_rows: list[SummaryRow]

    def summarize(self) -> SingleRunSummary | SweepSummary:
        """Return what the command prints."""
        directory = self.output_directory
        plot_path = directory / ACCURACY_PLOT_FILENAME
        csv_path = directory / ROUNDS_CSV_FILENAME
        page_path = directory / PAGE_FILENAME
        if not self.sweep.is_single_run:
            return SweepSummary(
                results=self.summary_rows, plot=plot_path, csv=csv_path, report=page_path
            )
        last_round = self.results[0].record.last_round
        return SingleRunSummary(
            **vars(FinalMetrics.from_round(last_round)),
            holdout=last_round.holdout,
            model=directory / MODEL_FILENAME,
            metrics=directory / METRICS_FILENAME,
            plot=plot_path,
            csv=csv_path,
            report=page_path,
        )


def run_simulation_job(
    sweep: Sweep,
    images: Sequence[AnnotatedImage],
    validation_images: Sequence[AnnotatedImage],
    output_directory: Path,
    issues: IssueCollector,
    *,
    engine: Engine | None = None,
    on_round: RoundCallback = lambda run, metrics: None,
    checkpoint_interval_seconds: float = CHECKPOINT_INTERVAL_SECONDS,
) -> SweepOutcome:
    """Execute the runs that `output_directory` does not have yet, and report on all of `sweep`.

    `validation_images` are only evaluated on, and never affect a model. `engine` replaces the one
    that the settings name. A run that fails is an error in `issues`, unless all of them fail.
    """
    validate_sweep(sweep, images)
    _check_output_directory(output_directory, sweep)
    data = SimulationData.load(images, validation_images, issues)
    validate_sweep_inputs(sweep, data)
    with nullcontext(engine) if engine else open_engine(sweep.runs[0].config) as active_engine:
        executor = RunExecutor(
            data=data,
            engine=active_engine,
            issues=issues,
            checkpoint_interval_seconds=checkpoint_interval_seconds,
        )
        outcomes = _execute_sweep(sweep, executor, output_directory, on_round)

    results, run_directories, failures = [], [], []
    for run, (directory, outcome) in zip(sweep.runs, outcomes, strict=True):
        if isinstance(outcome, str):
            failures.append(RunFailure(run, outcome))
        else:
            results.append(RunResult(run, outcome))
            run_directories.append(directory)
    if not results:
        raise FedmaskError(f"all {len(failures)} runs failed, so there is no report")
    return SweepOutcome(
        sweep=sweep,
        output_directory=output_directory,
        results=results,
        run_directories=run_directories,
        failures=failures,
        summary_rows=write_report(sweep, results, failures, output_directory, issues),
    )


def _check_output_directory(output_directory: Path, sweep: Sweep) -> None:
    """Keep a sweep from replacing the report of a single run, and the reverse."""
    if not sweep.is_single_run:
        prepare_result_path(output_directory / MODEL_FILENAME)
    elif (output_directory / RUNS_DIRECTORY_NAME).exists():
        raise StorageError(f"{output_directory} holds a sweep", "choose another --out")


def _execute_sweep(
    sweep: Sweep, executor: RunExecutor, output_directory: Path, on_round: RoundCallback
) -> list[_RunOutcome]:
    """Execute each distinct config once, and return an outcome for every run of `sweep`."""
    digests = [compute_config_digest(run.config) for run in sweep.runs]
    distinct_runs: dict[str, Run] = {}
    for digest, run in zip(digests, sweep.runs, strict=True):
        distinct_runs.setdefault(digest, run)

    outcomes: dict[str, _RunOutcome] = {}
    runs = list(distinct_runs.values())
    with open_sweep_progress(runs, is_single_run=sweep.is_single_run) as progress:

        def report_round(run: Run, metrics: RoundMetrics) -> None:
            progress.report_round(metrics)
            on_round(run, metrics)

        for digest, run in distinct_runs.items():
            directory = output_directory
            if not sweep.is_single_run:
                runs_directory = output_directory / RUNS_DIRECTORY_NAME
                directory = resolve_run_directory(runs_directory, run.label, run.config)
            try:
                record = executor.execute_run(run.config, directory, partial(report_round, run))
            except FedmaskError as error:
                if len(runs) == 1:
                    raise
                executor.issues.add_error(f"{run.label} failed: {error}")
                outcomes[digest] = (directory, str(error))
                progress.report_run(None)
            else:
                outcomes[digest] = (directory, record)
                progress.report_run(record.last_round)
    return [outcomes[digest] for digest in digests]
