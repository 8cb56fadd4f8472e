"""The motion of one face. Constants are in face sides, so they hold at any distance."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fedmask.common.arrays import FloatArray

_FACE_ASPECT_RATIO = 0.8
_MEASUREMENT_STD = 0.1
_INITIAL_SPEED_STD = 6.0  # per second. Walking across the view is about 7.
_ACCELERATION_DENSITY = 4.0  # in squared sides per cubed second
_MAX_PREDICTION_SECONDS = 2.0
_SIDE_GAIN = 0.5
_LOG_SIDE_STD = 0.06
_MAX_GROWTH_RATE = 0.5  # of the side's logarithm, per second
_ENDPOINT_SECONDS = 1.5
_SAMPLE_INTERVAL_SECONDS = 0.06
_DWELL_RADIUS = 2.0
_DWELL_MAX_LOG_SIDE_CHANGE = 0.3


class _Sample(NamedTuple):
    time: float
    x: float
    y: float
    side: float


class Endpoint(NamedTuple):
    """A linear fit to the start or the end of a track.

    Attributes:
        xy: The (2,) center in pixels.
        velocity_xy: In pixels per second.
        speed_std: The standard error of each component of the velocity, in sides per second.
        growth_rate: The derivative of the side's logarithm, per second.
    """

    time: float
    xy: FloatArray
    side: float
    velocity_xy: FloatArray
    speed_std: float
    growth_rate: float
    growth_rate_std: float


class MotionModel:
    """A constant-velocity Kalman filter of a box's center, with one covariance for both axes.

    Attributes:
        xyxy: The last detected (4,) box.
        side: The smoothed `compute_face_sides`, in pixels.
        last_time: The time of `xyxy`.
    """

    def __init__(self, xyxy: FloatArray, now: float) -> None:
        sample = _create_sample(xyxy, now)
        self.xyxy = xyxy
        self.side = sample.side
        self.last_time = now
        self._xy: FloatArray = np.array([sample.x, sample.y])
        self._velocity_xy: FloatArray = np.zeros(2)
        # The variance of the position, its covariance with the velocity, and the velocity's.
        self._covariance = (_MEASUREMENT_STD**2, 0.0, _INITIAL_SPEED_STD**2)
        self._first_samples = [sample]
        self._last_samples = deque([sample])
        self._dwell_origin = sample

    @property
    def start_time(self) -> float:
        """When the face was first detected."""
        return self._first_samples[0].time

    @property
    def duration_seconds(self) -> float:
        """The time from the first detection to the last."""
        return self.last_time - self.start_time

    @property
    def dwell_seconds(self) -> float:
        """For how long the face had stayed in one position when it was last detected."""
        return self.last_time - self._dwell_origin.time

    def predict_center(self, now: float) -> FloatArray:
        """Extrapolate the (2,) center to the time `now`."""
        return self._xy + self._velocity_xy * min(now - self.last_time, _MAX_PREDICTION_SECONDS)

    def predict_box(self, now: float) -> FloatArray:
        """Extrapolate the (4,) box to the time `now`."""
        shift_x, shift_y = (self.predict_center(now) - self._xy).tolist()
        return np.asarray(self.xyxy + np.array([shift_x, shift_y, shift_x, shift_y]))

    def predict_variance(self, now: float) -> float:
        """Return the variance of each coordinate of `predict_center`, in squared sides."""
        return self._predict_covariance(now)[0]

    def update(self, xyxy: FloatArray, now: float) -> None:
        """Correct the state with the detected (4,) box."""
        sample = _create_sample(xyxy, now)
        position_variance, covariance, velocity_variance = self._predict_covariance(now)
        position_gain = position_variance / (position_variance + _MEASUREMENT_STD**2)
        velocity_gain = covariance / (position_variance + _MEASUREMENT_STD**2)
        predicted_xy = self.predict_center(now)
        residual_xy = np.array([sample.x, sample.y]) - predicted_xy
        self._xy = predicted_xy + position_gain * residual_xy
        self._velocity_xy = self._velocity_xy + velocity_gain * residual_xy
        self._covariance = (
            (1 - position_gain) * position_variance,
            (1 - position_gain) * covariance,
            velocity_variance - velocity_gain * covariance,
        )
        self.xyxy = xyxy
        self.side += _SIDE_GAIN * (sample.side - self.side)
        self.last_time = now
        self._record_sample(sample)

    def fit_start(self) -> Endpoint:
        """Estimate the position and the velocity at the first detection."""
        return _fit_endpoint(self._first_samples, self.start_time)

    def fit_end(self) -> Endpoint:
        """Estimate the position and the velocity at the last detection."""
        return _fit_endpoint(self._last_samples, self.last_time)

    def prepend(self, earlier: Self) -> None:
        """Take over the start of the same person's `earlier` track."""
        self._first_samples = earlier._first_samples
        if _is_near(earlier._dwell_origin, self._last_samples[-1]):
            self._dwell_origin = earlier._dwell_origin

    def rescale(self, scale_xy: FloatArray) -> None:
        """Multiply all positions by the (2,) factors for x and y."""
        scale_x, scale_y = scale_xy.tolist()
        side_scale = math.sqrt(scale_x * scale_y)

        def scale_sample(old: _Sample) -> _Sample:
            return _Sample(old.time, old.x * scale_x, old.y * scale_y, old.side * side_scale)

        self.xyxy = self.xyxy * np.tile(scale_xy, 2)
        self.side *= side_scale
        self._xy = self._xy * scale_xy
        self._velocity_xy = self._velocity_xy * scale_xy
        self._first_samples = list(map(scale_sample, self._first_samples))
        self._last_samples = deque(map(scale_sample, self._last_samples))
        self._dwell_origin = scale_sample(self._dwell_origin)

    def _predict_covariance(self, now: float) -> tuple[float, float, float]:
        step = min(now - self.last_time, _MAX_PREDICTION_SECONDS)
        position, cross, velocity = self._covariance
        noise = _ACCELERATION_DENSITY * step
        return (
            position + 2 * step * cross + step**2 * (velocity + noise / 3),
            cross + step * (velocity + noise / 2),
            velocity + noise,
        )

    def _record_sample(self, sample: _Sample) -> None:
        if not _is_near(self._dwell_origin, sample):
            self._dwell_origin = sample
        if sample.time - self._last_samples[-1].time < _SAMPLE_INTERVAL_SECONDS:
            return
        if sample.time - self.start_time <= _ENDPOINT_SECONDS:
            self._first_samples.append(sample)
        self._last_samples.append(sample)
        while sample.time - self._last_samples[0].time > _ENDPOINT_SECONDS:
            self._last_samples.popleft()


def compute_face_sides(xyxy: FloatArray) -> FloatArray:
    """Return the width of the whole face in each box, which may be cut off on one axis."""
    widths = xyxy[..., 2] - xyxy[..., 0]
    heights = xyxy[..., 3] - xyxy[..., 1]
    return np.asarray(np.maximum(np.maximum(widths, _FACE_ASPECT_RATIO * heights), 1))


def _create_sample(xyxy: FloatArray, now: float) -> _Sample:
    left, top, right, bottom = xyxy.tolist()
    side = max(right - left, _FACE_ASPECT_RATIO * (bottom - top), 1)  # `compute_face_sides`
    return _Sample(now, (left + right) / 2, (top + bottom) / 2, side)


def _is_near(origin: _Sample, sample: _Sample) -> bool:
    distance = math.hypot(sample.x - origin.x, sample.y - origin.y) / origin.side
    log_side_change = abs(math.log(sample.side / origin.side))
    return distance < _DWELL_RADIUS and log_side_change < _DWELL_MAX_LOG_SIDE_CHANGE


def _fit_endpoint(samples: Sequence[_Sample], time: float) -> Endpoint:
    """Fit lines by ridge regression, so that a short track's slopes stay near zero."""
    values = np.array(samples)
    values[:, 3] = np.log(values[:, 3])
    means: FloatArray = values.mean(0)
    centered: FloatArray = values - means
    times = centered[:, 0]
    time_spread = float(times @ times) + (_MEASUREMENT_STD / _INITIAL_SPEED_STD) ** 2
    slopes: FloatArray = times @ centered / time_spread
    offset_seconds = time - float(means[0])
    growth_rate = float(slopes[3])
    limited_growth_rate = min(max(growth_rate, -_MAX_GROWTH_RATE), _MAX_GROWTH_RATE)
    velocity_xy = slopes[1:3]
    return Endpoint(
        time=time,
        xy=means[1:3] + velocity_xy * offset_seconds,
        side=math.exp(float(means[3]) + limited_growth_rate * offset_seconds),
        velocity_xy=velocity_xy,
        speed_std=_MEASUREMENT_STD / math.sqrt(time_spread),
        growth_rate=growth_rate,
        growth_rate_std=_LOG_SIDE_STD / math.sqrt(time_spread),
    )
