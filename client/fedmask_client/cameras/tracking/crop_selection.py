"""Choosing the crops for one person's review card, which must not show anyone else."""

from typing import NamedTuple

import numpy as np

from fedmask.common.arrays import FloatArray, ImageArray
from fedmask.vision.crops import extract_crops
from fedmask_client.cameras.tracking.appearance import (
    MASK_BAND,
    combine_torso_bands,
    compute_band_distances,
)
from fedmask_client.storage.tracks import compute_margin_uncertainty

_SLOT_SECONDS = 0.5  # Frames within one slot are near duplicates, so a slot keeps one crop.
_MAX_CANDIDATE_COUNT = 12
_MAX_MASK_DISTANCE = 12.0
_MAX_TORSO_DISTANCE = 16.0


class CropSource(NamedTuple):
    """A classified detection, with its (4,) box and its row of `describe_appearance`."""

    xyxy: FloatArray
    probabilities: FloatArray
    quality_score: float
    appearance: FloatArray


class _Candidate(NamedTuple):
    crop: ImageArray
    quality_score: float
    margin_uncertainty: float
    appearance: FloatArray


class CropSelector:
    """Holds a bounded number of crops of one uninterrupted run of detections."""

    def __init__(self, start_time: float) -> None:
        self._start_time = start_time
        self._candidates_by_slot: dict[int, _Candidate] = {}

    @property
    def best_quality_score(self) -> float:
        """The highest quality score of a crop; 0 if there is none."""
        return max((item.quality_score for item in self._candidates_by_slot.values()), default=0)

    def offer_crop(self, bgr: ImageArray, source: CropSource, now: float) -> None:
        """Crop `source` from `bgr`, if it is the best of its time slot."""
        candidates = self._candidates_by_slot
        slot = int((now - self._start_time) / _SLOT_SECONDS)
        if slot in candidates and source.quality_score <= candidates[slot].quality_score:
            return
        (crop,) = extract_crops(bgr, source.xyxy[None])
        uncertainty = float(compute_margin_uncertainty(source.probabilities))
        candidates[slot] = _Candidate(crop, source.quality_score, uncertainty, source.appearance)
        if len(candidates) > _MAX_CANDIDATE_COUNT:
            del candidates[min(candidates, key=lambda slot: candidates[slot].quality_score)]

    def select_crops(self) -> list[ImageArray]:
        """Select the best crop, the most uncertain one, and the one farthest in time from both.

        Crops whose colors differ from the best one's are omitted, in case the track has switched
        to another person.
        """
        candidates = self._candidates_by_slot
        if not candidates:
            return []
        best_slot = max(candidates, key=lambda slot: candidates[slot].quality_score)
        appearance = np.array([candidate.appearance for candidate in candidates.values()])
        (distances,) = compute_band_distances(candidates[best_slot].appearance[None], appearance)
        is_different = distances[:, MASK_BAND] > _MAX_MASK_DISTANCE
        is_different |= combine_torso_bands(distances) > _MAX_TORSO_DISTANCE
        slots = np.array(list(candidates))[~is_different].tolist()
        uncertain_slot = max(slots, key=lambda slot: candidates[slot].margin_uncertainty)
        distant_slot = max(
            slots, key=lambda slot: min(abs(slot - best_slot), abs(slot - uncertain_slot))
        )
        unique_slots = dict.fromkeys([best_slot, uncertain_slot, distant_slot])
        return [candidates[slot].crop for slot in unique_slots]
