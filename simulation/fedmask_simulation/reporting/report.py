"""Writing a sweep's plots, tables and page."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from fedmask.common.filesystem import write_atomic
from fedmask.common.issues import IssueCollector
from fedmask.common.schema import to_dict
from fedmask_simulation.experiments.records import (
    EvaluationSet,
    compute_precisions,
    compute_recalls,
)
from fedmask_simulation.experiments.sweeps import Sweep
from fedmask_simulation.reporting.curves import (
    Curve,
    RunFailure,
    RunResult,
    compute_curves,
    select_evaluation_set,
)
from fedmask_simulation.reporting.page import render_page
from fedmask_simulation.reporting.plots import (
    Series,
    encode_png,
    plot_accuracy_by_round,
    plot_final_accuracy,
)
from fedmask_simulation.reporting.tables import SummaryRow, build_round_rows, format_csv

ACCURACY_PLOT_FILENAME = "accuracy.png"
FINAL_PLOT_FILENAME = "final.png"
ROUNDS_CSV_FILENAME = "rounds.csv"
SUMMARY_CSV_FILENAME = "summary.csv"
PAGE_FILENAME = "report.html"


def write_report(
    sweep: Sweep,
    results: Sequence[RunResult],
    failures: Sequence[RunFailure],
    output_directory: Path,
    issues: IssueCollector,
) -> list[SummaryRow]:
    """Write the report's files on at least one result, and return the rows of `summary.csv`."""
    evaluation_set = select_evaluation_set(results)
    curves = compute_curves(results, evaluation_set)
    summary_rows = [SummaryRow.from_curve(curve, evaluation_set) for curve in curves]
    figures = create_figures(curves, sweep.experiment.title, summary_rows)
    plots = {name: encode_png(figure) for name, figure in figures.items()}
    warnings = list(_find_constant_models(results, evaluation_set))
    for warning in warnings:
        issues.add_warning(warning)
    notices = [f"{run.label} failed: {message}" for run, message in failures] + warnings
    page = render_page(sweep, results, summary_rows, evaluation_set, list(plots.values()), notices)
    if FINAL_PLOT_FILENAME not in plots:  # It may remain from an earlier command.
        (output_directory / FINAL_PLOT_FILENAME).unlink(missing_ok=True)
    files: dict[str, bytes | str] = {
        **plots,
        ROUNDS_CSV_FILENAME: format_csv(build_round_rows(results)),
        SUMMARY_CSV_FILENAME: format_csv([to_dict(row) for row in summary_rows]),
        PAGE_FILENAME: page,
    }
    for name, content in files.items():
        write_atomic(output_directory / name, content)
    return summary_rows


def create_figures(
    curves: Sequence[Curve], title: str, summary_rows: Sequence[SummaryRow] = ()
) -> dict[str, Figure]:
    """Return the figures by file name. The final accuracy is plotted only for several curves."""
    figures = {ACCURACY_PLOT_FILENAME: _plot_curves(curves, title)}
    if len(curves) > 1:
        figures[FINAL_PLOT_FILENAME] = plot_final_accuracy(
            names=[curve.run.curve_name for curve in curves],
            accuracies=[curve.accuracy[:, -1] for curve in curves],
            train_accuracies=[row.train_accuracy for row in summary_rows],
        )
    return figures


def _find_constant_models(
    results: Sequence[RunResult], evaluation_set: EvaluationSet
) -> Iterator[str]:
    """Yield a warning for each final model that gives faces of several classes one label."""
    for run, record in results:
        confusion = record.last_round.get_report(evaluation_set).get("confusion", [])
        predicted_names = list(compute_precisions(confusion))
        if len(predicted_names) == 1 and len(compute_recalls(confusion)) > 1:
            yield (
                f"{run.label}: the model calls every face {predicted_names[0]}, so its accuracy is "
                "only that class's fraction; raise rounds or epochs, or change lr"
            )


def _plot_curves(curves: Sequence[Curve], title: str) -> Figure:
    """Give each arm that sweeps a setting its own panel, with the other arms as baselines."""
    panels: dict[str, dict[str, Series]] = {}
    baselines: dict[str, Series] = {}
    for curve in curves:
        run = curve.run
        series = Series(curve.accuracy)
        if run.swept_values:
            panels.setdefault(run.arm, {})[run.variant] = series
        else:
            baselines[run.arm] = series
    if not panels:
        return plot_accuracy_by_round({title: baselines})
    swept_values = [value for curve in curves for value in curve.run.swept_values.values()]
    are_values_numeric = all(value.replace(".", "").isdecimal() for value in swept_values)
    return plot_accuracy_by_round(panels, baselines, sequential_colors=are_values_numeric)
