"""Overrides for models that train in seconds."""

from fedmask.config.loader import load_config
from fedmask.training.config import TrainingJobConfig

TINY_CLASSIFIER = [
    "model.width=4",
    "model.size=16",
    "model.kernels=[3,3,3,3,3,3,3,3,3,3,3,3,3,3,3,3]",
]
TINY_LOCATOR = [
    "model=drfl",
    "model.size=96",
    "model.backbone.widths=[16,16,16,16]",
    "model.backbone.depths=[1,0,0]",
    "model.neck.width=16",
]


def load_training_config(*overrides):
    """Load the settings of `fedmask train`, for the CPU and without pretrained weights."""
    return load_config(TrainingJobConfig, "train", ["device=cpu", "pretrained=false", *overrides])
