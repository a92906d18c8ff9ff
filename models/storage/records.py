"""A model's source data as keyed records: examples, meshes, grasps and settings.

A record is a small `RecordState` and, except for a setting, a binary payload. Every write first
saves the record's previous value in `change_records` under `PENDING_CHANGE`, so no code path can
change a model without the history knowing.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from ...drivers import ImageKind
from .database import ModelDatabase, clip_id

PENDING_CHANGE = 0
"""The `change_id` of the records that the open transaction has modified."""

AssetKind = Literal["mesh", "grasp"]
RecordKind = Literal["example", "setting", AssetKind]


class RecordKey(NamedTuple):
    kind: RecordKind
    name: str
    """An example's id in decimal, an asset's class label, or a setting's key."""

    @classmethod
    def from_example_id(cls, example_id: int) -> "RecordKey":
        return cls("example", str(example_id))


@dataclass(frozen=True)
class RecordState:
    """All of a record but its payload. Fields that its kind lacks keep their defaults."""

    label: str = ""
    class_id: Annotated[int, Field(ge=1, lt=2**53)] | None = field(default=None, compare=False)
    """The id that the class gets if it must be recreated, so that its fit stays valid."""
    checksum: int = 0
    """CRC-32 of the payload."""
    group: str | None = None
    camera: str | None = None
    time_s: float | None = None
    image_kind: ImageKind | None = None
    content_hash: Annotated[str, Field(pattern="^([0-9a-f]{2})*$")] = ""
    """In hexadecimal."""
    pose: str | None = None
    """As JSON."""
    value: str | float | None = None
    """A setting's."""


_STATE_ADAPTER = TypeAdapter[RecordState | None](RecordState | None)
_PENDING_RECORD = f"change_id = {PENDING_CHANGE} AND kind = ? AND name = ?"
_ASSET = "kind = ? AND class_id = (SELECT id FROM classes WHERE label = ?)"
_SELECT_ASSET_DATA = f"SELECT data FROM class_assets WHERE {_ASSET}"


class RecordStore:
    """Call the methods that write inside a transaction, and end it with `History.commit`."""

    def __init__(self, database: ModelDatabase) -> None:
        self._database, self._query = database, database.query

    def encode_state(self, state: RecordState | None) -> str | None:
        return state and _STATE_ADAPTER.dump_json(state, exclude_defaults=True).decode()

    def decode_state(self, text: str | None) -> RecordState | None:
        try:
            return None if text is None else _STATE_ADAPTER.validate_json(text)
        except ValidationError:
            raise self._database.make_corruption_error("its history is invalid") from None

    def list_keys(self, label: str | None = None) -> list[RecordKey]:
        """Return the keys of the examples, then the assets, of class `label` or of all classes."""
        join = "JOIN classes ON class_id = classes.id" + (" WHERE label = ?" if label else "")
        values = [label] if label else []
        examples = self._query(f"SELECT examples.id FROM examples {join} ORDER BY 1", *values)
        assets = self._query(f"SELECT kind, label FROM class_assets {join} ORDER BY 2, 1", *values)
        return [RecordKey.from_example_id(i) for (i,) in examples] + [RecordKey(*a) for a in assets]

    def get_state(self, key: RecordKey) -> RecordState | None:
        """Return None if the record does not exist."""
        if key.kind == "setting":
            value = self._database.get_setting(key.name)
            return None if value is None else RecordState(value=value)
        if key.kind == "example":
            rows = self._query(
                "SELECT label, class_id, checksum, take, camera, time_s, image_kind, "
                "lower(hex(content_hash)), pose FROM examples "
                "JOIN classes ON class_id = classes.id "
                "LEFT JOIN example_poses ON example_id = examples.id WHERE examples.id = ?",
                clip_id(int(key.name)),
            )
        else:
            sql = f"SELECT ?, class_id, checksum FROM class_assets WHERE {_ASSET}"
            rows = self._query(sql, key.name, *key)
        return RecordState(*rows[0]) if rows else None

    def read_payload(self, key: RecordKey) -> bytes | None:
        """Return an example's frame message or an asset's data, verified; None if there is none."""
        if key.kind == "example":
            rows = self._query("SELECT checksum, frame FROM examples WHERE id = ?", int(key.name))
        else:
            rows = self._query(f"SELECT checksum, data FROM class_assets WHERE {_ASSET}", *key)
        if rows and zlib.crc32(rows[0][1]) != rows[0][0]:
            raise self._database.make_corruption_error(f"{key.kind} {key.name} fails its checksum")
        return rows[0][1] if rows else None

    def find_example(self, content_hash: str) -> RecordKey | None:
        sql = "SELECT id FROM examples WHERE content_hash = ?"
        rows = self._query(sql, bytes.fromhex(content_hash))
        return RecordKey.from_example_id(rows[0][0]) if rows else None

    def allocate_example_key(self) -> RecordKey:
        """Return a key that no example has had, including those that only the history holds."""
        sql = "SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name = 'examples'"
        return RecordKey.from_example_id(self._query(sql)[0][0])

    def put(self, key: RecordKey, state: RecordState | None, payload: bytes | None = None) -> None:
        """Create, update or, if `state` is None, delete a record.

        Without `payload`, an existing example keeps its frame. An asset always needs one.
        """
        self.track([key])
        if key.kind == "setting":
            self._query("DELETE FROM settings WHERE key = ?", key.name)
            if state and state.value is not None:
                self._database.set_settings(**{key.name: state.value})
        elif key.kind == "example":
            self._put_example(key, state, payload)
        else:
            self._save_payload(key, _SELECT_ASSET_DATA, *key)
            self._query(f"DELETE FROM class_assets WHERE {_ASSET}", *key)
            if state:
                values = self._ensure_class(state), key.kind, state.checksum, payload
                self._query("INSERT INTO class_assets VALUES (?, ?, ?, ?)", *values)

    def track(self, keys: Iterable[RecordKey]) -> None:
        """Save the state of each record that this transaction has not modified yet."""
        for key in keys:
            if not self._query(f"SELECT 1 FROM change_records WHERE {_PENDING_RECORD}", *key):
                values = PENDING_CHANGE, *key, self.encode_state(self.get_state(key))
                self._query("INSERT INTO change_records VALUES (?, ?, ?, NULL, ?, NULL)", *values)

    def detach(self, keys: list[RecordKey]) -> None:
        """Take records out of their classes, before a `put` for each of them.

        A class that is left with nothing frees its label and id, so that moving a whole class to
        another label keeps its id. Examples keep their frames and descriptors; assets are deleted.
        """
        self.track(keys)
        for key in keys:
            if key.kind == "example":
                self._query("UPDATE examples SET class_id = 0 WHERE id = ?", int(key.name))
            else:
                self.put(key, None)
        self._query(
            "DELETE FROM classes WHERE id NOT IN "
            "(SELECT class_id FROM examples UNION SELECT class_id FROM class_assets)"
        )

    def rename_class(self, old: str, new: str) -> None:
        """Give a class a label that no other has. Its id stays, and no frame is rewritten."""
        keys = self.list_keys(old)
        asset_keys = [key for key in keys if key.kind != "example"]
        self.track(keys + [key._replace(name=new) for key in asset_keys])
        for key in asset_keys:
            self._save_payload(key, _SELECT_ASSET_DATA, *key)
        self._query("UPDATE classes SET label = ? WHERE label = ?", new, old)

    def delete_empty_classes(self) -> None:
        """Delete the classes that have no example, with their assets."""
        is_empty = "NOT EXISTS (SELECT 1 FROM examples WHERE class_id = classes.id)"
        for (label,) in self._query(f"SELECT label FROM classes WHERE {is_empty}"):
            for key in self.list_keys(label):
                self.put(key, None)
        self._query(f"DELETE FROM classes WHERE {is_empty}")

    def _put_example(self, key: RecordKey, state: RecordState | None, frame: bytes | None) -> None:
        example_id = int(key.name)
        self._query("DELETE FROM example_poses WHERE example_id = ?", example_id)
        if state is None or frame is not None:
            self._save_payload(key, "SELECT frame FROM examples WHERE id = ?", example_id)
            self._query("DELETE FROM examples WHERE id = ?", example_id)
            self._query("DELETE FROM caches WHERE owner = ?", example_id)
        if state is None:
            return
        values = self._ensure_class(state), state.group, state.camera, state.time_s
        if frame is None:
            sql = "UPDATE examples SET class_id = ?, take = ?, camera = ?, time_s = ? WHERE id = ?"
            self._query(sql, *values, example_id)
        else:
            content = state.image_kind, bytes.fromhex(state.content_hash), state.checksum, frame
            sql = "INSERT INTO examples VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
            self._query(sql, example_id, *values, *content)
        if state.pose is not None:
            self._query("INSERT INTO example_poses VALUES (?, ?)", example_id, state.pose)

    def _save_payload(self, key: RecordKey, select_payload: str, *values: object) -> None:
        """Copy the payload that a tracked record had before this transaction into the history."""
        self._query(
            f"UPDATE change_records SET data = ({select_payload}) "
            f"WHERE {_PENDING_RECORD} AND previous IS NOT NULL AND data IS NULL",
            *values,
            *key,
        )

    def _ensure_class(self, state: RecordState) -> int:
        """Return the id of the class `state.label`, which is created if necessary."""
        if rows := self._query("SELECT id FROM classes WHERE label = ?", state.label):
            return rows[0][0]
        is_taken = self._query("SELECT 1 FROM classes WHERE id = ?", state.class_id)
        sql = "INSERT INTO classes VALUES (?, ?) RETURNING id"
        return self._query(sql, None if is_taken else state.class_id, state.label)[0][0]
