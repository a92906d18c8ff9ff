"""Which regions to classify in each frame, at a cost that does not rise when frames are dropped."""

import math
from collections.abc import Sequence

_BUDGET_PER_SECOND = 50
"""Deferrable classifications. Those with infinite priority are in addition."""
_MAX_SLOWDOWN = 4
"""However many frames are dropped, the clock runs at no less than the inverse of this."""


class ClassificationScheduler:
    """A priority queue with a budget, on a clock that does not count dropped frames.

    A host that drops half of a camera's frames therefore checks each track half as often, rather
    than spending twice as long on each frame and dropping more.
    """

    def __init__(self) -> None:
        self.time_s = 0.0
        self.has_dropped_frames = False
        """Whether the current frame does not directly follow the previous one."""
        self._step_s = 0.0
        self._frame_number: int | None = None

    def advance_clock(self, frame_number: int, elapsed_s: float) -> None:
        """Start a frame, `elapsed_s` after the previous one. Skipped numbers are dropped frames."""
        frame_count = 1 if self._frame_number is None else frame_number - self._frame_number
        self._frame_number, self.has_dropped_frames = frame_number, frame_count > 1
        self._step_s = elapsed_s / min(max(frame_count, 1), _MAX_SLOWDOWN)
        self.time_s += self._step_s

    def select_indices(self, priorities: Sequence[float]) -> list[int]:
        """Return the indices of all infinite `priorities`, then of the highest positive ones."""
        due = [index for index, priority in enumerate(priorities) if priority > 0]
        due.sort(key=lambda index: -priorities[index])
        return due[: priorities.count(math.inf) + math.ceil(self._step_s * _BUDGET_PER_SECOND)]
