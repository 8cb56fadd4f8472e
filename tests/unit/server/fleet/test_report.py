"""The fleet's rates in `fedmask server fleet`, and as metrics."""

import csv
from datetime import date

import pytest

from fedmask_server.fleet.report import collect_fleet_metrics
from fedmask_server.storage.fleet import FleetRepository, GroupSum
from tests.helpers.fleet_rates import add_fleet_day


@pytest.fixture
def directory(server_directory):
    """Two groups on March 1, of which one has withheld March 2."""
    add_fleet_day(server_directory, date(2027, 3, 1), 0.9)
    add_fleet_day(server_directory, date(2027, 3, 1), 0.6, "uvwxyz")
    add_fleet_day(server_directory, date(2027, 3, 2), 1.01, "uvwxyz")
    withheld = GroupSum(date(2027, 3, 2), ["a", "b", "c"], None)
    FleetRepository(server_directory.database).add_sums([withheld])
    return server_directory


def test_groups_are_combined_by_their_number_of_sites(directory, cli):
    report = cli("server", "fleet", directory.path, "--json").json
    assert report["days"][0] == {
        "day": "2027-03-01",
        "sites": 9,
        "people": 900,
        "people_interval": [861, 939],
        "mask_rate": 0.7,
        "mask_rate_interval": [0.6673, 0.7327],
        "no_mask_rate": 0.3,
        "no_mask_rate_interval": [0.2673, 0.3327],
        "incorrect_rate": 0,
        "incorrect_rate_interval": [0, 0.0327],
    }
    assert report["problems"] == [
        "a, b, c: no rates for 2027-03-02, because one of them counted too few people"
    ]


def test_csv_and_metrics_have_the_latest_day(directory, cli):
    output = cli("server", "fleet", directory.path, "--csv", "--last", 1).stdout
    (row,) = csv.DictReader(output.splitlines())
    assert (row["day"], row["sites"], row["people"]) == ("2027-03-02", "6", "600")
    assert (row["mask_rate"], row["mask_rate_low"], row["mask_rate_high"]) == ("1.0", "0.97", "1.0")
    metrics = {metric.name: metric.samples[0].value for metric in collect_fleet_metrics(directory)}
    assert metrics["fedmask_fleet_day_timestamp_seconds"] == 1_803_945_600
    assert metrics["fedmask_fleet_mask_rate_lower_bound"] == 0.97
    assert metrics["fedmask_fleet_people_upper_bound"] == 632


def test_server_without_sums_says_how_sites_opt_in(server_directory, cli):
    assert "fleet.group" in cli("server", "fleet", server_directory.path).stdout
    assert not list(collect_fleet_metrics(server_directory))
    assert (
        "pass one of them" in cli("server", "fleet", server_directory.path, "--csv", "--json").error
    )
