"""Count each object once, under its latest label, across restarts of the tracker."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..geometry import Vector
from .events import TrackEventState

WHOLE_VIEW = ""
"""The zone name of the counter of all tracks. No zone has an empty name."""
RESUME_WINDOW_S = 5.0
"""Stream time after a restart in which a new track may resume a previously counted object.

It covers a camera's warm-up frames and the tracker's longest occlusion timeout.
"""


@dataclass(frozen=True)
class CountedObject:
    track: int
    """The track under which the object was first counted."""
    label: str | None
    position_m: Vector | None
    is_in_total: bool = True
    """False after the totals were reset."""


@dataclass(frozen=True)
class CounterState:
    """What an `ObjectCounter` needs to continue after a restart."""

    total: int = 0
    by_label: dict[str, int] = field(default_factory=dict)
    present: tuple[CountedObject, ...] = ()


class CountUpdate(NamedTuple):
    """An object was counted, or the label of a counted object changed."""

    zone: str
    track: int
    """The track under which the object was first counted."""
    label: str | None
    is_new: bool


class ObjectCounter:
    """The totals of one zone, or of `WHOLE_VIEW`."""

    def __init__(self, zone: str, state: CounterState | None = None) -> None:
        state = state or CounterState()
        self.zone = zone
        self._totals: Counter[str | None] = Counter()
        self._totals.update(state.by_label)
        self._totals[None] = state.total - self._totals.total()
        self._counted: dict[int, CountedObject] = {}
        self._unmatched = list(state.present)
        self._provisional_tracks: set[int] = set()
        self._updates: list[CountUpdate] = []
        self._elapsed_s = 0.0

    @property
    def total(self) -> int:
        return self._totals.total()

    @property
    def by_label(self) -> dict[str, int]:
        return {
            label: count for label, count in self._totals.items() if label is not None and count
        }

    def get_state(self, present_tracks: Collection[int] | None = None) -> CounterState:
        """Return the totals, with the objects of `present_tracks` (default: all live tracks)."""
        present = [
            counted
            for track, counted in self._counted.items()
            if present_tracks is None or track in present_tracks
        ]
        return CounterState(self.total, self.by_label, (*present, *self._unmatched))

    def advance_time(self, step_s: float) -> None:
        self._elapsed_s += step_s
        if self._elapsed_s > RESUME_WINDOW_S:
            self._unmatched.clear()

    def reset_totals(self) -> None:
        """Count from zero. Objects that are present now are not counted again."""
        self._totals.clear()
        self._counted = {t: replace(c, is_in_total=False) for t, c in self._counted.items()}
        self._unmatched = [replace(counted, is_in_total=False) for counted in self._unmatched]

    def add_track(self, state: TrackEventState, may_resume: bool) -> None:
        """Count a track, unless it is in the total or resumes an object from before a restart.

        `may_resume` is false for a track that was observed to arrive from outside.
        """
        if (counted := self._counted.get(state.track)) and counted.is_in_total:
            return
        if may_resume and (previous := self._find_unmatched(state)):
            self._unmatched.remove(previous)
            self._counted[state.track] = previous
            self._provisional_tracks.add(state.track)
            self.update_track(state)
        else:
            self._counted[state.track] = CountedObject(state.track, state.label, state.position_m)
            self._totals[state.label] += 1
            self._updates.append(CountUpdate(self.zone, state.track, state.label, is_new=True))

    def update_track(self, state: TrackEventState) -> None:
        """Follow the position and label of a counted track; ignore any other."""
        if (counted := self._counted.get(state.track)) is None:
            return
        if state.label is not None and state.track in self._provisional_tracks:
            self._provisional_tracks.remove(state.track)
            if counted.label not in (None, state.label):
                # The track's first label shows that it resumed the wrong object.
                self._unmatched.append(self._counted.pop(state.track))
                return self.add_track(state, may_resume=True)
        label = state.label or counted.label
        if label != counted.label and counted.is_in_total:
            self._totals[counted.label] -= 1
            self._totals[label] += 1
            self._updates.append(CountUpdate(self.zone, counted.track, label, is_new=False))
        self._counted[state.track] = CountedObject(
            counted.track, label, state.position_m, counted.is_in_total
        )

    def remove_track(self, track: int) -> None:
        self._counted.pop(track, None)
        self._provisional_tracks.discard(track)

    def pop_updates(self) -> list[CountUpdate]:
        """Return the changes to the totals since the previous call."""
        updates, self._updates = self._updates, []
        return updates

    def _find_unmatched(self, state: TrackEventState) -> CountedObject | None:
        """Return the nearest object from before the restart whose label is compatible."""

        def compute_distance_m(counted: CountedObject) -> float:
            if counted.position_m is None or state.position_m is None:
                return math.inf
            return math.dist(counted.position_m, state.position_m)

        candidates = [
            counted
            for counted in self._unmatched
            if state.label is None or counted.label in (None, state.label)
        ]
        return min(candidates, key=compute_distance_m, default=None)
