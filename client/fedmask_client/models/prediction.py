"""Classifying stored crops with the ONNX models that the cameras run. It needs no torch."""

from itertools import batched

import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.vision.images import resize_image
from fedmask.vision.labels import Label
from fedmask_client.storage.live_model import LiveModel
from fedmask_client.storage.model_store import ModelStore

_BATCH_SIZE = 32

type _CacheKey = tuple[str | None, int]
"""A model's digest, and the hash of a crop's pixels."""


class CropPredictor:
    """Runs the models of `store`. Results are cached, since most crops recur in each selection."""

    def __init__(self, store: ModelStore) -> None:
        self._store = store
        self._cache: dict[_CacheKey, FloatArray] = {}
        self._used_keys: set[_CacheKey] = set()

    def predict_probabilities(self, model: LiveModel, crops: ImageArray) -> FloatArray:
        """Return the (n, 3) class probabilities of n stored crops.

        Raises:
            DamagedModelError: `model` cannot be read.
        """
        keys = [(model.sha256, hash(crop.tobytes())) for crop in crops]
        missing = {
            key: crop for key, crop in zip(keys, crops, strict=True) if key not in self._cache
        }
        if missing:
            network = self._store.load_network(model)
            input_wh = (network.metadata.size, network.metadata.size)
            for batch in batched(missing, _BATCH_SIZE):
                inputs = np.stack([resize_image(missing[key], input_wh) for key in batch])
                probabilities = network(inputs)[0]
                # The output is a view that keeps its session's whole memory arena allocated.
                self._cache.update(zip(batch, probabilities.copy(), strict=True))
        self._used_keys.update(keys)
        return np.array([self._cache[key] for key in keys]).reshape(len(keys), len(Label))

    def evict_unused_results(self) -> None:
        """Drop the results that were not requested since the previous call."""
        self._cache = {key: self._cache[key] for key in self._used_keys}
        self._used_keys = set()
