import pytest

from fedmask import Label
from fedmask_client.monitoring.metrics import collect_site_metrics
from fedmask_client.storage.review import ReviewLabel
from tests.helpers.site import make_camera_config, make_track_results


def test_unknown_values_have_no_sample(site_directory):
    url = "rtsp://127.0.0.1:1/a"
    site_directory.open_camera_store().add_camera(url, url, "gate", make_camera_config())
    store = site_directory.open_crop_store()
    store.add_tracks("gate", make_track_results(3) + make_track_results(1, Label.no_mask))
    store.add_tracks("old", make_track_results(1, start_time=0, crop_count=0))
    site_directory.review.set_labels({1: ReviewLabel.MASK})
    samples = {
        metric.name: {tuple(sample.labels.values()): sample.value for sample in metric.samples}
        for metric in collect_site_metrics(site_directory)
    }
    assert samples == {
        "fedmask_camera_up": {("gate",): 0},
        "fedmask_camera_frames_per_second": {("gate",): 0},
        "fedmask_camera_delay_seconds": {},
        "fedmask_people": {
            ("gate", "no_mask"): 1,
            ("gate", "mask"): 3,
            ("gate", "incorrect"): 0,
            ("gate", "unsure"): 0,
        },
        "fedmask_mask_rate": {("gate",): 0.75},
        "fedmask_mask_rate_estimate": {("gate",): 0.75},
        "fedmask_mask_rate_low": {("gate",): pytest.approx(0.1941, abs=1e-4)},
        "fedmask_mask_rate_high": {("gate",): pytest.approx(0.9937, abs=1e-4)},
        "fedmask_mask_rate_corrected": {("gate",): 0},
        "fedmask_tracks_to_review": {(): 3},
        "fedmask_labelled_faces": {(): 2},
        "fedmask_model_version": {},
        "fedmask_accuracy": {},
        "fedmask_camera_accuracy": {},
        "fedmask_label_warnings": {(): 0},
        "fedmask_privacy_epsilon": {(): 0},
    }
