import pytest

from fedmask_server.dashboard.responses import Page
from fedmask_server.dashboard.round_history import iterate_round_rows, list_accuracy_points
from tests.helpers.dashboard import enroll_sites
from tests.helpers.server import make_round_record


def add_rounds(directory, rounds):
    """Store rounds given as (site, digest before, digest after, is_published)."""
    with directory.database.open_transaction():
        for number, (site, before, after, is_published) in enumerate(rounds, 1):
            record = make_round_record(
                number,
                participants=[site],
                before_sha256=before,
                after_sha256=after,
                is_published=is_published,
            )
            directory.rounds.add_round(record)


def test_version_includes_the_unpublished_rounds_that_it_continues(server_directory):
    rounds = [
        ("a", "0", "1", True),
        ("b", "1", "2", False),  # Round 3 discards it.
        ("c", "2", "1", False),
        ("d", "1", "4", False),
        ("e", "4", "5", True),
        ("f", "5", "6", False),  # A rollback discards it.
        ("g", "1", "7", True),
    ]
    add_rounds(server_directory, rounds)
    rows = list(iterate_round_rows(server_directory))
    assert [row.record.round_number for row in rows] == [7, 6, 5, 4, 3, 2, 1]
    assert ["".join(row.trained_by) for row in rows] == ["g", "f", "de", "d", "c", "b", "a"]
    assert rows[2].included_rounds == [4]


def test_search_prefers_an_exact_name_and_reaches_every_round(server_directory):
    enroll_sites(server_directory, ["gate", "Gate 2"])
    names = ["gate"] + ["Gate 2"] * 119
    add_rounds(server_directory, [(name, "", "", True) for name in names])

    def list_numbers(**arguments):
        return [
            row.record.round_number for row in iterate_round_rows(server_directory, **arguments)
        ]

    assert list_numbers(site_search="gate") == [1]
    assert list_numbers(site_search="GAT") == list(range(120, 0, -1))
    assert list_numbers(site_search="GAT", before=3) == [2, 1]
    assert list_numbers(site_search="lobby") == []


def test_only_evaluated_rounds_are_plotted(server_directory):
    server_directory.rounds.add_round(make_round_record(1, accuracy=None))
    server_directory.rounds.add_round(make_round_record(2, accuracy=0.9, accuracy_interval=None))
    (point,) = list_accuracy_points(server_directory, 10)
    assert (point.round_number, point.interval) == (2, (0.9, 0.9))


@pytest.mark.parametrize(
    ("items", "expected"),
    [([], Page([], None)), ([9, 8], Page([9, 8], None)), ([9, 8, 7], Page([9, 8], 8))],
)
def test_page_has_a_cursor_only_if_more_items_follow(items, expected):
    assert Page.from_items(items, 2, int) == expected
