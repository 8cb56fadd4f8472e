"""The model families. This module imports neither torch nor pydantic."""

from enum import StrEnum


class ModelFamily(StrEnum):
    """What a model computes. The values are stored in ONNX metadata.

    Attributes:
        CLASSIFIER: Class logits for face crops.
        LOCATOR: Boxes, scores and landmarks of the faces in an image.
        DETECTOR: Boxes, scores and class probabilities, from one network.
    """

    CLASSIFIER = "classifier"
    LOCATOR = "locator"
    DETECTOR = "detector"
