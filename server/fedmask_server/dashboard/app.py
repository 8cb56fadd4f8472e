"""The dashboard's reports. The page is static, and fetches them with the token in its URL."""

from typing import Annotated

from fastapi import FastAPI, Query, Response

from fedmask.web.dashboard import create_dashboard_app
from fedmask.web.pages import create_csv_response
from fedmask_server.config import ServerConfig
from fedmask_server.dashboard.actions import add_action_routes
from fedmask_server.dashboard.metrics import collect_server_metrics
from fedmask_server.dashboard.responses import AccuracyPoint, Page, RoundRow, StatusResponse
from fedmask_server.dashboard.round_history import iterate_round_rows, list_accuracy_points
from fedmask_server.fleet.report import FleetReport, format_fleet_csv, get_fleet_report
from fedmask_server.status import get_server_status
from fedmask_server.storage.audit_log import AuditEvent
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.versions import STARTING_VERSION

_ROUNDS_PER_PAGE = 25
_EVENTS_PER_PAGE = 50
_MAX_PLOTTED_ROUNDS = 1000
_MAX_PLOTTED_DAYS = 365
_MAX_EXPORTED_DAYS = 100 * 365

CursorQuery = Annotated[int | None, Query(ge=0, lt=2**63)]  # the range of an SQLite integer


def create_dashboard(directory: ServerDirectory, config: ServerConfig) -> FastAPI:
    """Create the app that serves the page, its API, `/fleet.csv` and `/metrics`."""
    app = create_dashboard_app(directory, "server", lambda: collect_server_metrics(directory))
    add_action_routes(app, directory, config)

    @app.get("/api/status")
    def get_status() -> StatusResponse:
        # It is read first, so that an event during this request causes another refresh.
        last_event_id = directory.audit_log.get_last_event_id()
        status = get_server_status(directory)
        return StatusResponse(
            **vars(status),
            last_event_id=last_event_id,
            can_restore_start=status.model_version != STARTING_VERSION
            and STARTING_VERSION in directory.versions.list_versions(),
        )

    @app.get("/api/rounds")
    def list_rounds(
        before: CursorQuery = None,
        search: str = "",
        size: Annotated[int, Query(ge=1, le=_ROUNDS_PER_PAGE)] = _ROUNDS_PER_PAGE,
    ) -> Page[RoundRow]:
        with directory.database.open_snapshot():
            rows = iterate_round_rows(directory, before=before, site_search=search)
            return Page.from_items(rows, size, lambda row: row.record.round_number)

    @app.get("/api/accuracy")
    def list_accuracies() -> list[AccuracyPoint]:
        return list_accuracy_points(directory, _MAX_PLOTTED_ROUNDS)

    @app.get("/api/events")
    def list_events(before: CursorQuery = None, search: str = "") -> Page[AuditEvent]:
        events = directory.audit_log.list_events(
            _EVENTS_PER_PAGE + 1, before_id=before, search=search
        )
        return Page.from_items(reversed(events), _EVENTS_PER_PAGE, lambda event: event.id)

    @app.get("/api/fleet")
    def get_fleet_rates() -> FleetReport:
        return get_fleet_report(directory, _MAX_PLOTTED_DAYS)

    @app.get("/fleet.csv")
    def export_fleet_rates() -> Response:
        content = format_fleet_csv(get_fleet_report(directory, _MAX_EXPORTED_DAYS))
        return create_csv_response(content.encode(), "fleet-mask-rates.csv")

    return app
