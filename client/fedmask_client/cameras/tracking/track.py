"""The state of one tracked face, which after linking covers several runs of detections."""

import heapq
import statistics
from typing import Self

from fedmask.common.arrays import FloatArray
from fedmask_client.cameras.tracking.appearance import AppearanceGallery
from fedmask_client.cameras.tracking.crop_selection import CropSelector
from fedmask_client.cameras.tracking.line_crossing import CountingLine, LineCrossing
from fedmask_client.cameras.tracking.motion import Endpoint, MotionModel
from fedmask_client.cameras.tracking.stillness import StillnessProbe
from fedmask_client.cameras.tracking.votes import ClassVotes
from fedmask_client.storage.tracks import TrackResult

_MIN_CONFIDENT_HITS = 3


class Track:
    """One face across frames. Times are in seconds.

    Attributes:
        probe: None once the face is known to be a person's.
        miss_count: The number of frames since the last detection in which the face was missing.
        last_seen_time: When it was last detected, or carried over in an unsearched region.
        last_presence_time: When the face, or the clothing of a lost face, was last in its position.
        link_attempt_count: How often a predecessor has been looked for.
        is_lost: Whether it has stopped taking detections, and can only be linked.
        has_left_frame: Whether its predicted center crossed the frame's edge while it was missing.
        is_finalized: Whether this person's result has been produced.
    """

    def __init__(
        self, xyxy: FloatArray, appearance: FloatArray, probe: StillnessProbe, now: float
    ) -> None:
        self.motion = MotionModel(xyxy, now)
        self.appearance = AppearanceGallery(appearance)
        self.votes = ClassVotes()
        self.crops = CropSelector(now)
        self.crossing = LineCrossing()
        self.probe: StillnessProbe | None = probe
        self.miss_count = 0
        self.last_seen_time = now
        self.last_presence_time = now
        self.link_attempt_count = 0
        self.is_lost = False
        self.has_left_frame = False
        self.is_finalized = False
        self._top_scores: list[float] = []
        self._end: Endpoint | None = None

    @property
    def has_moved(self) -> bool:
        """Whether the face is known not to be a poster."""
        return self.probe is None

    @property
    def is_static(self) -> bool:
        """Whether the face has so far behaved like a poster."""
        return self.probe is not None and self.probe.is_static

    @property
    def confirmed_score(self) -> float:
        """The mean of the three highest scores, or 0 with fewer confident detections."""
        is_confirmed = len(self._top_scores) == _MIN_CONFIDENT_HITS
        return statistics.fmean(self._top_scores) if is_confirmed else 0

    def get_end(self) -> Endpoint:
        """Return the motion at the last detection."""
        if self._end is None:
            self._end = self.motion.fit_end()
        return self._end

    def record_hit(self, xyxy: FloatArray, now: float) -> None:
        """Move to the detected (4,) box."""
        self.motion.update(xyxy, now)
        self.miss_count = 0
        self.has_left_frame = False
        self.last_seen_time = now
        self.last_presence_time = now
        self._end = None

    def record_scores(self, *scores: float) -> None:
        """Record the scores of confident detections."""
        self._top_scores = heapq.nlargest(_MIN_CONFIDENT_HITS, [*self._top_scores, *scores])

    def prepend(self, earlier: Self, line: CountingLine | None) -> None:
        """Take over the same person's `earlier` track.

        Only one track's crops are kept, so that a wrong link cannot put two people on one card.
        """
        self.motion.prepend(earlier.motion)
        self.appearance.prepend(earlier.appearance)
        self.votes.merge(earlier.votes)
        self.record_scores(*earlier._top_scores)
        if earlier.is_finalized or earlier.crops.best_quality_score > self.crops.best_quality_score:
            self.crops = earlier.crops
        if line:
            self.crossing.prepend(earlier.crossing, line)
        self.probe = None
        self.link_attempt_count = earlier.link_attempt_count
        self.is_finalized = earlier.is_finalized

    def rescale(self, scale_xy: FloatArray) -> None:
        """Multiply all positions by the (2,) factors for x and y."""
        self.motion.rescale(scale_xy)
        self.crossing.rescale(scale_xy)
        if self.probe:
            self.probe.rescale(scale_xy)
        self._end = None

    def finalize(self, min_confidence: float) -> TrackResult:
        """Return the result. Its label is None unless a class reaches `min_confidence`."""
        crops = self.crops.select_crops()
        self.crops = CropSelector(self.motion.last_time)
        self.is_finalized = True
        return TrackResult(
            self.motion.start_time,
            self.motion.last_time,
            self.votes.get_label(min_confidence),
            self.votes.probabilities,
            crops,
        )
