"""Queries over stored events and counts. Each has its own connection, and delays no camera."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...models.scene.tracking.counting import WHOLE_VIEW
from .event_log import PAGE_SIZE
from .schemas import EventOut
from .state_store import CameraStateStore


@dataclass(frozen=True)
class EventFilter:
    """Selects `since_s <= time_s < until_s`, and equality on each field that is not None."""

    since_s: float | None = None
    until_s: float | None = None
    label: str | None = None
    zone: str | None = None
    kind: str | None = None

    def to_sql(self) -> tuple[str, dict[str, object]]:
        """Return a WHERE condition and its named parameters."""
        conditions = {
            "since_s": "time_s >= :since_s",
            "until_s": "time_s < :until_s",
            "label": "label = :label",
            "zone": "zone = :zone",
            "kind": "kind = :kind",
        }
        parameters = {name: value for name, value in vars(self).items() if value is not None}
        return " AND ".join(conditions[name] for name in parameters) or "1", parameters


class IntervalCount(NamedTuple):
    start_s: float
    zone: str | None
    """None for the whole view."""
    label: str | None
    object_count: int


def read_event_pages(
    store: CameraStateStore, selection: EventFilter, after: int, last: int
) -> Iterator[list[EventOut]]:
    """Yield the selected events with `after < number <= last` in pages, oldest first."""
    condition, parameters = selection.to_sql()
    if selection.since_s is not None or selection.until_s is not None:
        # Clocks can step back, so only the index tells which numbers a time range spans.
        time_condition, _ = EventFilter(selection.since_s, selection.until_s).to_sql()
        with store.open_reader() as connection:
            first_number, last_number = connection.execute(
                "SELECT min(number), max(number) FROM events INDEXED BY events_by_time "
                f"WHERE {time_condition}",
                parameters,
            ).fetchone()
        after, last = max(after, (first_number or 1) - 1), min(last, last_number or 0)
    while after < last:
        # A connection for each page: a slow download must not block checkpoints of the WAL.
        with store.open_reader() as connection:
            rows = connection.execute(
                "SELECT number, json FROM events NOT INDEXED WHERE number > :after "
                f"AND number <= :last AND {condition} ORDER BY number LIMIT {PAGE_SIZE}",
                parameters | {"after": after, "last": last},
            ).fetchall()
        if rows:
            yield [EventOut.model_validate_json(text) for _, text in rows]
        after = rows[-1][0] if len(rows) == PAGE_SIZE else last


def count_objects(
    store: CameraStateStore, selection: EventFilter, origin_s: float, interval_s: float
) -> list[IntervalCount]:
    """Count the selected objects by zone, label and interval. `selection.kind` must be None.

    Intervals start at `origin_s` plus multiples of `interval_s`; `origin_s <= selection.since_s`.
    """
    condition, parameters = selection.to_sql()
    with store.open_reader() as connection:
        rows = connection.execute(
            "SELECT CAST((time_s - :origin_s) / :interval_s AS INTEGER), zone, label, count(*) "
            f"FROM counts INDEXED BY counts_by_time WHERE {condition} GROUP BY 1, 2, 3",
            parameters | {"origin_s": origin_s, "interval_s": float(interval_s)},
        ).fetchall()
    return [
        IntervalCount(
            origin_s + index * interval_s, None if zone == WHOLE_VIEW else zone, label, count
        )
        for index, zone, label, count in rows
    ]


def align_interval_start(time_s: float, interval_s: float, utc_offset_s: float) -> float:
    """Round `time_s` down to a multiple of `interval_s` in a time zone, so days start at 00:00."""
    return math.floor((time_s + utc_offset_s) / interval_s) * interval_s - utc_offset_s
