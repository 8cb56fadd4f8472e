"""A report as a self-contained HTML page, for printing or saving."""

import base64
import io
import math
from datetime import datetime

import numpy as np
from jinja2 import Template

from fedmask.web.pages import load_template
from fedmask_client.monitoring import report_text
from fedmask_client.monitoring.reports import Report
from fedmask_client.storage.directory import SiteDirectory

_CHART_COLOR = "#2472b0"
_CHART_INCHES = (7.5, 2.6)
_MAX_MARKERS = 100
_MIN_CHART_DAYS = 5 / 1440


def prepare_printable_report(
    directory: SiteDirectory, report: Report
) -> tuple[Template, dict[str, object]]:
    """Return the page's template and the values to render it with."""
    rows = [report.total, *report.cameras, *report.periods]
    bases = {row.estimate.basis for row in rows if row.estimate}
    values: dict[str, object] = {
        "report": report,
        "site_name": directory.invite.site if directory.has_invite() else None,
        "created_time": datetime.now().astimezone(),
        "chart": base64.b64encode(_draw_chart(report)).decode() if report.total.estimate else None,
        "bases": [basis for basis in report_text.BASIS_NAMES if basis in bases],
        "text": report_text,
    }
    return load_template("fedmask_client.monitoring", "report.html"), values


def _draw_chart(report: Report) -> bytes:
    """Draw each period's estimate and interval as SVG."""
    # Matplotlib is large, and `run` needs it only here.
    from matplotlib import dates, figure, ticker  # noqa: PLC0415

    chart = figure.Figure(figsize=_CHART_INCHES, layout="constrained")
    axes = chart.add_subplot()
    boundaries = [report.total.start, *(row.end for row in report.periods)]
    edges = dates.date2num([time.replace(tzinfo=None) for time in boundaries])  # type: ignore[no-untyped-call]
    estimates = [row.estimate for row in report.periods]
    rates, lows, highs = (
        [getattr(estimate, name, math.nan) for estimate in estimates]
        for name in ("rate", "low", "high")
    )
    axes.fill_between(
        edges.repeat(2)[1:-1],
        np.repeat(lows, 2),
        np.repeat(highs, 2),
        color=_CHART_COLOR,
        alpha=0.2,
        linewidth=0,
    )
    marker = "o" if len(rates) <= _MAX_MARKERS else ""
    centers = (edges[:-1] + edges[1:]) / 2
    axes.plot(centers, rates, color=_CHART_COLOR, marker=marker, markersize=3, clip_on=False)
    locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, show_offset=False))  # type: ignore[no-untyped-call]
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.set(xlim=(edges[0], max(edges[-1], edges[0] + _MIN_CHART_DAYS)), ylim=(0, 1))
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    chart.savefig(buffer, format="svg")
    return buffer.getvalue()
