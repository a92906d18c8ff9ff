"""The inbox's items, and the file in which they survive a restart."""

import json
import logging
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ...drivers import Frame, message
from ...drivers.errors import UnavailableError
from .database import StateDatabase

log = logging.getLogger(__name__)

ItemStatus = Literal["pending", "recognised", "taught", "dismissed"]
"""Only pending items are listed. The others are kept for a while, so that undo can return them."""


@dataclass(eq=False)
class InboxItem:
    """One view of an object, with the latest prediction for it."""

    id: int
    camera: str
    track: int
    time_s: float
    crop: bytes
    """A frame message. A view of the frame's arrays would keep the whole frame in memory."""
    signature: np.ndarray
    is_unknown: bool
    probabilities: dict[str, float]
    status: ItemStatus = "pending"
    status_time_s: float = 0.0
    example: tuple[str, int] | None = None
    """The label and id under which it was taught."""
    reviewed_revision: int | None = None
    """The revision that last classified this view, rather than its track. Not stored."""

    def decode_frame(self) -> Frame:
        return message.decode(self.crop)[0]


def _migrate_to_version_1(connection: sqlite3.Connection) -> None:
    connection.execute(
        "CREATE TABLE items (id INTEGER PRIMARY KEY, json TEXT NOT NULL, crop BLOB NOT NULL)"
    )


class InboxStore:
    """Creates its file on the first write. A failed write is logged: the items stay in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: StateDatabase | None = None
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        if self._database:
            self._database.close()

    def read_items(self) -> list[InboxItem]:
        """Return the stored items, oldest first."""
        if not self._path.exists():
            return []
        with self._open_database().begin_transaction() as connection:
            rows = connection.execute("SELECT id, json, crop FROM items ORDER BY id").fetchall()
        try:
            return [_decode_item(*row) for row in rows]
        except (ValueError, TypeError, KeyError) as error:
            raise UnavailableError(f"the inbox file {self._path} is damaged: {error}") from None

    def write_items(self, items: Iterable[InboxItem], deleted_ids: Iterable[int]) -> None:
        """Insert or update `items`, then delete `deleted_ids`, atomically."""
        if self._is_closed:  # A camera's last result can arrive after it has stopped.
            return
        try:
            with self._open_database().begin_transaction() as connection:
                connection.executemany(
                    "REPLACE INTO items VALUES (?, ?, ?)", map(_encode_item, items)
                )
                connection.executemany(
                    "DELETE FROM items WHERE id = ?", [(item_id,) for item_id in deleted_ids]
                )
        except UnavailableError as error:
            log.warning("the inbox will not survive a restart: %s", error)

    def _open_database(self) -> StateDatabase:
        self._database = self._database or StateDatabase(self._path, [_migrate_to_version_1])
        return self._database


def _encode_item(item: InboxItem) -> tuple[int, str, bytes]:
    fields = vars(item) | {"signature": item.signature.tolist()}
    del fields["reviewed_revision"]
    item_id, crop = fields.pop("id"), fields.pop("crop")
    return item_id, json.dumps(fields), crop


def _decode_item(item_id: int, text: str, crop: bytes) -> InboxItem:
    fields = json.loads(text)
    fields["signature"] = np.array(fields["signature"], np.float32)
    fields["example"] = fields["example"] and tuple(fields["example"])
    return InboxItem(id=item_id, crop=crop, **fields)
