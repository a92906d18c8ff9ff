"""A constant-velocity motion model."""

from collections import deque

import numpy as np

_WINDOW_S = 0.35
"""Long enough to average sensor noise, and short enough to follow a hand."""
_MAX_SAMPLE_COUNT = 32


class VelocityEstimator:
    """Fits a line to the recent positions of a point, by least squares."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, ...]] = deque(maxlen=_MAX_SAMPLE_COUNT)

    def add_position(self, time_s: float, position: tuple[float, ...] | np.ndarray) -> None:
        self._samples.append((time_s, *position))
        while len(self._samples) > 2 and time_s - self._samples[0][0] > _WINDOW_S:
            self._samples.popleft()

    def estimate_velocity(self) -> np.ndarray | None:
        """Return the change of position per second; None with fewer than two positions."""
        if len(self._samples) < 2:
            return None
        samples = np.array(self._samples)
        times_s = samples[:, 0] - samples[:, 0].sum() / len(samples)
        return times_s @ samples[:, 1:] / (times_s @ times_s)
