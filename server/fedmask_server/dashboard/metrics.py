"""The server's Prometheus metrics."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric

from fedmask_server.fleet.report import collect_fleet_metrics
from fedmask_server.status import ServerStatus, SiteSummary, get_server_status
from fedmask_server.storage.directory import ServerDirectory


def collect_server_metrics(directory: ServerDirectory) -> Iterator[Metric]:
    """Yield the metrics of training, the sites and the fleet. One without a value is omitted."""
    status = get_server_status(directory)
    yield from _collect_training_metrics(status)
    yield from _collect_site_metrics(status.sites)
    yield from collect_fleet_metrics(directory)


def _collect_training_metrics(status: ServerStatus) -> Iterator[Metric]:
    yield GaugeMetricFamily("fedmask_paused", "1 if the operator paused", int(status.is_paused))
    yield GaugeMetricFamily(
        "fedmask_roster_unconfirmed",
        "1 if rounds wait for the operator to confirm the roster after a restore",
        int(status.restore_hold is not None),
    )
    yield CounterMetricFamily("fedmask_rounds", "Rounds completed", status.completed_rounds)
    yield GaugeMetricFamily("fedmask_model_version", "The published version", status.model_version)
    if record := status.last_round:
        if record.accuracy is not None:
            yield GaugeMetricFamily(
                "fedmask_accuracy", "The last candidate's accuracy at the sites", record.accuracy
            )
        if interval := record.accuracy_interval:
            yield GaugeMetricFamily(
                "fedmask_accuracy_lower_bound", "The lower end of its 95% interval", interval.low
            )
            yield GaugeMetricFamily(
                "fedmask_accuracy_upper_bound", "The upper end of its 95% interval", interval.high
            )
        if record.reference_accuracy is not None:
            yield GaugeMetricFamily(
                "fedmask_reference_accuracy",
                "The last candidate's accuracy on the reference set",
                record.reference_accuracy,
            )
        yield GaugeMetricFamily(
            "fedmask_round_published",
            "1 if the last candidate was published",
            int(record.is_published),
        )
        yield GaugeMetricFamily(
            "fedmask_round_seconds", "The duration of the last round", record.duration_seconds
        )
        yield GaugeMetricFamily(
            "fedmask_round_uploaded_bytes",
            "The bytes that all sites uploaded in the last round",
            record.uploaded_bytes,
        )


def _collect_site_metrics(sites: Sequence[SiteSummary]) -> Iterator[Metric]:
    online = GaugeMetricFamily("fedmask_site_online", "1 if connected", labels=["site"])
    late = GaugeMetricFamily("fedmask_site_late", "1 if behind its peers", labels=["site"])
    versions = InfoMetricFamily("fedmask_site", "Its version of fedmask", labels=["site"])
    for site in sites:
        online.add_metric([site.name], int(site.online))
        late.add_metric([site.name], int(site.late_reason is not None))
        if site.software_version:
            versions.add_metric([site.name], {"version": site.software_version})
    yield from (online, late, versions)
