"""A versioned SQLite file in the state directory, with one writer and concurrent readers."""

import sqlite3
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ...drivers.errors import UnavailableError

Migration = Callable[[sqlite3.Connection], None]


class StateDatabase:
    """Thread-safe. Every SQLite failure is raised as `UnavailableError`.

    The file's version is `PRAGMA user_version`; `migrations[n]` upgrades version n to n + 1.
    """

    def __init__(self, path: Path, migrations: Sequence[Migration]) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._file_lock = FileLock(f"{path}.lock", thread_local=False)
        with self._translate_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file_lock.acquire(timeout=0)
            try:
                self._connection = sqlite3.connect(path, check_same_thread=False)
            except sqlite3.Error:
                self._file_lock.release()
                raise
            try:
                self._migrate(migrations)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        with self._lock:
            self._connection.close()
            self._file_lock.release()

    @contextmanager
    def begin_transaction(self, durable: bool = False) -> Generator[sqlite3.Connection]:
        """Commit the block atomically. It survives a crash; if `durable`, also a power loss."""
        with self._lock, self._translate_errors():
            self._connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._connection:
                self._connection.execute("BEGIN")
                yield self._connection

    @contextmanager
    def open_reader(self) -> Generator[sqlite3.Connection]:
        """Yield a read-only connection of its own, which never blocks the writer."""
        uri = f"{self.path.absolute().as_uri()}?mode=ro"
        with (
            self._translate_errors(),
            closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as connection,
        ):
            yield connection

    def _migrate(self, migrations: Sequence[Migration]) -> None:
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if not 0 <= version <= len(migrations):
            raise UnavailableError(
                f"the state file {self.path} has version {version}, but this release reads "
                f"versions up to {len(migrations)}: upgrade Rangesight, or set another state_dir"
            )
        self._connection.execute("PRAGMA journal_mode = WAL")
        # In KiB. The writer only appends, and the default 2 MB would fill slowly for each camera.
        self._connection.execute("PRAGMA cache_size = -256")
        for index in range(version, len(migrations)):
            with self.begin_transaction(durable=True) as connection:
                migrations[index](connection)
                connection.execute(f"PRAGMA user_version = {index + 1}")
        if self._connection.execute("PRAGMA auto_vacuum").fetchone() == (0,):
            # Deleted rows then shrink the file. The setting takes effect through a VACUUM.
            self._connection.executescript("PRAGMA auto_vacuum = FULL; VACUUM;")

    @contextmanager
    def _translate_errors(self) -> Generator[None]:
        try:
            yield
        except Timeout:
            raise UnavailableError(
                f"the state file {self.path} is in use by another service: set another state_dir"
            ) from None
        except (sqlite3.Error, OSError) as error:
            raise UnavailableError(f"cannot use the state file {self.path}: {error}") from None
