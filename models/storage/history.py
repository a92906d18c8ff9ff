"""The bounded history of a model's changes, with undo and redo.

For each record that a change modified, `change_records` holds its `current` state and its
`previous` state and payload. Undo and redo are one operation: check that the records are still in
their `current` state, then swap the two.
"""

import time
import zlib
from collections import Counter
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, get_args

from pydantic import Field, TypeAdapter, ValidationError

from ...drivers.errors import InputError, NotFoundError
from .database import ModelDatabase, clip_id
from .records import PENDING_CHANGE, RecordKey, RecordKind, RecordState, RecordStore

MAX_CHANGES = 1000
MAX_HISTORY_BYTES = 256 << 20
"""Older changes are dropped beyond either limit. The latest is kept whatever its size."""
_MAX_TIME_S = 1e11
"""In the year 5138, which `datetime` can still represent."""


class ConflictError(InputError):
    """There is no change to undo or redo, or a later change modified the same records."""


@dataclass(frozen=True)
class Change:
    """One step in the history. The counts are of examples."""

    id: int
    time_s: Annotated[float, Field(ge=0, le=_MAX_TIME_S)]
    kind: str
    """The operation, such as `teach`, `forget`, `forget_class`, `move`, `rename` or `merge`."""
    labels: tuple[str, ...]
    """The classes that it modified."""
    added: int = 0
    removed: int = 0
    moved: int = 0
    updated: int = 0
    """Those whose group, image kind, lens or pose was corrected."""
    undone: bool = False


class RecordDelta(NamedTuple):
    """What a transaction did to one record. None stands for a record that does not exist."""

    key: RecordKey
    previous: RecordState | None
    current: RecordState | None


_CHANGE_ADAPTER = TypeAdapter(Change)
_RECORD = "change_id = ? AND kind = ? AND name = ?"


class History:
    """Call the methods that write inside a transaction."""

    def __init__(self, database: ModelDatabase) -> None:
        self._database, self._query = database, database.query
        self._records = RecordStore(database)

    def list_changes(self, limit: int = MAX_CHANGES) -> list[Change]:
        """Return up to `limit` changes, the most recently made, undone or redone first."""
        return self._select_changes("ORDER BY sequence DESC LIMIT ?", clip_id(limit))

    def get_change(self, change_id: int) -> Change:
        for change in self._select_changes("WHERE id = ?", clip_id(change_id)):
            return change
        raise NotFoundError(f"there is no change {change_id} in the history")

    def list_modified_settings(self, change_id: int | None, undo: bool) -> list[str]:
        """Return the keys of the settings that `revert_records` would modify."""
        sql = "SELECT name FROM change_records WHERE change_id = ? AND kind = 'setting'"
        change = self._find_reversible_change(change_id, undo)
        return [name for (name,) in self._query(sql, change.id)]

    def finalise_records(self) -> list[RecordDelta]:
        """Note the final state of the pending records, and return those that really changed."""
        deltas = []
        for key, previous, _ in self._list_deltas(PENDING_CHANGE):
            current = self._records.get_state(key)
            if current == previous:
                self._query(f"DELETE FROM change_records WHERE {_RECORD}", PENDING_CHANGE, *key)
                continue
            sql = f"UPDATE change_records SET current = ? WHERE {_RECORD}"
            self._query(sql, self._records.encode_state(current), PENDING_CHANGE, *key)
            deltas.append(RecordDelta(key, previous, current))
        return deltas

    def commit(self, kind: str, amend: int | None = None) -> Change:
        """Store the finalised records as a change.

        They are appended to the change `amend` if that is in effect and no other change has
        modified the same records since.
        """
        if amend is not None and self._can_amend(amend):
            change_id, kind = amend, self.get_change(amend).kind
            self._query(
                "UPDATE change_records AS old SET current = new.current, data = "
                "iif(old.previous IS NULL, NULL, coalesce(old.data, new.data)) "
                "FROM change_records AS new WHERE old.change_id = ? AND new.change_id = ? "
                "AND new.kind = old.kind AND new.name = old.name",
                amend,
                PENDING_CHANGE,
            )
        else:
            sql = "INSERT INTO changes VALUES (NULL, 0, 0, 0, '') RETURNING id"
            change_id = self._query(sql)[0][0]
        self._assign_pending_records(change_id)
        change = _summarise_change(change_id, kind, self._list_deltas(change_id))
        self._write_change(change)
        return change

    def revert_records(self, change_id: int | None, undo: bool) -> Change:
        """Undo or redo the records of a change; by default of the latest one that allows it.

        Follow it with `finalise_records` and `commit_reversal`. Raises `ConflictError`.
        """
        change = self._find_reversible_change(change_id, undo)
        deltas = []
        for delta in self._list_deltas(change.id):
            actual = self._records.get_state(delta.key)
            if actual == delta.current:
                deltas.append(delta)
            elif actual != delta.previous:
                raise self._make_conflict_error(change, delta.key)
        self._records.detach([delta.key for delta in deltas])
        # Deletions first, since they may free a content hash that another example then takes.
        for key, previous, current in sorted(deltas, key=lambda delta: bool(delta.previous)):
            payload = previous and self._read_payload(change, RecordDelta(key, previous, current))
            if previous and key.kind == "example":
                duplicate = self._records.find_example(previous.content_hash)
                if duplicate not in (None, key):
                    raise self._make_conflict_error(change, duplicate)
            self._records.put(key, previous, payload)
        self._records.delete_empty_classes()
        for key, previous, _ in deltas:
            if self._records.get_state(key) != previous:  # An asset whose class has no example.
                raise self._make_conflict_error(change, key)
        return replace(change, undone=undo)

    def commit_reversal(self, change: Change) -> None:
        """Replace the records of `change` with the finalised ones, which reverse it again."""
        self._query("DELETE FROM change_records WHERE change_id = ?", change.id)
        self._assign_pending_records(change.id)
        self._write_change(change)

    def purge(self) -> int:
        """Delete every change, with the deleted data that it holds. Return how many there were.

        Call it outside a transaction: it rewrites the file, so that no free page keeps that data.
        """
        with self._database.transaction():
            self._query("DELETE FROM change_records")
            change_count = len(self._query("DELETE FROM changes RETURNING id"))
        self._database.vacuum()
        return change_count

    def _select_changes(self, clause: str, *values: object) -> list[Change]:
        rows = self._query(f"SELECT id, undone, summary FROM changes {clause}", *values)
        try:
            return [
                replace(_CHANGE_ADAPTER.validate_json(summary), id=change_id, undone=bool(undone))
                for change_id, undone, summary in rows
            ]
        except ValidationError:
            raise self._database.make_corruption_error("its history is invalid") from None

    def _list_deltas(self, change_id: int) -> list[RecordDelta]:
        sql = "SELECT kind, name, previous, current FROM change_records WHERE change_id = ?"
        deltas = []
        for kind, name, *states in self._query(f"{sql} ORDER BY rowid", change_id):
            key = RecordKey(kind, name)
            previous, current = map(self._records.decode_state, states)
            if kind not in get_args(RecordKind) or (kind == "example" and not _is_row_id(name)):
                raise self._database.make_corruption_error("its history is invalid")
            deltas.append(RecordDelta(key, previous, current))
        return deltas

    def _read_payload(self, change: Change, delta: RecordDelta) -> bytes | None:
        """Return the payload of `delta.previous`; None if the record still has it, or has none."""
        key, previous, current = delta
        assert previous is not None
        if key.kind == "setting" or (
            key.kind == "example" and current and current.checksum == previous.checksum
        ):
            return None
        sql = f"SELECT data FROM change_records WHERE {_RECORD}"
        data = self._query(sql, change.id, *key)[0][0]
        if data is None or zlib.crc32(data) != previous.checksum:
            raise self._database.make_corruption_error(
                f"{key.kind} {key.name} in change {change.id} fails its checksum"
            )
        return data

    def _find_reversible_change(self, change_id: int | None, undo: bool) -> Change:
        if change_id is None:
            clause = "WHERE undone = ? ORDER BY sequence DESC LIMIT 1"
            for change in self._select_changes(clause, not undo):
                return change
            raise ConflictError(f"the history has no change to {'undo' if undo else 'redo'}")
        change = self.get_change(change_id)
        if change.undone == undo:
            raise ConflictError(f"change {change_id} is {'already' if undo else 'not'} undone")
        return change

    def _make_conflict_error(self, change: Change, key: RecordKey) -> ConflictError:
        subject = f"example {key.name}" if key.kind == "example" else f"{key.kind} {key.name!r}"
        problem = f"cannot {'redo' if change.undone else 'undo'} change {change.id}"
        for other in self._select_changes(
            "WHERE id != ? AND id IN (SELECT change_id FROM change_records "
            "WHERE kind = ? AND name = ?) AND sequence > (SELECT sequence FROM changes "
            "WHERE id = ?) ORDER BY undone, sequence DESC LIMIT 1",
            change.id,
            *key,
            change.id,
        ):
            return ConflictError(
                f"{problem}: it conflicts with change {other.id} ({other.kind}) over {subject}; "
                f"{'redo' if other.undone else 'undo'} that one first"
            )
        return ConflictError(f"{problem}: it conflicts with a later change over {subject}")

    def _can_amend(self, change_id: int) -> bool:
        if not self._query("SELECT 1 FROM changes WHERE id = ? AND NOT undone", clip_id(change_id)):
            return False
        states = {delta.key: delta.current for delta in self._list_deltas(change_id)}
        pending = self._list_deltas(PENDING_CHANGE)
        return all(states.get(delta.key, delta.previous) == delta.previous for delta in pending)

    def _assign_pending_records(self, change_id: int) -> None:
        sql = "UPDATE OR IGNORE change_records SET change_id = ? WHERE change_id = ?"
        self._query(sql, change_id, PENDING_CHANGE)
        self._query("DELETE FROM change_records WHERE change_id = ?", PENDING_CHANGE)

    def _write_change(self, change: Change) -> None:
        """Store `change` as the latest, and drop the oldest changes that exceed the limits."""
        self._query(
            "UPDATE changes SET sequence = (SELECT max(sequence) + 1 FROM changes), undone = ?, "
            "summary = ?, byte_count = (SELECT CAST(total(length(current)) + "
            "total(length(previous)) + total(length(data)) AS INTEGER) FROM change_records "
            "WHERE change_id = changes.id) WHERE id = ?",
            change.undone,
            _CHANGE_ADAPTER.dump_json(change, exclude_defaults=True).decode(),
            change.id,
        )
        for (expired_id,) in self._query(
            "SELECT id FROM (SELECT id, row_number() OVER latest AS rank, "
            "total(byte_count) OVER latest AS byte_total FROM changes "
            "WINDOW latest AS (ORDER BY sequence DESC)) WHERE rank > ? OR byte_total > ? "
            "EXCEPT SELECT ?",
            MAX_CHANGES,
            MAX_HISTORY_BYTES,
            change.id,
        ):
            self._query("DELETE FROM change_records WHERE change_id = ?", expired_id)
            self._query("DELETE FROM changes WHERE id = ?", expired_id)


def _is_row_id(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 19


def _summarise_change(change_id: int, kind: str, deltas: list[RecordDelta]) -> Change:
    counts: Counter[str] = Counter()
    labels: dict[str, None] = {}
    for key, previous, current in deltas:
        labels |= {state.label: None for state in (previous, current) if state and state.label}
        if key.kind != "example" or previous == current:
            continue
        if previous and current:
            counts["updated" if previous.label == current.label else "moved"] += 1
        else:
            counts["added" if current else "removed"] += 1
    return Change(change_id, time.time(), kind, tuple(labels), **counts, undone=False)
