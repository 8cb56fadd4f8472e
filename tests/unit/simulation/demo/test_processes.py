import os

import pytest

from fedmask_client.storage.state_path import get_state_path
from fedmask_simulation.demo.processes import redirect_state_home


@pytest.mark.parametrize("is_set", [False, True])
def test_state_home_is_redirected_only_during_the_block(tmp_path, monkeypatch, is_set):
    if not is_set:
        monkeypatch.delenv("XDG_STATE_HOME")
    original = os.environ.get("XDG_STATE_HOME")
    with redirect_state_home(tmp_path):
        assert get_state_path("00").is_relative_to(tmp_path)
    assert os.environ.get("XDG_STATE_HOME") == original
