"""A camera's persistent values: counters, layout overrides, the empty scene and cursors."""

import json
import sqlite3
from pathlib import Path
from typing import Any, Self

from .database import StateDatabase
from .state_migrations import MIGRATIONS

_ID_BLOCK_SIZE = 10_000


class CameraStateStore(StateDatabase):
    """Values by name, beside the tables of the `EventLog`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, MIGRATIONS)

    def get_value(self, name: str) -> Any:
        """Return the bytes or JSON value stored under `name`, or None."""
        with self.begin_transaction() as connection:
            row = connection.execute("SELECT value FROM kept WHERE name = ?", [name]).fetchone()
        return row and (row[0] if isinstance(row[0], bytes) else json.loads(row[0]))

    def set_values(self, values: dict[str, Any], durable: bool = True) -> None:
        """Store bytes or JSON values by name, atomically."""
        with self.begin_transaction(durable) as connection:
            write_values(connection, values)


def write_values(connection: sqlite3.Connection, values: dict[str, Any]) -> None:
    """Store values within a transaction of a `CameraStateStore`."""
    rows = [
        (name, value if isinstance(value, bytes) else json.dumps(value))
        for name, value in values.items()
    ]
    connection.executemany("REPLACE INTO kept VALUES (?, ?)", rows)


class PersistentCounter:
    """Yields ids from 1 that never repeat: a block is reserved on disk before it is used."""

    def __init__(self, store: CameraStateStore, name: str) -> None:
        self._store, self._name = store, name
        self.last: int = store.get_value(name) or 0
        self._last_reserved = self.last

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        self.reserve_ids()
        self.last += 1
        return self.last

    def reserve_ids(self, id_count: int = 1) -> None:
        if self.last + id_count > self._last_reserved:
            self._set_reservation(self.last + _ID_BLOCK_SIZE)

    def release_ids(self) -> None:
        """Release the unused ids, so that a clean restart leaves no gap."""
        self._set_reservation(self.last)

    def _set_reservation(self, last_reserved: int) -> None:
        self._store.set_values({self._name: last_reserved})
        self._last_reserved = last_reserved
