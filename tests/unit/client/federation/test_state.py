from dataclasses import replace

import numpy as np
import pytest

from fedmask.federation.share_records import SharePair
from fedmask.flower.grids import create_context
from fedmask_client.federation.aggregation import Session
from fedmask_client.federation.state import ClientState
from tests.helpers.federation import make_offer

MODEL_CONFIG = make_offer().model
OPTIMIZER_STATE = {"adam/0/step": np.array(3, np.float32)}


def test_session_is_read_once():
    context = create_context()
    session = Session(
        offer=make_offer(),
        expected_kind="survivors",
        self_mask_seed=b"\xff",
        received_shares={"b": SharePair(b"\xfe", b"\1"), "a": SharePair(b"\2", b"\3")},
    )
    ClientState(context).save_session(session)
    restored = ClientState(context).pop_session()
    assert restored == session
    assert list(restored.received_shares) == ["b", "a"]
    assert ClientState(context).pop_session() is None


def test_optimizer_state_belongs_to_one_architecture():
    state = ClientState(create_context())
    state.save_optimizer_state(MODEL_CONFIG, OPTIMIZER_STATE)
    assert state.load_optimizer_state(MODEL_CONFIG) == OPTIMIZER_STATE
    assert state.load_optimizer_state(replace(MODEL_CONFIG, width=8)) == {}


@pytest.mark.parametrize(
    ("version", "expected"), [(1, {}), (2, OPTIMIZER_STATE), (3, OPTIMIZER_STATE)]
)
def test_rollback_discards_optimizer_state(version, expected):
    state = ClientState(create_context())
    state.record_published_version(2)
    state.save_optimizer_state(MODEL_CONFIG, OPTIMIZER_STATE)
    state.record_published_version(version)
    assert state.load_optimizer_state(MODEL_CONFIG) == expected
