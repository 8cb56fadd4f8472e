import pytest

from fedmask.common.errors import StorageError
from tests.helpers.server import make_round_record


def test_rounds_are_listed_oldest_first(server_directory):
    rounds = server_directory.rounds
    assert rounds.get_last_round() is None
    records = [make_round_record(number, is_published=number != 2) for number in (1, 2, 3)]
    for record in records:
        rounds.add_round(record)
    assert rounds.list_rounds() == records
    assert rounds.list_rounds(limit=2) == records[1:]
    assert rounds.get_last_round() == records[-1]
    assert rounds.list_rounds(limit=1, before=3) == records[1:2]
    rounds.delete_rounds(before=3)
    assert rounds.list_rounds() == records[2:]


def test_attempt_id_cannot_be_reused(server_directory):
    server_directory.rounds.add_attempt("a")
    with pytest.raises(StorageError, match="UNIQUE"):
        server_directory.rounds.add_attempt("a")
