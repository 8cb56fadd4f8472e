"""The routes of the Mask rate tab."""

import time
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse

from fedmask.common.users import Role
from fedmask.web.access import allow_role
from fedmask.web.pages import create_csv_response, render_page
from fedmask_client.monitoring.csv_export import encode_report_csv, stream_counts_csv
from fedmask_client.monitoring.estimator import Basis
from fedmask_client.monitoring.printable_report import prepare_printable_report
from fedmask_client.monitoring.report_query import (
    ReportQuery,
    get_recent_minutes,
    parse_report_query,
)
from fedmask_client.monitoring.report_text import BASIS_DESCRIPTIONS, BASIS_NAMES, format_span
from fedmask_client.monitoring.reports import Report, build_report
from fedmask_client.storage.directory import SiteDirectory

_MAX_MINUTES = 10**8  # This reaches back beyond 1970, so it selects all counts.
_DEFAULT_CSV_STEP_MINUTES = 60
_MAX_CHART_CAMERAS = 8

MinutesQuery = Annotated[int, Query(ge=1, le=_MAX_MINUTES)]


@dataclass(frozen=True, kw_only=True)
class ReportResponse:
    """A report, with the cameras that can be selected and the wording that the page needs."""

    report: Report
    camera_names: list[str]
    span_text: str
    basis_names: dict[Basis, str]
    basis_descriptions: dict[Basis, str]


def create_report_router(directory: SiteDirectory) -> APIRouter:
    """Create the routes that report the counts."""
    router = APIRouter()

    def parse_query(
        *,
        minutes: Annotated[int | None, Query(ge=1, le=_MAX_MINUTES)] = None,
        since: str | None = None,
        until: str | None = None,
        camera: str | None = None,
        step: str | None = None,
        timezone: str | None = None,
    ) -> ReportQuery:
        return parse_report_query(
            directory,
            since=since,
            until=until,
            last_minutes=minutes,
            camera=camera,
            step=step,
            timezone=timezone,
        )

    @router.get("/api/report")
    @allow_role(Role.VIEWER)
    def get_report(query: Annotated[ReportQuery, Depends(parse_query)]) -> ReportResponse:
        has_camera_lines = 1 < len(query.cameras) <= _MAX_CHART_CAMERAS
        report = build_report(directory, query, with_camera_periods=has_camera_lines)
        return ReportResponse(
            report=report,
            camera_names=query.cameras,
            span_text=format_span(report.total),
            basis_names=BASIS_NAMES,
            basis_descriptions=BASIS_DESCRIPTIONS,
        )

    @router.get("/report.csv")
    @allow_role(Role.VIEWER)
    def export_report(query: Annotated[ReportQuery, Depends(parse_query)]) -> Response:
        report = build_report(directory, query)
        file_name = f"mask-rate-{report.total.start.date()}.csv"
        return create_csv_response(encode_report_csv(report), file_name)

    @router.get("/report.html")
    @allow_role(Role.VIEWER)
    def get_printable_report(query: Annotated[ReportQuery, Depends(parse_query)]) -> Response:
        report = build_report(directory, query, with_camera_periods=False)
        template, values = prepare_printable_report(directory, report)
        return render_page(template, **values)

    @router.get("/counts.csv")
    @allow_role(Role.VIEWER)
    def export_counts(
        minutes: MinutesQuery = _MAX_MINUTES, step: MinutesQuery = _DEFAULT_CSV_STEP_MINUTES
    ) -> Response:
        first_minute = get_recent_minutes(minutes, time.time()).start
        headers = create_csv_response(b"", "mask-counts.csv").headers
        del headers["content-length"]
        chunks = stream_counts_csv(directory.counts, first_minute, step)
        return StreamingResponse(chunks, headers=headers)

    return router
