from dataclasses import replace

import pytest

from fedmask.common.errors import ConfigError, ModelError
from fedmask_client.cameras import live_detector
from fedmask_client.storage.live_model import SHIPPED_MODEL, LiveModel
from tests.helpers.gpus import OUT_OF_MEMORY_ERROR, mock_gpus
from tests.helpers.site import make_camera, make_camera_config

TUNED_MODEL = LiveModel("abc", tuning_inputs="")


@pytest.fixture
def store(site_directory):
    for name in ("gate", "hall"):
        site_directory.open_camera_store().add_camera(name, name, name, make_camera_config())
    return site_directory.open_model_store()


@pytest.fixture
def live(store, monkeypatch):
    """A `LiveDetector` of the camera `gate`, whose `detector` is its model's content."""

    def load_detector(_config, *, model, **_):
        if model.graph == b"invalid":
            raise ModelError("the model is invalid")
        return model.graph

    monkeypatch.setattr(live_detector, "create_camera_detector", load_detector)
    return live_detector.LiveDetector(store, make_camera("clip.mp4"))


def select_tuned_model(store, camera, content):
    store.add_model(TUNED_MODEL, content)
    selections = store.get_selections()
    store.set_selections(selections | {camera: replace(selections[camera], model=TUNED_MODEL)})


def test_only_own_new_model_is_loaded(store, live):
    select_tuned_model(store, "hall", b"graph")
    live.reload_if_changed()
    assert live.model == SHIPPED_MODEL
    select_tuned_model(store, "gate", b"graph")
    live.reload_if_changed()
    assert live.model.name == "shipped, tuned here"
    assert live.detector == b"graph"


def test_unloadable_model_is_logged_once_and_not_used(store, live, caplog):
    select_tuned_model(store, "gate", b"invalid")
    live.reload_if_changed()
    live.reload_if_changed()
    assert live.model == SHIPPED_MODEL
    assert live.detector == store.read_model(SHIPPED_MODEL)
    assert caplog.messages == ["gate keeps its model: the model is invalid"]


def test_camera_without_its_gpu_uses_the_cpu(store, caplog):
    with mock_gpus():
        live = live_detector.LiveDetector(store, make_camera("clip.mp4", device="cuda:1"))
    assert live.detector.is_cascade
    assert caplog.messages == ["gate uses the CPU until it restarts: device=cuda:1: no such GPU"]


def test_gpu_error_moves_the_live_model_to_the_cpu(store, monkeypatch, caplog):
    def load_detector(config, *, model, **_):
        return config.device, model.graph

    monkeypatch.setattr(live_detector, "create_camera_detector", load_detector)
    select_tuned_model(store, "gate", b"graph")
    live = live_detector.LiveDetector(store, make_camera("clip.mp4", device="cuda"))
    assert live.detector == ("cuda", b"graph")

    with live.fall_back_to_cpu():
        raise RuntimeError(OUT_OF_MEMORY_ERROR)
    assert live.detector == ("cpu", b"graph")
    assert caplog.messages == ["gate uses the CPU until it restarts: CUDA error: out of memory"]
    with pytest.raises(RuntimeError, match="a bug"), live.fall_back_to_cpu():
        raise RuntimeError("a bug")


def test_unknown_device_is_rejected():
    with pytest.raises(ConfigError, match="device=gpu: unknown device"):
        make_camera_config(device="gpu")
