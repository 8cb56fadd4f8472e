"""Runs the experiments of docs/results.md with three seeds, and prints their tables.

    python -m benchmarks.experiments DATA VAL OUT [--only NAME]... [KEY=VALUE]...

Repeat the command to resume it. Runs that experiments have in common are executed once, and each
experiment's report is copied to `OUT/NAME` after every seed.
"""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

from fedmask.common.filesystem import write_atomic
from fedmask.common.logging import log_to_stderr
from fedmask_simulation import simulate
from fedmask_simulation.reporting.tables import SummaryRow

EXPERIMENTS = ("participation_quick", "splits", "faults", "strategies", "participation")
SEED_COUNT = 3
SETTINGS = ("model.width=8", "model.size=24", "eval_every=5", "eval_train=1000")


def format_table(rows: Sequence[SummaryRow]) -> str:
    """Format an experiment's summary as Markdown."""
    lines = [
        "| Arm | Seeds | Training | Validation | Its range | Macro-F1 | Loss |",
        "|---" * 7 + "|",
    ]
    lines += [
        f"| {row.arm} {row.variant} | {row.seed_count} | {row.train_accuracy:.1%} "
        f"| {row.accuracy:.1%} | {row.min_accuracy:.1%} to {row.max_accuracy:.1%} "
        f"| {row.macro_f1:.3f} | {row.loss:.2f} |"
        for row in rows
    ]
    return "\n".join(lines) + "\n"


def main() -> None:
    """Run each experiment for one seed, then two, then three."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "val", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--only", action="append", choices=EXPERIMENTS)
    arguments = parser.parse_intermixed_args()
    for experiment in arguments.only or EXPERIMENTS:
        for seed_count in range(1, SEED_COUNT + 1):
            result = simulate(
                arguments.data,
                *SETTINGS,
                *arguments.overrides,
                val=arguments.val,
                out=arguments.out / "sweep",
                experiment=experiment,
                seed=range(seed_count),
            )
            report_directory = arguments.out / experiment
            ignore_runs = shutil.ignore_patterns("runs")
            shutil.copytree(
                result.output_directory, report_directory, ignore=ignore_runs, dirs_exist_ok=True
            )
            table = format_table(result.summary)
            write_atomic(report_directory / "table.md", table)
            print(f"{experiment}\n\n{table}", flush=True)


if __name__ == "__main__":
    with log_to_stderr():
        main()
