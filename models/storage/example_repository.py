"""The classes of a model file, with their examples, meshes and grasps."""

import hashlib
import json
import math
import time
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

from ...drivers import Frame, ImageKind, message
from ...drivers.errors import InputError, NotFoundError, TooLargeError
from ..region import Region
from ..scene.geometry import Pose
from .database import ModelDatabase
from .history import Change, History
from .records import PENDING_CHANGE, AssetKind, RecordKey, RecordState, RecordStore

MAX_CLASSES = 2000
MAX_EXAMPLES = 50_000
MAX_LABEL_LENGTH = 100
_MAX_TEXT_LENGTH = 255
_MAX_DISTANCE_M = 100


class Lesson(NamedTuple):
    """One view to teach. Without a region: the frame's mask, its box or its salient object."""

    label: str
    frame: Frame
    region: Region | None = None
    group: str | None = None
    """The instance or recording. Cross-validation keeps a group's examples in one fold."""
    camera: str | None = None
    pose: Pose | None = None
    """From the object's axes to the camera's, if it is known."""


class TeachResult(NamedTuple):
    id: int
    added: bool
    """False if the model already had this content, in this class or another."""
    moved_from: str | None = None
    """The class that had this content, if it was another."""
    updated: bool = False
    """Whether the stored example's group, camera, image kind, lens or pose was replaced."""


@dataclass(frozen=True)
class ExampleInfo:
    id: int
    label: str
    group: str | None
    camera: str | None
    time_s: float | None
    image_kind: ImageKind | None
    pose: Pose | None = None
    """From the object's axes to the camera's."""


@dataclass
class PendingChange:
    """The handle of a change that is being made."""

    result: Change | None = None
    """Set when the change is complete. It stays None if nothing was modified."""

    @property
    def id(self) -> int | None:
        return self.result.id if self.result else None


def normalise_label(label: str) -> str:
    """Return `label` stripped and in Unicode NFC: macOS file names decompose accents."""
    label = unicodedata.normalize("NFC", label).strip()
    if label in ("", ".", ".."):
        raise InputError(f"{label!r} cannot be a label")
    if len(label) > MAX_LABEL_LENGTH:
        raise InputError(f"a label has at most {MAX_LABEL_LENGTH} characters, not {len(label)}")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in label):
        raise InputError(f"the label {label!r} has a control character or is not valid Unicode")
    return label


def encode_pose(pose: Pose) -> str:
    return json.dumps([pose.rotation.tolist(), pose.translation_m.tolist(), pose.name])


class ExampleRepository:
    """Call the methods that write inside `record_change`, and that inside a transaction."""

    def __init__(self, database: ModelDatabase) -> None:
        self.database, self._query = database, database.query
        self.records, self.history = RecordStore(database), History(database)
        self.has_changes = False
        """Whether the last change modified any record."""
        self.stale_example_ids: set[int] = set()
        """The examples to which the last change gave another frame or group."""

    @contextmanager
    def record_change(self, kind: str, amend: int | None = None) -> Iterator[PendingChange]:
        """Store the block's writes as one change in the history. See `History.commit`."""
        pending = PendingChange()
        yield pending
        self._finalise_change()
        if self.has_changes:
            pending.result = self.history.commit(kind, amend)

    def revert_change(self, change_id: int | None, undo: bool) -> Change:
        """Undo or redo a change. See `History.revert_records`."""
        change = self.history.revert_records(change_id, undo)
        self._finalise_change()
        self.validate_rows()
        self.history.commit_reversal(change)
        return change

    def add_example(self, lesson: Lesson, cutout: Frame) -> TeachResult:
        """Store an example. Content that is stored already keeps its id, and is corrected.

        The lesson's label and image kind replace the stored ones, and so do its lens, group, camera
        and pose unless they are None.
        """
        if lesson.pose and (distance_m := math.hypot(*lesson.pose.translation_m)) > _MAX_DISTANCE_M:
            raise InputError(
                f"the pose's translation_m puts the object {distance_m:g} m from the camera; "
                f"expected at most {_MAX_DISTANCE_M} m. Is it in millimetres?"
            )
        state = RecordState(
            label=normalise_label(lesson.label),
            group=_normalise_text("group", lesson.group),
            camera=_normalise_text("camera", lesson.camera),
            time_s=time.time() if cutout.time_s is None else cutout.time_s,
            image_kind=cutout.image_kind,
            content_hash=_compute_content_hash(cutout),
            pose=lesson.pose and encode_pose(lesson.pose),
        )
        if key := self.records.find_example(state.content_hash):
            return self._correct_example(int(key.name), state, cutout)
        key, data = self.records.allocate_example_key(), _encode_frame(cutout)
        self.records.put(key, replace(state, checksum=zlib.crc32(data)), data)
        return TeachResult(int(key.name), added=True)

    def move_example(self, example_id: int, label: str) -> None:
        """Move an example. Its pose is cleared, since that refers to its old class's axes."""
        state, label = self._get_example_state(example_id), normalise_label(label)
        if label != state.label:
            moved = replace(state, label=label, class_id=None, pose=None)
            self.records.put(RecordKey.from_example_id(example_id), moved)

    def remove_example(self, example_id: int) -> None:
        self._get_example_state(example_id)
        self.records.put(RecordKey.from_example_id(example_id), None)

    def remove_class(self, label: str) -> None:
        for key in self.records.list_keys(self._require_class(label)):
            self.records.put(key, None)

    def rename_class(self, old: str, new: str) -> None:
        old, new = self._require_class(old), normalise_label(new)
        if new != old and self.has_class(new):
            raise InputError(f"there is already a class {new!r}: move the examples to merge them")
        self.records.rename_class(old, new)

    def read_asset(self, label: str, kind: AssetKind) -> bytes | None:
        return self.records.read_payload(RecordKey(kind, self._require_class(label)))

    def count_meshes(self) -> int:
        return self._query("SELECT count(*) FROM class_assets WHERE kind = 'mesh'")[0][0]

    def write_asset(self, label: str, kind: AssetKind, data: bytes | None) -> None:
        """Set a class's mesh or grasp or, if `data` is None, remove it."""
        label = self._require_class(label)
        state = None if data is None else RecordState(label, checksum=zlib.crc32(data))
        self.records.put(RecordKey(kind, label), state, data)

    def write_setting(self, key: str, value: str | float | None) -> None:
        """Set a setting undoably or, if `value` is None, remove it."""
        state = None if value is None else RecordState(value=value)
        self.records.put(RecordKey("setting", key), state)

    def decode_pose(self, text: str | bytes) -> Pose:
        try:
            return Pose(*json.loads(text))
        except (TypeError, ValueError, RecursionError):
            raise self.database.make_corruption_error("it has an invalid pose") from None

    def list_examples(self, label: str) -> list[ExampleInfo]:
        label = self._require_class(label)
        rows = self._query(
            "SELECT examples.id, label, take, camera, time_s, image_kind, pose FROM examples "
            "JOIN classes ON class_id = classes.id "
            "LEFT JOIN example_poses ON example_id = examples.id WHERE label = ? ORDER BY 1",
            label,
        )
        return [
            ExampleInfo(*fields, pose=None if pose is None else self.decode_pose(pose))
            for *fields, pose in rows
        ]

    def has_class(self, label: str) -> bool:
        return bool(self._query("SELECT 1 FROM classes WHERE label = ?", label))

    def has_example(self, label: str, example_id: int) -> bool:
        state = self.records.get_state(RecordKey.from_example_id(example_id))
        return self._require_class(label) == (state and state.label)

    def list_members(self) -> dict[tuple[int, str], list[int]]:
        """Return the ids of each class's examples, by the class's id and label."""
        members: dict[tuple[int, str], list[int]] = {}
        for class_id, label, example_id in self._query(
            "SELECT class_id, label, examples.id FROM examples "
            "JOIN classes ON class_id = classes.id ORDER BY class_id, examples.id"
        ):
            members.setdefault((class_id, label), []).append(example_id)
        return members

    def get_groups(self, example_ids: Sequence[int]) -> dict[int, str | None]:
        sql = "SELECT id, take FROM examples WHERE id IN (SELECT value FROM json_each(?))"
        return dict(self._query(sql, json.dumps(example_ids)))

    def compute_class_fingerprint(self, label: str) -> str:
        """Return a hash of the class's examples, poses, mesh and grasp."""
        keys = self.records.list_keys(self._require_class(label))
        records = [(key, self.records.get_state(key)) for key in keys]
        return hashlib.sha256(repr(records).encode()).hexdigest()[:16]

    def check_limits(self) -> None:
        for table, limit in (("classes", MAX_CLASSES), ("examples", MAX_EXAMPLES)):
            if self._query(f"SELECT count(*) FROM {table}")[0][0] > limit:
                raise TooLargeError(f"a model holds at most {limit:,} {table}")

    def validate_rows(self) -> None:
        """Raise `InputError` if a row has values that this class never writes."""
        invalid_rows = (
            "SELECT 1 FROM examples WHERE id < 1 OR class_id NOT IN (SELECT id FROM classes) "
            "OR abs(time_s) > 1e300 OR length(take) > ?1 OR length(camera) > ?1 "
            "OR image_kind NOT IN (?2, ?3, ?4) "
            "UNION SELECT 1 FROM classes WHERE id < 1 "
            "UNION SELECT 1 FROM class_assets WHERE kind NOT IN (?5, ?6) "
            "UNION SELECT 1 FROM settings WHERE key = 'network' AND typeof(value) != 'blob' "
            f"UNION SELECT 1 FROM changes WHERE id <= {PENDING_CHANGE}"
        )
        if self._query(invalid_rows, _MAX_TEXT_LENGTH, *get_args(ImageKind), *get_args(AssetKind)):
            raise self.database.make_corruption_error("it has a row with invalid values")
        for (label,) in self._query("SELECT label FROM classes"):
            with suppress(InputError):
                if normalise_label(label) == label:
                    continue
            raise self.database.make_corruption_error(
                f"{label[:MAX_LABEL_LENGTH]!r} cannot be a label"
            )

    def _finalise_change(self) -> None:
        """Delete empty classes and outdated class caches, and enforce the limits."""
        self.records.delete_empty_classes()
        self.check_limits()
        deltas = self.history.finalise_records()
        self.has_changes = bool(deltas)
        self.stale_example_ids = {
            int(key.name)
            for key, old, new in deltas
            if key.kind == "example" and old and new
            if (old.checksum, old.group) != (new.checksum, new.group)
        }
        for class_id in {s.class_id for _, *states in deltas for s in states if s and s.class_id}:
            self._query("DELETE FROM caches WHERE owner = ?", -class_id)

    def _correct_example(self, example_id: int, given: RecordState, cutout: Frame) -> TeachResult:
        stored = self._get_example_state(example_id)
        stored_lens = self.database.read_frame(example_id).lens
        is_moved = given.label != stored.label
        data = None
        if cutout.lens not in (None, stored_lens) or given.image_kind != stored.image_kind:
            data = _encode_frame(replace(cutout, lens=cutout.lens or stored_lens))
        unchanged = (
            replace(stored, label=given.label, class_id=None, pose=None) if is_moved else stored
        )
        state = replace(
            unchanged,
            checksum=stored.checksum if data is None else zlib.crc32(data),
            group=given.group or stored.group,
            camera=given.camera or stored.camera,
            image_kind=given.image_kind,
            pose=given.pose or unchanged.pose,
        )
        if state != stored:
            self.records.put(RecordKey.from_example_id(example_id), state, data)
        return TeachResult(
            example_id, False, stored.label if is_moved else None, state != unchanged
        )

    def _require_class(self, label: str) -> str:
        """Return `label` normalised, or raise `NotFoundError`."""
        label = normalise_label(label)
        if not self.has_class(label):
            raise NotFoundError(f"there is no class {label!r}")
        return label

    def _get_example_state(self, example_id: int) -> RecordState:
        if state := self.records.get_state(RecordKey.from_example_id(example_id)):
            return state
        raise NotFoundError(f"there is no example {example_id}")


def _normalise_text(name: str, text: str | None) -> str | None:
    if text is not None and len(text) > _MAX_TEXT_LENGTH:
        raise InputError(f"{name} has {len(text)} characters; expected at most {_MAX_TEXT_LENGTH}")
    return text and text.encode(errors="replace").decode()


def _encode_frame(cutout: Frame) -> bytes:
    # The name is a path on the user's machine, which a shared model must not disclose.
    return message.encode(replace(cutout, name="", assumed=()), compress=True)


def _compute_content_hash(cutout: Frame) -> str:
    digest = hashlib.sha256(repr(cutout.shape).encode())
    for layer in (cutout.depth_m, cutout.image, cutout.mask):
        if layer is not None:
            digest.update(layer.tobytes())
    return digest.hexdigest()
