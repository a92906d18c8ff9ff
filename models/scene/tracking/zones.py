"""Zones: named volumes that emit `entered` and `exited` events and count objects."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ..geometry import Vector, Volume
from .counting import WHOLE_VIEW, CounterState, CountUpdate, ObjectCounter
from .events import Event, TrackEventState

_HYSTERESIS_M = 0.015
"""The distance outside a zone at which a track has exited; above the noise of a position."""
_DEBOUNCE_FRAME_COUNT = 2
"""Consecutive frames on the other side of the boundary, so that one outlier is no crossing."""
_MAX_REMOVED_ZONE_COUNT = 256


@dataclass(frozen=True)
class ZoneCount:
    present: int
    total: int
    """Objects that have entered, each counted once."""
    by_label: Mapping[str, int]
    """The part of `total` that was identified."""


class Zone:
    def __init__(self, name: str, volume: Volume, state: CounterState | None = None) -> None:
        self.name = name
        self.volume = volume
        self.inside: set[int] = set()
        self.counter = ObjectCounter(name, state)
        self._crossing_frame_counts: Counter[int] = Counter()
        self._last_outside_m: dict[int, Vector] = {}

    def get_count(self) -> ZoneCount:
        return ZoneCount(len(self.inside), self.counter.total, self.counter.by_label)

    def get_state(self) -> CounterState:
        return self.counter.get_state(self.inside)

    def update_track(self, state: TrackEventState) -> list[Event]:
        """Return the crossings that the track's new position causes."""
        track = state.track
        self.counter.update_track(state)
        if state.position_m is None:
            return []
        was_inside = track in self.inside
        if self._contains(state.position_m, _HYSTERESIS_M if was_inside else 0) == was_inside:
            self._crossing_frame_counts.pop(track, None)
            if not was_inside and self._detect_traversal(track, state.position_m):
                return [self._cross_boundary(state), self._cross_boundary(state)]
            return []
        self._crossing_frame_counts[track] += 1
        if self._crossing_frame_counts[track] < _DEBOUNCE_FRAME_COUNT:
            return []
        del self._crossing_frame_counts[track]
        event = self._cross_boundary(state)
        self._last_outside_m.pop(track, None)
        return [event]

    def set_origin(self, track: int, origin_m: Vector) -> None:
        """Store where a new track was first seen, so that a crossing since then is counted."""
        if not self._contains(origin_m, _HYSTERESIS_M):
            self._last_outside_m[track] = origin_m

    def remove_track(self, state: TrackEventState) -> list[Event]:
        """Forget a track; return its `exited` event if it is inside."""
        self.counter.remove_track(state.track)
        self._crossing_frame_counts.pop(state.track, None)
        self._last_outside_m.pop(state.track, None)
        return [self._cross_boundary(state)] if state.track in self.inside else []

    def _cross_boundary(self, state: TrackEventState) -> Event:
        self.inside ^= {state.track}
        if has_entered := state.track in self.inside:
            self.counter.add_track(state, may_resume=state.track not in self._last_outside_m)
        return state.make_event("entered" if has_entered else "exited", self.name)

    def _detect_traversal(self, track: int, point_m: Vector) -> bool:
        """Store a point outside; return whether the previous one lay on the opposite side."""
        previous_m = self._last_outside_m.get(track, point_m)
        self._last_outside_m[track] = point_m
        axes = zip(self.volume.min_m, previous_m, point_m, self.volume.max_m, strict=True)
        return math.dist(previous_m, point_m) > 2 * _HYSTERESIS_M and all(
            (start < low, start > high) == (end > high, end < low) for low, start, end, high in axes
        )

    def _contains(self, point_m: Vector, margin_m: float) -> bool:
        axes = zip(self.volume.min_m, point_m, self.volume.max_m, strict=True)
        return all(low - margin_m <= value <= high + margin_m for low, value, high in axes)


class ZoneSet:
    """A camera's zones and counters. A removed zone's totals return if its name is added again."""

    def __init__(self, volumes: Mapping[str, Volume], states: Mapping[str, CounterState]) -> None:
        self._removed_states = dict(states)
        self._view_counter = ObjectCounter(WHOLE_VIEW, self._removed_states.pop(WHOLE_VIEW, None))
        self._zones: dict[str, Zone] = {}
        self._tracks: dict[int, TrackEventState] = {}
        self.set_volumes(volumes)

    def get_counts(self) -> dict[str, ZoneCount]:
        return {name: zone.get_count() for name, zone in self._zones.items()}

    def get_states(self) -> dict[str, CounterState]:
        """Return the `states` from which a new `ZoneSet` continues counting."""
        states = {name: zone.get_state() for name, zone in self._zones.items()}
        return self._removed_states | states | {WHOLE_VIEW: self._view_counter.get_state()}

    def list_containing_zones(self, track: int) -> tuple[str, ...]:
        return tuple(name for name, zone in self._zones.items() if track in zone.inside)

    def set_volumes(self, volumes: Mapping[str, Volume]) -> list[Event]:
        """Replace the zones; return an `exited` event for each track in a removed one."""
        removed_names = [name for name in self._zones if name not in volumes]
        events = [event for name in removed_names for event in self._remove_zone(name)]
        self._zones = {
            name: self._zones.get(name) or Zone(name, volume, self._removed_states.pop(name, None))
            for name, volume in volumes.items()
        }
        for name, volume in volumes.items():
            self._zones[name].volume = volume
        for name in list(self._removed_states)[:-_MAX_REMOVED_ZONE_COUNT]:
            del self._removed_states[name]
        return events

    def rename_zone(self, old_name: str, new_name: str) -> list[Event]:
        """Move a zone's totals to `new_name`. Its tracks exit, then re-enter without a recount."""
        volumes = {
            new_name if name == old_name else name: zone.volume
            for name, zone in self._zones.items()
        }
        events = self._remove_zone(old_name)
        self._removed_states[new_name] = self._removed_states.pop(old_name)
        return events + self.set_volumes(volumes)

    def reset_totals(self) -> None:
        self._removed_states.clear()
        for zone in self._zones.values():
            zone.counter.reset_totals()

    def advance_time(self, step_s: float) -> None:
        for counter in self._list_counters():
            counter.advance_time(step_s)

    def update_track(self, state: TrackEventState, origin_m: Vector | None = None) -> list[Event]:
        """Return a confirmed track's crossings. `origin_m` is its position before confirmation."""
        if state.track in self._tracks:
            self._view_counter.update_track(state)
        else:
            self._tracks[state.track] = state
            self._view_counter.add_track(state, may_resume=True)
            for zone in self._zones.values():
                if origin_m is not None:
                    zone.set_origin(state.track, origin_m)
        return [event for zone in self._zones.values() for event in zone.update_track(state)]

    def remove_track(self, state: TrackEventState) -> list[Event]:
        del self._tracks[state.track]
        self._view_counter.remove_track(state.track)
        return [event for zone in self._zones.values() for event in zone.remove_track(state)]

    def pop_updates(self) -> list[CountUpdate]:
        return [update for counter in self._list_counters() for update in counter.pop_updates()]

    def _list_counters(self) -> list[ObjectCounter]:
        return [self._view_counter, *(zone.counter for zone in self._zones.values())]

    def _remove_zone(self, name: str) -> list[Event]:
        zone = self._zones.pop(name)
        self._removed_states[name] = zone.get_state()
        return [event for state in self._tracks.values() for event in zone.remove_track(state)]
