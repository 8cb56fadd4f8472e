"""The commands `fedmask audit membership`, `inversion` and `epsilon`."""

from pathlib import Path

from fedmask.cli.datasets import load_training_images
from fedmask.cli.options import (
    ClassMapOption,
    DataArguments,
    JsonOption,
    OutputDirectoryOption,
    create_app,
    parse_arguments,
)
from fedmask.cli.output import print_report, report_issues
from fedmask_simulation.audit.outcomes import AuditKind

app = create_app("audit", "Measure what a site's releases reveal, on local data.")


@app.command(AuditKind.MEMBERSHIP)
def audit_membership(
    arguments: DataArguments,
    output_directory: OutputDirectoryOption,
    class_map_arguments: ClassMapOption = None,
    as_json: JsonOption = False,
) -> None:
    """Infer which faces a site trained on, as an honest but curious server.

    The starting model must not have been trained on DATA. Settings include start, privacy.mode,
    privacy.epsilon, membership.candidates and membership.runs.
    """
    _run_audit(AuditKind.MEMBERSHIP, arguments, output_directory, class_map_arguments, as_json)


@app.command(AuditKind.INVERSION)
def audit_inversion(
    arguments: DataArguments,
    output_directory: OutputDirectoryOption,
    class_map_arguments: ClassMapOption = None,
    as_json: JsonOption = False,
) -> None:
    """Reconstruct a site's faces from its releases, as a malicious server.

    The HTML report contains faces from DATA. Settings include privacy.mode, privacy.epsilon,
    inversion.faces and inversion.iterations.
    """
    _run_audit(AuditKind.INVERSION, arguments, output_directory, class_map_arguments, as_json)


@app.command(AuditKind.EPSILON)
def audit_epsilon(
    arguments: DataArguments,
    output_directory: OutputDirectoryOption,
    class_map_arguments: ClassMapOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a lower bound on epsilon with canaries, as a malicious server.

    The exit status is 1 if it exceeds the accountant's epsilon. Settings include privacy.mode,
    privacy.epsilon and canaries.count.
    """
    _run_audit(AuditKind.EPSILON, arguments, output_directory, class_map_arguments, as_json)


def _run_audit(
    kind: AuditKind,
    arguments: list[str],
    output_directory: Path,
    class_map_arguments: list[str] | None,
    as_json: bool,
) -> None:
    from fedmask_simulation.audit.config import load_audit_settings

    roots, overrides = parse_arguments(arguments)
    settings = load_audit_settings(overrides)
    with report_issues() as issues:
        images = load_training_images(roots, class_map_arguments, issues)
        # Imported last, so that invalid settings and data are reported before torch loads.
        from fedmask_simulation.audit.job import run_audit_job

        summary = run_audit_job(kind, settings, images, output_directory, issues)
        if "delta" in summary and not as_json:
            summary["delta"] = f"{summary['delta']:g}"  # Four decimals would show 0.
        print_report(summary, as_json=as_json)
