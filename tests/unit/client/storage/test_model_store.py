import pytest

from fedmask_client.storage.live_model import SITE_DEFAULT, LiveModel, Selection
from fedmask_client.storage.model_store import DamagedModelError, ModelStore


def test_model_needs_the_key_and_its_own_row(site_directory):
    store = site_directory.open_model_store()
    first, second = LiveModel("a", 1), LiveModel("b", 2)
    store.add_model(first, b"first")
    store.add_model(second, b"second")
    assert store.read_model(first) == b"first"
    with pytest.raises(DamagedModelError):
        ModelStore(site_directory.database, site_directory.path, bytes(32)).read_model(first)
    with site_directory.database.open_transaction() as connection:
        connection.execute("UPDATE models SET onnx = (SELECT onnx FROM models WHERE version = 1)")
    with pytest.raises(DamagedModelError):
        store.read_model(second)


def test_selected_and_latest_models_are_retained(site_directory):
    store = site_directory.open_model_store()
    tuned = [LiveModel(name, tuning_inputs=name) for name in "ab"]
    published = [LiveModel(str(version), version) for version in range(7)]
    for model in tuned + published:
        store.add_model(model, b"graph")
    selection = Selection(model=published[2], anchor=published[0], reason="")
    store.set_selections({SITE_DEFAULT: selection})
    assert [model.sha256 for model in store.list_models()] == ["6", "5", "4", "2", "0", "b"]
