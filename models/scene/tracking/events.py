"""Events: the state changes of a track, each emitted once."""

from dataclasses import dataclass
from typing import Literal

from ..geometry import Vector

EventKind = Literal["appeared", "identified", "entered", "exited", "left"]


@dataclass(frozen=True)
class Event:
    kind: EventKind
    track: int
    label: str | None
    """The label of the track's latest `identified` event."""
    position_m: Vector | None
    """The track's latest position."""
    zone: str | None = None
    """Set for `entered` and `exited`."""
    size_m: Vector | None = None
    """The track's latest extent along its principal axes, longest first."""
    box_size_m: Vector | None = None
    """The size of its latest `oriented_box`: on a support, length, width and height."""


class TrackEventState:
    """The values that one track's events report."""

    def __init__(self, track: int) -> None:
        self.track = track
        self.label: str | None = None
        self.position_m: Vector | None = None
        self.size_m: Vector | None = None
        self.box_size_m: Vector | None = None
        self._has_appeared = False

    def update_state(self, settled_label: str | None, position_m: Vector | None) -> list[Event]:
        """Update the values, and return new `appeared` and `identified` events.

        A `settled_label` of None keeps the previous label, so an interval of bad lighting does
        not repeat `identified`.
        """
        self.position_m = position_m
        events = [] if self._has_appeared else [self.make_event("appeared")]
        self._has_appeared = True
        if settled_label not in (None, self.label):
            self.label = settled_label
            events.append(self.make_event("identified"))
        return events

    def make_event(self, kind: EventKind, zone: str | None = None) -> Event:
        return Event(
            kind, self.track, self.label, self.position_m, zone, self.size_m, self.box_size_m
        )
