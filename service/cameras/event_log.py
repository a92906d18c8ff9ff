"""A camera's numbered events: appended on disk, read by cursor, deleted by age and size."""

import logging
import threading
import time
from bisect import bisect_right
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from ...drivers.errors import UnavailableError
from ...models.scene.tracking.counting import CountUpdate
from ...models.scene.tracking.events import Event
from .schemas import EventOut, Events
from .settings import HistorySettings
from .state_store import CameraStateStore, PersistentCounter, write_values

log = logging.getLogger(__name__)

PAGE_SIZE = 1000
_CACHED_EVENT_COUNT = 10_000
"""The newest events are also in memory, so live clients get them even if the disk is full."""
_DELETION_BATCH_SIZE = 500
"""Rows for each transaction of `delete_expired`, which keeps one to a few milliseconds."""

_Row = tuple[int, str]
"""An event's number and JSON: a quarter of the memory of an `EventOut`."""


class EventLog:
    """One thread appends; any thread may read."""

    def __init__(self, camera: str, store: CameraStateStore) -> None:
        self.numbers = PersistentCounter(store, "last_event")
        self.last = self.numbers.last
        self._camera = camera
        self._store = store
        self._first_number_of_run = self.last + 1
        # Events from a file without retention are as old as its migration, so none is lost in it.
        self._retention_start_s: float = store.get_value("retention_start_s") or 0.0
        self._cache: list[_Row] = []
        self._lock = threading.Lock()

    def append_events(
        self,
        events: Sequence[Event],
        frame_number: int,
        time_s: float,
        count_updates: Sequence[CountUpdate],
        values: dict[str, Any],
    ) -> list[EventOut]:
        """Number `events`, and store them atomically with `count_updates` and named `values`."""
        context = {"camera": self._camera, "frame": frame_number, "time_s": time_s}
        numbered = [
            EventOut.model_validate(vars(event) | context | {"number": next(self.numbers)})
            for event in events
        ]
        rows = [
            (e.number, time_s, e.kind, e.track, e.label, e.zone, e.model_dump_json())
            for e in numbered
        ]
        try:
            with self._store.begin_transaction() as connection:
                connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
                connection.executemany(
                    "INSERT OR IGNORE INTO counts VALUES (?, ?, ?, ?)",
                    [(u.track, u.zone, time_s, u.label) for u in count_updates if u.is_new],
                )
                connection.executemany(
                    "UPDATE counts SET label = ? WHERE track = ? AND zone = ?",
                    [(u.label, u.track, u.zone) for u in count_updates if not u.is_new],
                )
                write_values(connection, values)
        except UnavailableError as error:
            log.warning("events and totals will not survive a restart: %s", error)
        with self._lock:
            self._cache += map(itemgetter(0, -1), rows)
            del self._cache[:-_CACHED_EVENT_COUNT]
            self.last = self.numbers.last
        return numbered

    def read_after(self, number: int) -> Events:
        """Return a page of consecutive events after `number`. The next call reports a later gap."""
        with self._lock:
            last = self.last
            # A number above `last` was issued before the state file was deleted.
            cursor = number if number <= last else 0
            start = bisect_right(self._cache, cursor, key=itemgetter(0))
            rows = self._cache[start : start + PAGE_SIZE]
        first_cached = rows[0][0] if rows else last + 1
        if first_cached > cursor + 1:
            rows = (self._read_rows(cursor, first_cached) + rows)[:PAGE_SIZE]
        if not rows:
            return Events(gap=number != last, last_event=last)
        first = rows[0][0]
        events = [
            EventOut.model_validate_json(text)
            for index, (row_number, text) in enumerate(rows)
            if row_number == first + index
        ]
        return Events(events=events, gap=first != number + 1, last_event=events[-1].number)

    def get_cursor(self, consumer: str) -> int:
        """Return the last event number delivered to `consumer`. A new one starts at this run."""
        number = self._store.get_value(f"cursor:{consumer}")
        if number is None:
            number = self._first_number_of_run - 1
            self.set_cursor(consumer, number)
        return number

    def set_cursor(self, consumer: str, number: int) -> None:
        self._store.set_values({f"cursor:{consumer}": number}, durable=False)

    def delete_expired(self, retention: HistorySettings) -> bool:
        """Delete one batch of the oldest rows past `retention`; return whether more may remain."""
        cutoff_s = time.time() - retention.max_age_s
        if cutoff_s < self._retention_start_s:
            cutoff_s = -1.0
        with self._store.begin_transaction() as connection:
            (size_bytes,) = connection.execute(
                "SELECT page_count * page_size - (SELECT total(length(value)) FROM kept) "
                "FROM pragma_page_count, pragma_page_size"
            ).fetchone()
            if size_bytes > retention.max_size_bytes:
                oldest = "SELECT number, time_s FROM events ORDER BY number LIMIT :limit"
            else:
                oldest = "SELECT number, time_s FROM events WHERE time_s < :cutoff LIMIT :limit"
            parameters = {"cutoff": cutoff_s, "limit": _DELETION_BATCH_SIZE}
            if not (rows := connection.execute(oldest, parameters).fetchall()):
                return False
            connection.executemany("DELETE FROM events WHERE number = ?", [row[:1] for row in rows])
            connection.execute(
                "DELETE FROM counts WHERE time_s < coalesce((SELECT min(time_s) FROM events), 1e18)"
            )
        deleted_numbers = {row[0] for row in rows}
        with self._lock:
            self._cache = [row for row in self._cache if row[0] not in deleted_numbers]
        return True

    def _read_rows(self, after_number: int, before_number: int) -> list[_Row]:
        with self._store.open_reader() as connection:
            return connection.execute(
                "SELECT number, json FROM events WHERE number > ? AND number < ? "
                "ORDER BY number LIMIT ?",
                [after_number, before_number, PAGE_SIZE],
            ).fetchall()
