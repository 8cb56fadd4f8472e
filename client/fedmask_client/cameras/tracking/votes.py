"""One person's class, as a weighted vote of the frames that were classified."""

import math
from typing import Self

import numpy as np

from fedmask.common.arrays import FloatArray
from fedmask.vision.labels import Label

_MIN_DECIDED_VOTE_COUNT = 3
_MIN_DECIDED_PROBABILITY = 0.9
_DENSE_VOTE_COUNT = 8  # After these, an undecided track is sampled at an interval too.
_UNDECIDED_INTERVAL_SECONDS = 0.2
_DECIDED_INTERVAL_SECONDS = 0.5
_RECHECK_QUALITY_RATIO = 1.25


class ClassVotes:
    """Sums class probabilities. A vote also carries the weight of the frames skipped before it.

    Attributes:
        first_vote_time: Infinite while there is no vote.
    """

    def __init__(self) -> None:
        self.first_vote_time = math.inf
        self._totals: FloatArray = np.zeros(len(Label))
        self._vote_count = 0
        self._skipped_weight = 0.0
        self._last_vote_time = -math.inf
        self._last_quality_score = 0.0

    @property
    def probabilities(self) -> FloatArray:
        """The (3,) weighted mean of the votes; zeros if there are none."""
        return np.asarray(self._totals / (self._totals.sum() or 1), np.float32)

    @property
    def is_decided(self) -> bool:
        """Whether enough votes agree that more are unlikely to change the class."""
        has_enough_votes = self._vote_count >= _MIN_DECIDED_VOTE_COUNT
        return has_enough_votes and bool(self.probabilities.max() >= _MIN_DECIDED_PROBABILITY)

    def get_label(self, min_confidence: float) -> Label | None:
        """Return the most probable class, or None unless it reaches `min_confidence`."""
        probabilities = self.probabilities
        is_confident = probabilities.any() and probabilities.max() >= min_confidence
        return Label(int(probabilities.argmax())) if is_confident else None

    def needs_vote(self, quality_score: float, now: float) -> bool:
        """Return whether a detection of this quality is worth classifying."""
        if quality_score > _RECHECK_QUALITY_RATIO * self._last_quality_score:
            return True
        elapsed_seconds = now - self._last_vote_time
        if self.is_decided:
            return elapsed_seconds >= _DECIDED_INTERVAL_SECONDS
        is_dense = self._vote_count < _DENSE_VOTE_COUNT
        return is_dense or elapsed_seconds >= _UNDECIDED_INTERVAL_SECONDS

    def skip_vote(self, quality_score: float) -> None:
        """Record a detection that was not classified."""
        self._skipped_weight += quality_score

    def add_vote(self, probabilities: FloatArray, quality_score: float, now: float) -> None:
        """Add the (3,) class `probabilities` of one detection, weighted by `quality_score`."""
        self._totals = self._totals + (quality_score + self._skipped_weight) * probabilities
        self._skipped_weight = 0.0
        self._vote_count += 1
        self.first_vote_time = min(self.first_vote_time, now)
        self._last_vote_time = now
        self._last_quality_score = quality_score

    def merge(self, other: Self) -> None:
        """Add the votes of the same person's `other` track."""
        self._totals = self._totals + other._totals
        self._vote_count += other._vote_count
        self.first_vote_time = min(self.first_vote_time, other.first_vote_time)
