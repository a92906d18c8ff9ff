"""Serialise a model's changes, and keep its history, its snapshot and its refits in step."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...drivers import InputError
from ..channels import SETS, Channel, resolve_channels
from ..fusion import Fusion
from ..progress import Progress
from .background_worker import BackgroundWorker
from .database import WHOLE_MODEL, ModelDatabase
from .example_repository import ExampleRepository, PendingChange
from .history import Change
from .snapshot_manager import SnapshotManager
from .transfer import replace_records

_FEATURE_SETTINGS = ("channels", "fusion")
"""A `SnapshotManager` is built for one value of each, so changing them needs another."""

OpenChange = tuple[ExampleRepository, PendingChange]


def resolve_features(
    database: ModelDatabase,
    channel_names: str | Sequence[str] | None = None,
    fusion_name: str | None = None,
) -> tuple[tuple[Channel, ...], Fusion]:
    """Return the named channels and fusion; by default the stored ones, else the defaults."""
    stored = database.get_setting("channels")
    if stored == "default":  # As the migration from format 1 leaves it.
        stored = ",".join(SETS["default"])
    channels = resolve_channels(
        str(stored or "default") if channel_names is None else channel_names
    )
    if fusion_name is None and stored == ",".join(channel.name for channel in channels):
        fusion_name = str(database.get_setting("fusion"))
    is_paper = set(channels) == set(resolve_channels("paper"))
    return channels, Fusion.parse(fusion_name or ("o2nbnn" if is_paper else "blend"))


class ChangeCoordinator:
    """Every write to a model passes through here. `snapshots` may be read from any thread."""

    def __init__(
        self, database: ModelDatabase, snapshots: SnapshotManager, progress: Progress
    ) -> None:
        self._database, self.snapshots, self._progress = database, snapshots, progress
        self._repository = ExampleRepository(database)
        self._write_lock = threading.RLock()
        self._refit_lock = threading.Lock()
        """Keeps a refit by a replaced `SnapshotManager` from writing caches of deleted examples."""
        self._open_change: OpenChange | None = None
        self._worker = BackgroundWorker(self._refit_snapshot)
        if not database.read_only:
            self._worker.request()

    def stop(self) -> None:
        """End the background refits."""
        self._worker.stop()

    @contextmanager
    def begin_change(
        self, kind: str, amend: int | None = None, refit: bool = False
    ) -> Iterator[OpenChange]:
        """Start a change, or join the one that this thread has open. See `Model.record_change`."""
        with self._write_lock:
            if self._open_change:
                with self._database.transaction():
                    yield self._open_change
                return
            with (
                self._begin_update(refit) as repository,
                repository.record_change(kind, amend) as pending,
            ):
                self._open_change = repository, pending
                try:
                    yield self._open_change
                finally:
                    self._open_change = None

    def revert_change(self, change_id: int | None, undo: bool) -> Change:
        with self._write_lock:
            settings = self._repository.history.list_modified_settings(change_id, undo)
            needs_reload = not set(settings).isdisjoint(_FEATURE_SETTINGS)
            with self._begin_reload() if needs_reload else self._begin_update() as repository:
                return repository.revert_change(change_id, undo)

    def replace_content(self, source: ModelDatabase) -> Change | None:
        """Give the model the source data and settings of `source`, as one change."""
        channels, fusion = resolve_features(source)
        with self._begin_reload() as repository, repository.record_change("replace") as pending:
            replace_records(repository, source, self._progress)
            repository.write_setting("channels", ",".join(channel.name for channel in channels))
            repository.write_setting("fusion", fusion.name)
        return pending.result

    def purge_history(self) -> int:
        with self._write_lock:
            self._check_can_update()
            return self._repository.history.purge()

    def refit(self) -> None:
        with self._write_lock:
            self._check_no_open_change()
        self._refit_snapshot(self._progress)

    @contextmanager
    def freeze(self) -> Iterator[None]:
        """Hold off changes, and read one state of the file."""
        with self._write_lock, self._database.transaction():
            yield

    @contextmanager
    def _begin_update(self, refit: bool = False) -> Iterator[ExampleRepository]:
        with self._write_lock:
            self._check_can_update()
            with self.snapshots.begin_update(self._progress, refit) as repository:
                yield repository
        self._worker.request()

    @contextmanager
    def _begin_reload(self) -> Iterator[ExampleRepository]:
        """Like `_begin_update`, but then load and fit the whole model with its stored settings."""
        with self._write_lock:
            self._check_can_update()
            with self._refit_lock:
                with self._database.transaction():
                    yield self._repository
                    self._database.query("DELETE FROM caches WHERE owner <= ?", WHOLE_MODEL)
                    self._database.set_settings(revision=self.snapshots.revision.number + 1)
                    features = resolve_features(self._database)
                    snapshots = SnapshotManager(self._database, *features, self._progress)
                self.snapshots = snapshots
        self._worker.request()

    def _refit_snapshot(self, progress: Progress) -> None:
        with self._refit_lock:
            self.snapshots.refit(progress)

    def _check_can_update(self) -> None:
        if self._database.read_only:
            raise InputError(f"{self._database.path} was opened read-only")
        self._check_no_open_change()

    def _check_no_open_change(self) -> None:
        if self._open_change:
            raise InputError("undo, redo, purge, replace and refit cannot run inside a change")
