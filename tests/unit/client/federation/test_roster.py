import re

import pytest

from fedmask.common.errors import ConfigError
from fedmask_client.federation.roster import (
    RosterStatus,
    approve_roster,
    create_roster,
    format_roster_status,
    get_roster_status,
)
from fedmask_client.storage.roster import Roster

FIRST = Roster("01ab-cdef-ghjk-mnpq-rstv", {"a": "1111", "b": "2222"})
SECOND = Roster("wxyz-cdef-ghjk-mnpq-rstv", {"a": "1111", "c": "3333"})


def test_code_depends_on_names_and_keys_but_not_on_their_order():
    code = create_roster({"a": "1111", "b": "2222"}).code
    assert re.fullmatch(r"\w{4}(-\w{4}){4}", code)
    assert create_roster({"b": "2222", "a": "1111"}).code == code
    assert create_roster({"a": "2222", "b": "1111"}).code != code


def test_approval_needs_the_proposed_code_and_replaces_the_roster(site_directory):
    assert "No roster" in format_roster_status(get_roster_status(site_directory))
    with pytest.raises(ConfigError, match="no roster awaits approval"):
        approve_roster(site_directory, FIRST.code)

    site_directory.roster.save_proposed(FIRST)
    for wrong_code in (SECOND.code, FIRST.code[:-1], ""):
        with pytest.raises(ConfigError, match="is not the code"):
            approve_roster(site_directory, wrong_code)
    assert approve_roster(site_directory, " OlAB CDEF\N{EN DASH}ghjkmnpq-rstv\n") == RosterStatus(
        FIRST, None
    )

    site_directory.roster.save_proposed(SECOND)
    status = approve_roster(site_directory, FIRST.code)
    assert status == RosterStatus(FIRST, SECOND)
    assert "could then subtract" in format_roster_status(status)
    assert approve_roster(site_directory, SECOND.code) == RosterStatus(SECOND, None)
