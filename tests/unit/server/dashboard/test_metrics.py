import pytest

from fedmask_server.dashboard.metrics import collect_server_metrics
from fedmask_server.federation.monitor import ClientReport
from fedmask_server.storage.site_reports import SiteReportRepository
from fedmask_server.storage.training_control import pause_training
from tests.helpers.dashboard import enroll_sites
from tests.helpers.server import make_round_record


def get_values(directory):
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for metric in collect_server_metrics(directory)
        for sample in metric.samples
    }


def test_metrics_without_a_value_are_omitted(server_directory):
    initial_values = {
        "fedmask_paused": 0,
        "fedmask_roster_unconfirmed": 0,
        "fedmask_rounds_total": 0,
        "fedmask_model_version": 0,
    }
    assert get_values(server_directory) == initial_values
    server_directory.rounds.add_round(make_round_record(1, accuracy=None, accuracy_interval=None))
    assert get_values(server_directory) == initial_values | {
        "fedmask_rounds_total": 1,
        "fedmask_round_published": 1,
        "fedmask_round_seconds": 1,
        "fedmask_round_uploaded_bytes": 9,
    }


def test_metrics_of_accuracy_sites_and_holds(server_directory):
    server_directory.rounds.add_round(make_round_record(4))
    enroll_sites(server_directory, ["north", "south"])
    server_directory.sites.set_online(["north"])
    report = ClientReport(software_version="0.2.0", late_reason="is slow")
    SiteReportRepository(server_directory.database).save_reports({"north": report})
    pause_training(server_directory)
    server_directory.history.start_hold("restored")
    expected = {
        "fedmask_accuracy": pytest.approx(0.84),
        "fedmask_accuracy_lower_bound": 0.7,
        "fedmask_accuracy_upper_bound": 0.95,
        "fedmask_paused": 1,
        "fedmask_roster_unconfirmed": 1,
        "fedmask_site_online north": 1,
        "fedmask_site_online south": 0,
        "fedmask_site_late north": 1,
        "fedmask_site_late south": 0,
        "fedmask_site_info north 0.2.0": 1,
    }
    with server_directory.hold_run_lock():
        values = get_values(server_directory)
    assert {name: values[name] for name in expected} == expected
