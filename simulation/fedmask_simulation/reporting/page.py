"""`report.html`: a sweep's plots, results and settings in one self-contained page."""

import base64
import platform
import shlex
from collections.abc import Mapping, Sequence
from importlib.metadata import version

import yaml
from jinja2 import Environment, PackageLoader

from fedmask_simulation.experiments.records import DETECTION_METRIC_TITLES, EvaluationSet, RunRecord
from fedmask_simulation.experiments.sweeps import Sweep
from fedmask_simulation.reporting.curves import RunResult
from fedmask_simulation.reporting.tables import SummaryRow

_LISTED_DISTRIBUTIONS = ("fedmask", "flwr", "torch", "numpy")
_EVALUATION_SET_DESCRIPTIONS = {
    EvaluationSet.VAL: "the --val faces",
    EvaluationSet.DEV: "the dev split",
    EvaluationSet.CLIENTS: "the clients' held-out faces",
}
_METRIC_TITLES = {
    "train_accuracy": "Training accuracy",
    "macro_f1": "Macro-F1",
    "loss": "Loss",
    "recall_no_mask": "Recall: no_mask",
    "recall_mask": "mask",
    "recall_incorrect": "incorrect",
    **DETECTION_METRIC_TITLES,
}

type _Settings = dict[str, object]


def render_page(
    sweep: Sweep,
    results: Sequence[RunResult],
    summary_rows: Sequence[SummaryRow],
    evaluation_set: EvaluationSet,
    plots: Sequence[bytes],
    notices: Sequence[str] = (),
) -> str:
    """Render the page. `plots` are the PNGs of the accuracy by round, and of the final accuracy."""
    common_settings, run_settings = _separate_common_settings(results)
    first_record = results[0].record
    metric_titles = {
        name: title
        for name, title in _METRIC_TITLES.items()
        if any(getattr(row, name) is not None for row in summary_rows)
    }
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template("report.html").render(
        experiment=sweep.experiment,
        overrides=shlex.join(sweep.overrides),
        evaluation_set=_EVALUATION_SET_DESCRIPTIONS[evaluation_set],
        summary_rows=summary_rows,
        metric_titles=metric_titles,
        notices=notices,
        plots=[base64.b64encode(png).decode() for png in plots],
        seeds=sorted({run.config.seed for run, _ in results}),
        data=first_record.data,
        hardware=first_record.hardware,
        versions=get_versions(),
        common_settings=format_yaml(common_settings),
        run_settings=format_yaml(run_settings) if len(results) > 1 else None,
    )


def _separate_common_settings(
    results: Sequence[RunResult],
) -> tuple[_Settings, dict[str, _Settings]]:
    """Return the settings that are equal in all runs, and each run's other settings by its name."""
    all_settings = [_get_actual_settings(record) for _, record in results]
    common_settings = {
        key: value
        for key, value in all_settings[0].items()
        if all(settings.get(key) == value for settings in all_settings)
    }
    run_settings = {}
    for (run, _), settings in zip(results, all_settings, strict=True):
        name = f"{run.curve_name}, seed {run.config.seed}"
        run_settings[name] = {key: settings[key] for key in settings if key not in common_settings}
    return common_settings, run_settings


def _get_actual_settings(record: RunRecord) -> _Settings:
    """Return the settings, with the architecture and the client count that the run had."""
    return record.settings | {"model": record.architecture, "clients": len(record.class_counts)}


def get_versions() -> dict[str, str]:
    """Return the versions of Python and of the main libraries, by name."""
    library_versions = {name: version(name) for name in _LISTED_DISTRIBUTIONS}
    return {"Python": platform.python_version()} | library_versions


def format_yaml(tree: Mapping[str, object]) -> str:
    """Format settings as YAML, in their own order."""
    return yaml.safe_dump(tree, sort_keys=False, default_flow_style=None, allow_unicode=True)
