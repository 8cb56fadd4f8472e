import weakref

from fedmask.inference.runtime import OnnxNetwork
from fedmask_client.models.prediction import CropPredictor
from fedmask_client.storage.live_model import SHIPPED_MODEL
from tests.helpers.crops import make_colored_crops


def test_cache_keeps_no_output_of_a_session_alive(site_directory, monkeypatch):
    """An output keeps its session's arena allocated, which is megabytes for each selection."""
    output_references = []
    run_network = OnnxNetwork.__call__

    def record_output(network, inputs):
        outputs = run_network(network, inputs)
        output_references.append(weakref.ref(outputs[0]))
        return outputs

    monkeypatch.setattr(OnnxNetwork, "__call__", record_output)
    predictor = CropPredictor(site_directory.open_model_store())
    crops = make_colored_crops(2).crops
    for _ in range(2):
        assert predictor.predict_probabilities(SHIPPED_MODEL, crops).shape == (2, 3)
    assert [reference() for reference in output_references] == [None]
