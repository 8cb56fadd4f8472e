import math

import pytest

from fedmask_server.federation.stage import Stage


def create_stage(outcomes, quorum=3):
    """Client i replies after i + 1 seconds: "u" is usable, "r" a rejection and "." pending."""
    stage = Stage("working", quorum)
    for index, outcome in enumerate(outcomes):
        stage.add_recipient(str(index))
        if outcome != ".":
            stage.record_reply(str(index), index + 1, is_usable=outcome == "u")
    return stage


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ("uuu.", 3),
        ("uu..", math.inf),
        ("uru.", math.inf),
        ("uruu.", 4),
        ("uuu.....", math.inf),
        ("uuuu....", 4),
        ("rru.", 3),  # The quorum is unreachable.
        ("r..", math.inf),
        ("", math.inf),
    ],
)
def test_decision_needs_half_of_the_replies_and_a_settled_quorum(outcomes, expected):
    assert create_stage(outcomes).get_decision_seconds() == expected


def test_reconnected_client_counts_once_and_a_lost_one_not_at_all():
    stage = create_stage("uuu.")
    stage.add_recipient("0")
    assert (stage.get_median_seconds(), stage.get_decision_seconds()) == (3, math.inf)
    stage.remove_recipient("0")
    stage.remove_recipient("3")
    assert stage.get_median_seconds() == 2
