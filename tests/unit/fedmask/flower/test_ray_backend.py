import os
import pickle
from functools import partial
from types import SimpleNamespace

import pytest

from fedmask.flower.ray_backend import RayActorPool, override_environment


@pytest.mark.parametrize(("has_gpus", "expected"), [(False, ""), (True, "0,1")])
def test_actors_without_a_reservation_have_no_visible_gpu(monkeypatch, has_gpus, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    backend = SimpleNamespace(num_workers=1, process_message=None)
    pool = RayActorPool(backend, has_gpus=has_gpus)
    pool.create_handler(partial(os.getenv, "CUDA_VISIBLE_DEVICES"))
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1"
    assert pickle.loads(pickle.dumps(backend.app_fn))() == expected


def test_environment_is_restored_including_changes_in_the_block(monkeypatch):
    monkeypatch.setenv("FEDMASK_TEST_EXISTING", "original")
    original = dict(os.environ)
    with override_environment({"FEDMASK_TEST_EXISTING": "changed", "FEDMASK_TEST_NEW": "1"}):
        assert os.environ["FEDMASK_TEST_EXISTING"] == "changed"
        assert os.environ["FEDMASK_TEST_NEW"] == "1"
        os.environ["FEDMASK_TEST_SET_IN_BLOCK"] = "1"
    assert os.environ == original
