"""The site's Prometheus metrics. A gauge has no sample where its value is unknown."""

import time
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from fedmask_client.cameras.health import CameraState
from fedmask_client.monitoring.reports import RateSummary, estimate_recent_rates
from fedmask_client.status import CameraStatus, SiteStatus, get_site_status
from fedmask_client.storage.counts import COUNT_COLUMNS
from fedmask_client.storage.directory import SiteDirectory

_COUNT_WINDOW_MINUTES = 15
_ESTIMATE_GAUGES = (
    ("fedmask_mask_rate_estimate", "rate", "Mask rate as corrected by the random sample"),
    ("fedmask_mask_rate_low", "low", "Lower limit of the estimate's 95% interval"),
    ("fedmask_mask_rate_high", "high", "Upper limit of the estimate's 95% interval"),
    ("fedmask_mask_rate_corrected", "corrected_fraction", "Fraction of people that labels correct"),
)


def collect_site_metrics(directory: SiteDirectory) -> Iterator[Metric]:
    """Yield the current gauges of the cameras, the recent counts, the labels and the model."""
    status = get_site_status(directory)
    summaries = estimate_recent_rates(directory, _COUNT_WINDOW_MINUTES, time.time())
    yield from _collect_camera_metrics(status.cameras)
    yield from _collect_count_metrics(summaries)
    yield from _collect_training_metrics(status)


def _collect_camera_metrics(cameras: Sequence[CameraStatus]) -> Iterator[Metric]:
    yield _create_camera_gauge(
        "fedmask_camera_up",
        "1 if the camera's frames are being analyzed",
        {camera.name: 1 if camera.state is CameraState.WATCHING else 0 for camera in cameras},
    )
    yield _create_camera_gauge(
        "fedmask_camera_frames_per_second",
        "Frames analyzed per second",
        {camera.name: camera.fps for camera in cameras},
    )
    yield _create_camera_gauge(
        "fedmask_camera_delay_seconds",
        "Maximum recent latency from a frame's decoding to its result",
        {camera.name: camera.max_latency for camera in cameras},
    )


def _collect_count_metrics(summaries: Mapping[str, RateSummary]) -> Iterator[Metric]:
    window = f"the last {_COUNT_WINDOW_MINUTES} minutes"
    people_gauge = GaugeMetricFamily(
        "fedmask_people", f"People counted in {window}", labels=["camera", "state"]
    )
    for camera, summary in summaries.items():
        for column in COUNT_COLUMNS:
            people_gauge.add_metric([camera, column], getattr(summary, column))
    yield people_gauge
    yield _create_camera_gauge(
        "fedmask_mask_rate",
        f"Mask rate over {window}",
        {camera: summary.mask_rate for camera, summary in summaries.items()},
    )
    for name, field, description in _ESTIMATE_GAUGES:
        yield _create_camera_gauge(
            name,
            f"{description}, over {window}",
            {camera: getattr(row.estimate, field, None) for camera, row in summaries.items()},
        )


def _collect_training_metrics(status: SiteStatus) -> Iterator[Metric]:
    labeled_count = sum(sum(counts.values()) for counts in status.face_counts.values())
    yield GaugeMetricFamily(
        "fedmask_tracks_to_review", "Tracks in the review queue", status.pending_track_count
    )
    yield GaugeMetricFamily(
        "fedmask_labelled_faces", "Labeled faces for training and evaluation", labeled_count
    )
    yield GaugeMetricFamily(
        "fedmask_model_version", "The last published version received", status.model_version
    )
    yield GaugeMetricFamily(
        "fedmask_accuracy", "Live model accuracy on this site's labels", status.live_model.accuracy
    )
    yield _create_camera_gauge(
        "fedmask_camera_accuracy",
        "Accuracy of the camera's model on its held-out labels",
        {name: model.accuracy for name, model in status.camera_models.items()},
    )
    yield GaugeMetricFamily(
        "fedmask_label_warnings",
        "Sources whose labels contradict most confident predictions",
        len(status.warnings),
    )
    yield GaugeMetricFamily(
        "fedmask_privacy_epsilon", "Spent privacy budget", status.privacy.epsilon
    )


def _create_camera_gauge(
    name: str, description: str, values_by_camera: Mapping[str, float | None]
) -> Metric:
    gauge = GaugeMetricFamily(name, description, labels=["camera"])
    for camera_name, value in values_by_camera.items():
        if value is not None:
            gauge.add_metric([camera_name], value)
    return gauge
