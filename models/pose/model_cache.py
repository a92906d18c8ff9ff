"""Object models by label, built on first use and rebuilt when their class changes."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from ...drivers import Frame
from ...drivers.errors import NotFoundError
from ..mesh import Mesh
from ..mesh.views import MESH_GROUP
from ..scene.geometry import Pose
from .model_builder import TaughtView, build_object_model
from .object_model import ObjectModel

MAX_VIEW_COUNT = 24
"""Of a class's examples, evenly spaced; more add build time but little surface."""
_MAX_CACHED_CLASS_COUNT = 128
"""About 2 MB each."""


class StoredExample(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def group(self) -> str | None: ...
    @property
    def pose(self) -> Pose | None: ...


class ClassStore(Protocol):
    """The part of a `Model` that pose estimation reads."""

    @property
    def revision(self) -> int: ...
    def list_labels(self) -> Sequence[str]: ...
    def get_class_fingerprint(self, label: str) -> str: ...
    def has_mesh(self, label: str) -> bool: ...
    def get_mesh(self, label: str) -> Mesh | None: ...
    def get_grasp(self, label: str) -> Pose | None: ...
    def list_examples(self, label: str) -> Sequence[StoredExample]: ...
    def get_example_frame(self, example_id: int) -> Frame: ...


@dataclass(eq=False)
class ClassGeometry:
    model: ObjectModel | None
    grasp: Pose | None
    fingerprint: str
    revision: int
    """The latest revision at which `fingerprint` was checked."""
    is_outdated: bool = False
    """Whether the class's present model is still being built."""


class _ClassFlags(NamedTuple):
    has_mesh: bool
    is_rendered_only: bool


class ObjectModelCache:
    """A thread-safe LRU cache over a `ClassStore`."""

    def __init__(self, store: ClassStore) -> None:
        self._store = store
        self._entries: OrderedDict[str, ClassGeometry] = OrderedDict()
        self._entries_lock, self._build_lock = threading.Lock(), threading.Lock()
        self._flags: tuple[int, dict[str, _ClassFlags]] = -1, {}
        self._builder = ThreadPoolExecutor(1, "object models")
        self._builds: dict[str, Future[None]] = {}

    def get_geometry(self, label: str, blocking: bool = True) -> ClassGeometry:
        """Return the class's model and grasp; both are None for a class that does not exist.

        Building a model takes up to seconds. Without `blocking`, that runs in the background, and
        meanwhile the result is the previous model, if any, with `is_outdated` set.
        """
        revision = self._store.revision
        entry = self._get_entry(label)
        if entry is not None and entry.revision == revision:
            return entry
        try:
            fingerprint = self._store.get_class_fingerprint(label)
            if entry is None or entry.fingerprint != fingerprint:
                if not blocking:
                    self._schedule_build(label)
                    entry = entry or ClassGeometry(None, None, "", revision)
                    return replace(entry, grasp=None, is_outdated=True)
                entry = self._build_entry(label, fingerprint, revision)
        except NotFoundError:  # The class or one of its examples was deleted meanwhile.
            return ClassGeometry(None, None, "", revision)
        entry.revision = revision
        return entry

    def has_mesh(self, label: str) -> bool:
        """Answer without building the class's model."""
        return self._get_flags(label).has_mesh

    def is_rendered_only(self, label: str) -> bool:
        """Whether the class is known from its mesh alone, with no real view."""
        return self._get_flags(label).is_rendered_only

    def _get_flags(self, label: str) -> _ClassFlags:
        revision, flags = self._flags
        if revision != self._store.revision:
            revision, flags = self._flags = self._store.revision, {}
        if label not in flags:
            try:
                groups = {example.group for example in self._store.list_examples(label)}
                flags[label] = _ClassFlags(self._store.has_mesh(label), groups == {MESH_GROUP})
            except NotFoundError:
                return _ClassFlags(False, False)
        return flags[label]

    def _get_entry(self, label: str) -> ClassGeometry | None:
        with self._entries_lock:
            if label in self._entries:
                self._entries.move_to_end(label)
            return self._entries.get(label)

    def _schedule_build(self, label: str) -> None:
        """Queue a build unless one is pending. Raises the error of a previous one that failed."""
        with self._entries_lock:
            previous = self._builds.get(label)
            if previous is None or previous.done():
                self._builds[label] = self._builder.submit(self._build_in_background, label)
        if previous is not None and previous.done():
            previous.result()

    def _build_in_background(self, label: str) -> None:
        self.get_geometry(label)
        with self._entries_lock:
            del self._builds[label]

    def _build_entry(self, label: str, fingerprint: str, revision: int) -> ClassGeometry:
        store = self._store
        with self._build_lock:
            entry = self._get_entry(label)
            if entry is not None and entry.fingerprint == fingerprint:
                return entry
            mesh = store.get_mesh(label)
            examples = [
                e for e in store.list_examples(label) if mesh is None or e.group != MESH_GROUP
            ]
            indices = np.linspace(0, len(examples) - 1, min(len(examples), MAX_VIEW_COUNT))
            examples = [examples[round(index)] for index in indices]
            views = [
                TaughtView(store.get_example_frame(example.id), example.pose)
                for example in examples
            ]
            model = build_object_model(mesh, views)
            entry = ClassGeometry(model, store.get_grasp(label), fingerprint, revision)
            labels = set(store.list_labels())
            with self._entries_lock:
                for deleted_label in self._entries.keys() - labels:
                    del self._entries[deleted_label]
                self._entries[label] = entry
                if len(self._entries) > _MAX_CACHED_CLASS_COUNT:
                    self._entries.popitem(last=False)
            return entry
