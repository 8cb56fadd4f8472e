"""`MaskDetector` with a locator and a verifier whose outputs are known."""

import numpy as np
import pytest

from fedmask import MaskDetector
from fedmask.common.errors import ModelError
from fedmask.inference import detector as detector_module
from fedmask.inference import runtime
from fedmask.inference.metadata import NetworkMetadata
from fedmask.models.family import ModelFamily
from fedmask.vision.detections import Detections
from tests.helpers.square_detector import SquareNetwork, draw_squares

FACE = [100, 100, 140, 140]
BACKGROUND_BOX = [300, 100, 340, 140]
BGR = draw_squares([FACE])


class BrightnessClassifier:
    """Sees a face in a crop with a white center."""

    def __init__(self, *, verifies_faces):
        self.metadata = NetworkMetadata(ModelFamily.CLASSIFIER, 16, verifies_faces=verifies_faces)

    def __call__(self, crops):
        outputs = [np.tile([0.0, 1, 0], (len(crops), 1)), crops[:, 8, 8, 0] == 255]
        return outputs[: 1 + self.metadata.verifies_faces]


@pytest.fixture
def create_detector(monkeypatch):
    def create(*, own, shipped, verify=True):
        networks = {
            ModelFamily.LOCATOR: SquareNetwork(),
            ModelFamily.CLASSIFIER: BrightnessClassifier(verifies_faces=own),
        }
        located = Detections.from_boxes(
            np.float32([BACKGROUND_BOX, FACE]), score=np.float32([0.7, 0.6])
        )
        fallback = BrightnessClassifier(verifies_faces=shipped)
        monkeypatch.setattr(detector_module, "load_inference_networks", lambda *_: networks)
        monkeypatch.setattr(detector_module, "locate_faces", lambda *_: located)
        monkeypatch.setattr(runtime, "OnnxNetwork", lambda *_: fallback)
        return MaskDetector(model="classifier.onnx", verify=verify)

    return create


@pytest.mark.parametrize(("own", "shipped"), [(True, False), (False, True)])
def test_own_or_shipped_classifier_rejects_a_non_face(create_detector, own, shipped):
    detector = create_detector(own=own, shipped=shipped)
    assert detector(BGR).xyxy.tolist() == detector.locate(BGR).xyxy.tolist() == [FACE]
    assert detector.compute_face_probabilities(BGR, [FACE, BACKGROUND_BOX]).tolist() == [1, 0]


@pytest.mark.parametrize(("has_output", "verify"), [(False, True), (True, False)])
def test_nothing_is_rejected_without_verification(create_detector, has_output, verify):
    detector = create_detector(own=has_output, shipped=has_output, verify=verify)
    assert len(detector(BGR)) == len(detector.locate(BGR)) == 2
    with pytest.raises(ModelError, match="non_faces"):
        detector.compute_face_probabilities(BGR, [FACE])
