"""Writing the experiment's tables, plot and page, from whichever runs have finished."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

from jinja2 import ChoiceLoader, Environment, PackageLoader

from fedmask.common.errors import StorageError
from fedmask.common.filesystem import write_atomic
from fedmask.common.schema import to_dict
from fedmask_simulation.deployment.aggregation import (
    Estimate,
    Metric,
    ScenarioResults,
    group_by_scenario,
)
from fedmask_simulation.deployment.plot import plot_gains
from fedmask_simulation.deployment.results import (
    Cell,
    ResultStore,
    RunResult,
    ScenarioInputs,
    Variant,
    View,
)
from fedmask_simulation.deployment.targets import (
    MIN_REFERENCE_GAIN,
    MIN_SEED_COUNT,
    TargetResult,
    check_targets,
)
from fedmask_simulation.reporting.page import format_yaml, get_versions
from fedmask_simulation.reporting.plots import encode_png
from fedmask_simulation.reporting.report import PAGE_FILENAME, SUMMARY_CSV_FILENAME
from fedmask_simulation.reporting.tables import format_csv

PLOT_FILENAME = "gains.png"
JSON_FILENAME = "deployment.json"
TARGETS_CSV_FILENAME = "targets.csv"


@dataclass(frozen=True, kw_only=True)
class TargetCount:
    """How many of one variant's targets the results meet, over all scenarios."""

    variant: str
    met: int
    missed: int
    incomplete: int


@dataclass(frozen=True, kw_only=True)
class DeploymentSummary:
    """The number of finished runs, the outcome of the targets, and the paths of the files."""

    runs: int
    targets: list[TargetCount]
    json: Path
    csv: Path
    plot: Path
    report: Path


class _SummaryRow(NamedTuple):
    scenario: str
    cell: Cell
    site_size: int
    variant: Variant
    estimates: dict[str, Estimate]  # by VIEW_METRIC

    @property
    def seed_count(self) -> int:
        return max(estimate.seed_count for estimate in self.estimates.values())

    def to_csv_row(self) -> dict[str, object]:
        row: dict[str, object] = {
            "scenario": self.scenario,
            "clients": self.cell.site_count,
            "labels": self.cell.label_count,
            "site_size": self.site_size,
            "arm": self.variant.arm,
            "epsilon": self.variant.epsilon,
            "seeds": self.seed_count,
        }
        for name, estimate in self.estimates.items():
            row |= {name: estimate.mean, f"{name}_spread": estimate.spread}
        return row


def write_report(store: ResultStore, output_directory: Path) -> DeploymentSummary:
    """Write all files, or raise `StorageError` if no run has finished."""
    results = store.read_results()
    if not results:
        raise StorageError(f"{output_directory} has no results", "run without report_only")
    inputs = store.read_inputs()
    scenarios = group_by_scenario(results)
    rows = [row for name, item in scenarios.items() for row in _summarize_scenario(name, item)]
    targets = check_targets(scenarios)
    target_rows = [to_dict(target) for target in targets]
    document = {
        "targets": target_rows,
        "runs": [to_dict(result) for result in results],
        "inputs": {name: to_dict(item) for name, item in inputs.items()},
    }
    png = encode_png(plot_gains(scenarios))
    files: dict[str, bytes | str] = {
        JSON_FILENAME: json.dumps(document, indent=2),
        SUMMARY_CSV_FILENAME: format_csv([row.to_csv_row() for row in rows]),
        TARGETS_CSV_FILENAME: format_csv(target_rows),
        PLOT_FILENAME: png,
        PAGE_FILENAME: _render_page(results, inputs, rows, targets, png),
    }
    for name, content in files.items():
        write_atomic(output_directory / name, content)
    return DeploymentSummary(
        runs=len(results),
        targets=_count_targets(targets),
        json=output_directory / JSON_FILENAME,
        csv=output_directory / SUMMARY_CSV_FILENAME,
        plot=output_directory / PLOT_FILENAME,
        report=output_directory / PAGE_FILENAME,
    )


def _summarize_scenario(name: str, results: ScenarioResults) -> list[_SummaryRow]:
    rows = []
    for cell, variant in product(results.cells, results.variants):
        estimates = {}
        for view, metric in product(View, Metric):
            values = results.compute_values(cell, variant, view, metric)
            if estimate := Estimate.from_values(values.values()):
                estimates[f"{view}_{metric}"] = estimate
        if estimates:
            rows.append(_SummaryRow(name, cell, results.get_site_size(cell), variant, estimates))
    return rows


def _count_targets(targets: Sequence[TargetResult]) -> list[TargetCount]:
    counts = []
    for variant in dict.fromkeys(target.variant for target in targets):
        own = [target for target in targets if target.variant == variant]
        outcomes = [target.is_met for target in own if target.is_complete]
        counts.append(
            TargetCount(
                variant=variant,
                met=outcomes.count(True),
                missed=outcomes.count(False),
                incomplete=len(own) - len(outcomes),
            )
        )
    return counts


def _render_page(
    results: Sequence[RunResult],
    inputs: Mapping[str, ScenarioInputs],
    rows: Sequence[_SummaryRow],
    targets: Sequence[TargetResult],
    png: bytes,
) -> str:
    titles = {result.variant.name: result.variant.title for result in results}
    tables: dict[str, dict[tuple[str, str], dict[str, TargetResult]]] = {}
    for target in targets:
        table = tables.setdefault(titles[target.variant], {})
        table.setdefault((target.target, target.requirement), {})[target.scenario] = target
    settings = {name: format_yaml(to_dict(item)) for name, item in inputs.items()}
    loaders = [PackageLoader(__package__, "."), PackageLoader("fedmask_simulation", "reporting")]
    environment = Environment(loader=ChoiceLoader(loaders), autoescape=True)
    return environment.get_template("report.html").render(
        scenarios=list(dict.fromkeys(row.scenario for row in rows)),
        tables=tables,
        rows=rows,
        inputs=inputs,
        settings=settings,
        plot=base64.b64encode(png).decode(),
        min_seed_count=MIN_SEED_COUNT,
        min_reference_gain=MIN_REFERENCE_GAIN,
        versions=get_versions(),
    )
