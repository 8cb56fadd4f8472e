"""The command that reports the mask rate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedmask.cli.options import JsonOption
from fedmask.cli.output import print_report
from fedmask.common.errors import ConfigError
from fedmask.common.filesystem import write_atomic
from fedmask_client.cli.options import CameraOption, SitePathArgument, TimeOption, open_site

if TYPE_CHECKING:
    from fedmask_client.monitoring.reports import RateSummary, Report

_FILE_SUFFIXES = (".csv", ".html")


def report_mask_rate(
    site_path: SitePathArgument,
    *,
    camera: CameraOption = None,
    since: TimeOption = None,
    until: TimeOption = None,
    step: Annotated[
        str | None, typer.Option(metavar="LENGTH", help="5min, hour, day, week, month or year.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="As Asia/Kolkata; by default this machine's.")
    ] = None,
    output_path: Annotated[
        Path | None,
        typer.Option("--out", metavar="FILE", help="Write a .csv or a printable .html."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Report the mask rate. Each camera and period has its 95% interval."""
    from fedmask_client.monitoring.csv_export import encode_report_csv
    from fedmask_client.monitoring.printable_report import prepare_printable_report
    from fedmask_client.monitoring.report_query import parse_report_query
    from fedmask_client.monitoring.reports import build_report

    suffix = output_path.suffix.lower() if output_path else None
    if output_path and suffix not in _FILE_SUFFIXES:
        raise ConfigError(f"--out {output_path}: unknown format", "end it with .csv or .html")
    directory = open_site(site_path)
    query = parse_report_query(
        directory, since=since, until=until, camera=camera, step=step, timezone=timezone
    )
    report = build_report(directory, query, with_camera_periods=as_json or suffix == ".csv")
    if output_path and suffix == ".csv":
        write_atomic(output_path, encode_report_csv(report))
    elif output_path:
        template, values = prepare_printable_report(directory, report)
        write_atomic(output_path, template.render(values))
    print_report(report if as_json else _describe_report(report, output_path), as_json=as_json)


def _describe_report(report: "Report", output_path: Path | None) -> dict[str, object]:
    from fedmask_client.monitoring import report_text

    def describe_row(row: "RateSummary") -> dict[str, object]:
        estimate = row.estimate
        return {
            "rate": report_text.format_percent(estimate.rate if estimate else None),
            "95% interval": report_text.format_interval(estimate),
            "basis": estimate.basis if estimate else "",
            "people": row.mask + row.no_mask + row.incorrect + row.unsure,
        }

    total = report.total
    document: dict[str, object] = {"span": f"{report_text.format_span(total)} ({report.timezone})"}
    if total.estimate:
        document["note"] = report_text.BASIS_DESCRIPTIONS[total.estimate.basis]
    document["totals"] = [
        {"camera": row.camera or "all cameras"} | describe_row(row)
        for row in [total, *report.cameras]
    ]
    if output_path:
        return document | {"file": str(output_path)}
    document["periods"] = [
        {"period": report_text.format_period(row, report.step)} | describe_row(row)
        for row in report.periods
    ]
    return document
