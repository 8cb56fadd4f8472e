"""Ranking the review queue for the cameras' current classifiers."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedmask.common.arrays import FloatArray
from fedmask.common.errors import FedmaskError, format_error
from fedmask.common.logging import logger
from fedmask.vision.crops import decode_crop
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.live_model import SITE_DEFAULT, LiveModel
from fedmask_client.storage.queue_ranking import QueueRankingRepository
from fedmask_client.storage.review_queue import ReviewQueue, ReviewTrack

_TRACKS_PER_BATCH = 64


@dataclass(frozen=True)
class RankingStatus:
    """The progress of reranking. `models` differs whenever a camera's classifier has changed."""

    models: str
    outdated_count: int


class QueueReranker:
    """Classifies the pending tracks again, one batch for each call, from the top of the queue.

    Only an open Review tab calls it, so the cameras lose no CPU time while nobody reviews.
    """

    def __init__(self, directory: SiteDirectory, queue: ReviewQueue) -> None:
        self._directory = directory
        self._queue = queue
        self._ranking = QueueRankingRepository(directory.database)
        self._lock = threading.Lock()

    def rerank_batch(self) -> RankingStatus:
        """Update the predictions of up to `_TRACKS_PER_BATCH` tracks."""
        with self._lock:
            selections = self._directory.live_model.get_selections()
            digests = {camera: selection.model.sha256 for camera, selection in selections.items()}
            self._ranking.set_models(digests)
            if track_ids := self._ranking.list_outdated_ids(_TRACKS_PER_BATCH):
                tracks_by_model = defaultdict(list)
                for track in self._queue.load_tracks(track_ids):
                    selection = selections.get(track.camera, selections[SITE_DEFAULT])
                    tracks_by_model[selection.model].append(track)
                predictions: dict[int, FloatArray | None] = dict.fromkeys(track_ids)
                for model, tracks in tracks_by_model.items():
                    predictions |= self._predict_tracks(model, tracks)
                self._ranking.set_predictions(predictions)
            # Adding a camera, which starts with the default's classifier, is no change.
            models = ",".join(
                f"{camera}={digest}"
                for camera, digest in digests.items()
                if camera == SITE_DEFAULT or digest != digests[SITE_DEFAULT]
            )
            return RankingStatus(models, self._ranking.count_outdated_tracks())

    def _predict_tracks(
        self, model: LiveModel, tracks: Sequence[ReviewTrack]
    ) -> dict[int, FloatArray]:
        """Return each track's mean probabilities by ID, or nothing if `model` is unusable."""
        from fedmask_client.models.prediction import (  # noqa: PLC0415 - loads ONNX Runtime
            CropPredictor,
        )

        crops = np.stack([decode_crop(png) for track in tracks for png in track.crops])
        try:
            predictor = CropPredictor(self._directory.open_model_store())
            probabilities = predictor.predict_probabilities(model, crops)
        except FedmaskError as error:
            logger.warning("The review queue keeps its predictions: %s", format_error(error))
            return {}
        boundaries = np.cumsum([len(track.crops) for track in tracks])[:-1]
        groups = np.split(probabilities, boundaries)
        return {track.id: group.mean(0) for track, group in zip(tracks, groups, strict=True)}
