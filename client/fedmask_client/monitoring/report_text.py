"""The wording of a report, which the page, the printable report and the command share."""

from datetime import timedelta

from fedmask_client.monitoring.estimator import MIN_LABELS, Basis, RateEstimate
from fedmask_client.monitoring.periods import Step
from fedmask_client.monitoring.reports import RateSummary

BASIS_NAMES = {
    Basis.MODEL: "Model only",
    Basis.PARTIAL: "Partly corrected",
    Basis.ERROR_RATES: "Corrected by error rates",
    Basis.SAMPLE: "Corrected by sample",
}

BASIS_DESCRIPTIONS = {
    Basis.MODEL: (
        "The interval covers only the chance of who passed, not the model's errors, so the true "
        f"rate may lie outside it. A correction needs {MIN_LABELS} labels of the random sample in "
        "Review."
    ),
    Basis.PARTIAL: (
        "The interval covers chance, but the model's errors for only some of the people. The "
        "others were counted by a camera or a model with too few labels of the random sample."
    ),
    Basis.ERROR_RATES: (
        "The interval covers chance and the model's errors, if it erred as it did on the random "
        "sample of the same camera within 30 days of this time."
    ),
    Basis.SAMPLE: (
        "The interval covers chance and the model's errors, which were measured on a random sample "
        "of these people."
    ),
}

_TIME_FORMAT = "%Y-%m-%d %H:%M"


def format_percent(rate: float | None) -> str:
    """Format a fraction as a percentage, and None as a dash."""
    return "\N{EN DASH}" if rate is None else f"{rate:.1%}"


def format_interval(estimate: RateEstimate | None) -> str:
    """Format the interval's limits as percentages."""
    return f"{100 * estimate.low:.1f}\N{EN DASH}{estimate.high:.1%}" if estimate else ""


def format_span(row: RateSummary) -> str:
    """Format whole days as inclusive dates, and any other span as two times."""
    if _has_whole_days(row):
        return format_period(row, Step.DAY)
    return f"{row.start:{_TIME_FORMAT}} to {row.end:{_TIME_FORMAT}}"


def format_period(row: RateSummary, step: Step) -> str:
    """Name a period. A short one has its zone, which tells a repeated hour from the first."""
    if step in (Step.FIVE_MINUTES, Step.HOUR):
        return f"{row.start:{_TIME_FORMAT} %Z}"
    first_day, last_day = row.start.date(), (row.end - timedelta(minutes=1)).date()
    name = " to ".join(dict.fromkeys(map(str, (first_day, last_day))))
    return name if _has_whole_days(row) else f"{name} (part)"


def _has_whole_days(row: RateSummary) -> bool:
    return not any(instant.hour or instant.minute for instant in (row.start, row.end))
