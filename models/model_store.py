"""`ModelStore`: reading, editing, undoing and exporting the content of an open model."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

from ..drivers import Frame
from .backbones import weights
from .fitting.class_statistics import ClassInfo, compute_class_statistics
from .mesh import Mesh
from .mesh.views import MESH_GROUP
from .progress import Progress
from .results import validate_strictness
from .scene.geometry import Pose
from .snapshot import ModelSnapshot
from .storage.change_coordinator import ChangeCoordinator
from .storage.database import ModelDatabase
from .storage.example_repository import (
    ExampleInfo,
    ExampleRepository,
    PendingChange,
    encode_pose,
)
from .storage.history import MAX_CHANGES, Change
from .storage.snapshot_manager import SnapshotManager
from .storage.transfer import MergeResult, merge_records


class ModelStore:
    """The base of `Model`: every operation that involves no frame from a camera."""

    def __init__(
        self, database: ModelDatabase, snapshots: SnapshotManager, progress: Progress
    ) -> None:
        self._database, self._progress = database, progress
        self._changes = ChangeCoordinator(database, snapshots, progress)
        self._repository = ExampleRepository(database)

    def close(self) -> None:
        self._changes.stop()
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def path(self) -> Path:
        return self._database.path

    @property
    def revision(self) -> int:
        """Rises with every change and every refit."""
        return self._snapshot.number

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self._snapshot.config.channels)

    @property
    def fusion(self) -> str:
        return self._snapshot.config.fusion.name

    @property
    def strictness(self) -> float:
        """Between 0 and 1; higher answers unknown more often."""
        return self._snapshot.strictness

    @property
    def is_empty(self) -> bool:
        """Whether it has no class, and so answers unknown for everything."""
        return not self._snapshot.classes

    def forget(self, example_id: int) -> None:
        with self._changes.begin_change("forget") as (repository, _):
            repository.remove_example(example_id)

    def forget_class(self, label: str) -> None:
        with self._changes.begin_change("forget_class") as (repository, _):
            repository.remove_class(label)

    def rename(self, old: str, new: str) -> None:
        with self._changes.begin_change("rename") as (repository, _):
            repository.rename_class(old, new)

    def relabel(self, example_id: int, label: str) -> None:
        """Move an example to another class, which need not exist yet."""
        with self._changes.begin_change("move") as (repository, _):
            repository.move_example(example_id, label)

    def has_mesh(self, label: str) -> bool:
        return self._repository.read_asset(label, "mesh") is not None

    def get_mesh(self, label: str) -> Mesh | None:
        data = self._repository.read_asset(label, "mesh")
        return None if data is None else Mesh.from_bytes(data)

    def set_mesh(self, label: str, mesh: Mesh | None) -> None:
        """Set an existing class's mesh or, with None, remove it. It adds no examples."""
        with self._changes.begin_change("set_mesh") as (repository, _):
            repository.write_asset(label, "mesh", None if mesh is None else mesh.to_bytes())

    def forget_mesh(self, label: str) -> None:
        """Remove a class's mesh, and the examples that were rendered from it."""
        with self._changes.begin_change("forget_mesh") as (repository, _):
            self.set_mesh(label, None)
            for example in repository.list_examples(label):
                if example.group == MESH_GROUP:
                    repository.remove_example(example.id)

    def get_grasp(self, label: str) -> Pose | None:
        """Return the class's grasp, from the gripper's axes to the object's."""
        data = self._repository.read_asset(label, "grasp")
        return None if data is None else self._repository.decode_pose(data)

    def set_grasp(self, label: str, grasp: Pose | None) -> None:
        """Set an existing class's grasp or, with None, remove it."""
        with self._changes.begin_change("set_grasp") as (repository, _):
            repository.write_asset(label, "grasp", grasp and encode_pose(grasp).encode())

    def set_strictness(self, strictness: float) -> None:
        with self._changes.begin_change("set_strictness") as (repository, _):
            repository.write_setting("strictness", validate_strictness(strictness))

    def merge(self, other_path: str | os.PathLike[str]) -> MergeResult:
        """Add the examples, meshes and grasps of another model file, as one change, and fit.

        Where the two disagree, this model's label or grasp is kept and the result says so.
        """
        with (
            closing(ModelDatabase(Path(other_path), create=False, read_only=True)) as source,
            self._changes.begin_change("merge", refit=True) as (repository, _),
        ):
            return merge_records(repository, source, self._progress)

    def replace_with(self, other_path: str | os.PathLike[str]) -> Change | None:
        """Take the content and settings of another model file, atomically and undoably.

        Answers come from the old content until the new one is fitted. Return the change.
        """
        with closing(ModelDatabase(Path(other_path), create=False, read_only=True)) as source:
            return self._changes.replace_content(source)

    @contextmanager
    def record_change(
        self, kind: str, amend: int | None = None, refit: bool = False
    ) -> Iterator[PendingChange]:
        """Make this thread's calls in the block one atomic change, which one `undo` reverts.

        `kind` names it in the history. With `amend`, the id of an earlier change, it is appended
        to that one. With `refit`, the model is fitted before the block ends instead of in the
        background. Answers and the handle's `id` reflect the change once the block has ended.
        """
        with self._changes.begin_change(kind, amend, refit) as (_, pending):
            yield pending

    def list_changes(self, limit: int = MAX_CHANGES) -> list[Change]:
        """Return the history, the latest change first."""
        return self._repository.history.list_changes(limit)

    def undo(self, change_id: int | None = None) -> Change:
        """Revert a change, by default the latest that is in effect. Raises `ConflictError`."""
        return self._changes.revert_change(change_id, undo=True)

    def redo(self, change_id: int | None = None) -> Change:
        """Reapply an undone change, by default the one undone last. Raises `ConflictError`."""
        return self._changes.revert_change(change_id, undo=False)

    def purge_history(self) -> int:
        """Erase the history and every deleted example from the file. Return the change count."""
        return self._changes.purge_history()

    def refit(self) -> None:
        """Bring weights and thresholds up to date now, instead of in the background."""
        self._changes.refit()

    def classes(self) -> list[ClassInfo]:
        return compute_class_statistics(self._snapshot)

    def list_labels(self) -> list[str]:
        """Return the classes' labels, in the order in which they were created."""
        return [label for _, label in self._repository.list_members()]

    def list_examples(self, label: str) -> list[ExampleInfo]:
        return self._repository.list_examples(label)

    def has_example(self, label: str, example_id: int) -> bool:
        return self._repository.has_example(label, example_id)

    def get_example_frame(self, example_id: int) -> Frame:
        """Return an example as it was taught: a crop with a margin, and the object's mask."""
        return self._database.read_frame(example_id)

    def get_class_fingerprint(self, label: str) -> str:
        """Return a hash that changes whenever the class's examples, poses, mesh or grasp do."""
        return self._repository.compute_class_fingerprint(label)

    def get_settings(self) -> dict[str, str | float]:
        """Return the stored settings that affect answers."""
        settings = {
            key: self._database.get_setting(key) for key in ("channels", "fusion", "strictness")
        }
        return {key: value for key, value in settings.items() if value is not None}

    @contextmanager
    def freeze(self) -> Iterator[None]:
        """Make the block's reads of examples, meshes and grasps see one state of the file."""
        with self._changes.freeze():
            yield

    def export(self, path: str | os.PathLike[str], with_network: bool = False) -> None:
        """Write a copy without the history, also during teaching. `with_network` suits offline use.

        An existing file is replaced only if it is a model that is not in use.
        """
        settings = {}
        if with_network and any(c.network for c in self._snapshot.config.channels):
            settings["network"] = self._database.get_setting("network") or weights.fetch_weights(
                self._progress
            )
        self._database.copy_to(Path(path), **settings)

    @property
    def _snapshot(self) -> ModelSnapshot:
        return self._changes.snapshots.revision
