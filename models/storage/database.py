"""The model file: one SQLite database. docs/reference/model-file.md is its specification.

Examples, meshes and grasps are the source data. Everything in `caches` is derived from them.
"""

import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from ...drivers import Frame, message
from ...drivers.errors import InputError, NotFoundError, UnavailableError
from . import schema
from .array_codec import decode_arrays, encode_arrays

WHOLE_MODEL = 0
"""The owner of a cache of the whole model. An example's owner is its id; a class's is -id."""

_BUSY_TIMEOUT_S = 30
_ENVIRONMENT_ERRORS = (
    "SQLITE_FULL",
    "SQLITE_IOERR",
    "SQLITE_READONLY",
    "SQLITE_CANTOPEN",
)
"""Prefixes of the error names that say nothing about the file's content."""
_SQLITE_HEADER = b"SQLite format 3\0"
_WAL_FLAG = slice(18, 19)
_APPLICATION_ID_FIELD = slice(68, 72)


class ModelDatabase:
    """An open model file. A writer holds `MODEL.lock`, and uses write-ahead logging until closed.

    With the log, readers and the writer never block each other. It is checkpointed after every
    commit and removed on closing, so a model at rest is one file that read-only media can hold.

    A new model is built in a hidden staging file, which its first change or `publish` renames to
    `path`. So a process that is killed before then leaves no model behind.
    """

    def __init__(self, path: Path, create: bool, read_only: bool) -> None:
        _check_path(path, create)
        self.path, self.read_only = path, read_only
        self._file_path = path.resolve()
        self.is_staged = False
        """Whether the model is new, and not yet at `path`."""
        self._file_lock = FileLock(f"{path.resolve()}.lock", thread_local=False)
        self._lock, self._reader_lock = threading.RLock(), threading.Lock()
        self._transaction_thread: int | None = None
        self._reader: sqlite3.Connection | None = None
        """A writer's second connection, for SELECTs during another thread's transaction."""
        self._is_format_1 = False
        """Whether this is a reader of a file that has not been migrated."""
        if not read_only:
            self._acquire_file_lock()
        try:
            if not read_only and not path.exists():
                self._file_path = self._file_path.with_name(f".{self._file_path.name}.new")
                self.is_staged = True
                _delete_database_files(self._file_path)
            self._connection = self._connect()
        except BaseException:
            self._file_lock.release()
            raise
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the connections and release the lock. A staged model is discarded."""
        with self._lock, self._reader_lock:
            if self._reader:
                self._reader.close()
                self._execute_if_idle("PRAGMA journal_mode = DELETE")
            self._connection.close()
        if self.is_staged and self._file_lock.is_locked:
            _delete_database_files(self._file_path)
            with suppress(OSError):  # Windows cannot delete a file that is open.
                Path(self._file_lock.lock_file).unlink()
        self._file_lock.release()

    def publish(self) -> None:
        """Move a staged model to `path`, durably. Call it outside a transaction."""
        with self._lock:
            if not self.is_staged:
                return
            self._check_path_is_free()
            with self._reader_lock:
                assert self._reader is not None
                self._reader.close()
                try:
                    self.query("PRAGMA journal_mode = DELETE")  # The log is named after the file.
                    self._connection.close()
                    self._rename_staging_file()
                finally:
                    self._connection.close()
                    self._connection, self._reader = self._connect(), self._connect()
                    self._enable_log()

    def query(self, sql: str, *values: Any) -> list[Any]:
        """Execute one statement and return its rows. Raises `InputError` or `UnavailableError`."""
        is_own_transaction = self._transaction_thread == threading.get_ident()
        if self._reader and not is_own_transaction and sql.startswith("SELECT"):
            with self._reader_lock, self._translate_errors():
                return self._reader.execute(sql, values).fetchall()
        with self._lock, self._translate_errors():
            if is_own_transaction and not self._connection.in_transaction:
                raise UnavailableError(f"cannot use {self.path}: the transaction was rolled back")
            return self._connection.execute(sql, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the block atomic, and durable when the outermost one ends. Transactions nest.

        A reader sees one state throughout. The block's own exceptions pass through unchanged.
        """
        with self._lock:
            if self._transaction_thread is not None:
                with self._savepoint():
                    yield
                return
            self.query("BEGIN" if self.read_only else "BEGIN IMMEDIATE")
            self._transaction_thread = threading.get_ident()
            try:
                yield
                is_first_change = self.is_staged and self._has_changes()
                if is_first_change:
                    self._check_path_is_free()
                self.query("COMMIT")
            finally:
                self._transaction_thread = None
                with suppress(sqlite3.Error):
                    self._connection.rollback()
                self._checkpoint()
            if is_first_change:
                self.publish()

    def get_setting(self, key: str) -> Any:
        """Return the value of `key`, or None if it is not set."""
        rows = self.query("SELECT value FROM settings WHERE key = ?", key)
        value = rows[0][0] if rows else None
        if self._is_format_1 and (key, value) == ("channels", schema.FORMAT_1_DEFAULT_CHANNELS):
            return "default"
        return value

    def set_settings(self, **settings: str | float | bytes) -> None:
        """Store settings outside the history. A read-only database ignores them."""
        for key, value in () if self.read_only else settings.items():
            self.query("REPLACE INTO settings VALUES (?, ?)", key, value)

    def read_frame(self, example_id: int) -> Frame:
        rows = self.query("SELECT checksum, frame FROM examples WHERE id = ?", clip_id(example_id))
        if not rows:
            raise NotFoundError(f"there is no example {example_id}")
        checksum, data = rows[0]
        if zlib.crc32(data) != checksum:
            raise self.make_corruption_error(f"example {example_id} fails its checksum")
        return message.decode(data)[0]

    def read_cache(self, owner: int, key: str) -> dict[str, np.ndarray] | None:
        """Return a cache's arrays; None if it is absent, out of date or damaged."""
        arrays = self.read_caches([owner], key).get(owner)
        return arrays and {name: array.copy() for name, array in arrays.items()}

    def read_caches(self, owners: Sequence[int], key: str) -> dict[int, dict[str, np.ndarray]]:
        """Return the arrays, as read-only views, of each of `owners` that has a valid cache."""
        rows = self.query(
            "SELECT owner, checksum, arrays FROM caches "
            "WHERE owner IN (SELECT value FROM json_each(?)) AND key = ?",
            json.dumps(owners),
            key,
        )
        return {owner: arrays for owner, *row in rows if (arrays := decode_arrays(*row))}

    def write_cache(self, owner: int, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Store `arrays` under a key `NAME:VERSION`, replacing any other version of NAME."""
        if self.read_only:
            return
        name = key.partition(":")[0]
        self.query("DELETE FROM caches WHERE owner = ? AND key GLOB ?", owner, f"{name}:*")
        self.query("INSERT INTO caches VALUES (?, ?, ?, ?)", owner, key, *encode_arrays(arrays))

    def copy_caches(self, source: "ModelDatabase", source_owner: int, owner: int) -> None:
        sql = "SELECT key, checksum, arrays FROM caches WHERE owner = ?"
        for row in source.query(sql, source_owner):
            self.query("REPLACE INTO caches VALUES (?, ?, ?, ?)", owner, *row)

    def vacuum(self) -> None:
        """Rewrite the file without its free pages."""
        with self._lock:
            self.query("VACUUM")
            self._checkpoint()

    def copy_to(self, target: Path, **settings: bytes) -> None:
        """Atomically write a copy in the current format, with `settings` and without the history.

        An existing `target` is replaced only if it is empty, or a model that is not in use.
        """
        _check_copy_target(target, self._file_path)
        try:
            with TemporaryDirectory(prefix=".rangesight-", dir=target.parent) as directory:
                partial = Path(directory, "model")
                with closing(sqlite3.connect(partial, isolation_level=None)) as copy:
                    self._back_up(copy)
                    _finalise_copy(copy, settings)
                partial.replace(target)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise UnavailableError(f"cannot write {target}: {cause}") from None

    def make_corruption_error(self, reason: str) -> InputError:
        return InputError(f"{self.path} is damaged or not a Rangesight model: {reason}")

    def _connect(self) -> sqlite3.Connection:
        path = self._file_path
        # A file that was copied while served is still flagged for a log, which SQLite would create.
        is_immutable = (
            self.read_only
            and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))
            and not Path(f"{path}-wal").exists()
            and _read_header(path)[_WAL_FLAG] == b"\2"
        )
        with self._translate_errors():
            connection = sqlite3.connect(
                f"{path.as_uri()}?immutable={is_immutable:d}",
                _BUSY_TIMEOUT_S,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            connection.execute("PRAGMA trusted_schema = OFF")
            # Outside the log, deleting the journal is the commit, so EXTRA syncs the directory too.
            connection.execute("PRAGMA synchronous = EXTRA")
        return connection

    def _prepare(self, create: bool) -> None:
        """Create or validate the file, then bring it to the current format."""
        if create and not self.read_only and self._is_empty():
            self.query("PRAGMA page_size = 16384")
            version = 0
        else:
            version = self._validate()
        statements = schema.list_pending_statements(version)
        if self.read_only:
            # A reader holds new tables in memory, empty; `get_setting` emulates the UPDATE.
            self._is_format_1 = version == 1
            self.query("PRAGMA temp_store = MEMORY")
            for statement in statements:
                if statement.startswith("CREATE TABLE"):
                    self.query(statement.replace("CREATE TABLE", "CREATE TEMP TABLE"))
            self.query("PRAGMA query_only = ON")
            return
        if statements:
            with self.transaction():
                for statement in statements:
                    self.query(statement)
                self.query(f"PRAGMA application_id = {schema.APPLICATION_ID}")
                self.query(f"PRAGMA user_version = {schema.FORMAT_VERSION}")
        self._enable_log()
        self._reader = self._connect()

    def _enable_log(self) -> None:
        """Start write-ahead logging. That commit syncs the directory, and with it any rename."""
        self.query("PRAGMA journal_mode = WAL")

    def _has_changes(self) -> bool:
        return bool(self.query("SELECT 1 FROM changes LIMIT 1"))

    def _check_path_is_free(self) -> None:
        if self.path.exists():
            raise UnavailableError(
                f"{self.path} has appeared since this process started without it: restart to use it"
            )

    def _rename_staging_file(self) -> None:
        target = self.path.resolve()
        try:
            _delete_database_files(target)  # SQLite would replay the log of a deleted model.
            self._file_path.replace(target)
        except OSError as error:
            raise UnavailableError(f"cannot write {self.path}: {error.strerror}") from None
        self._file_path, self.is_staged = target, False

    def _is_empty(self) -> bool:
        # The query first rolls back an interrupted creation. SQLite also counts one byte as empty.
        return not self.query("PRAGMA page_count")[0][0] and not self._file_path.stat().st_size

    def _validate(self) -> int:
        """Return the format version of a structurally sound model file, or raise `InputError`."""
        if self.query("PRAGMA application_id")[0][0] != schema.APPLICATION_ID:
            raise self.make_corruption_error("it lacks a model's header")
        with self.transaction():
            version = self.query("PRAGMA user_version")[0][0]
            definitions = schema.normalise_definitions(self.query(schema.LIST_DEFINITIONS))
        if version > schema.FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this release reads up to "
                f"{schema.FORMAT_VERSION}: upgrade Rangesight"
            )
        # Triggers and views in an untrusted file would run inside our statements.
        if version < 1 or definitions != schema.compute_expected_definitions(version):
            raise self.make_corruption_error(f"its tables are not those of format {version}")
        if (problem := self.query("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise self.make_corruption_error(problem.splitlines()[-1])
        return version

    def _acquire_file_lock(self) -> None:
        try:
            self._file_lock.acquire(timeout=0)
        except Timeout:
            raise UnavailableError(
                f"{self.path} is being served or taught by another process: stop that one, "
                "or make the change through its API, such as POST /v1/classes/{label}/examples"
            ) from None
        except OSError as error:
            raise UnavailableError(f"cannot write beside {self.path}: {error.strerror}") from None

    def _back_up(self, copy: sqlite3.Connection) -> None:
        if self._reader is None or self.is_staged:  # `publish` must know every connection.
            with self._lock:
                self._connection.backup(copy)
            return
        self.query("SELECT 1")  # Raises if this database has been closed.
        with closing(self._connect()) as connection:  # So that no read or write waits for it.
            connection.backup(copy)

    def _checkpoint(self) -> None:
        if self._reader:
            self._execute_if_idle("PRAGMA wal_checkpoint(TRUNCATE)")

    def _execute_if_idle(self, sql: str) -> None:
        """Run optional log maintenance, unless a reader or a full disk prevents it."""
        with suppress(sqlite3.Error):
            self._connection.execute("PRAGMA busy_timeout = 0")
            try:
                self._connection.execute(sql).fetchall()
            finally:
                self._connection.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_S * 1000}")

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        self.query("SAVEPOINT nested")
        try:
            yield
        except BaseException:
            with suppress(InputError):  # After an I/O error SQLite has rolled back already.
                self.query("ROLLBACK TO nested")
                self.query("RELEASE nested")
            raise
        self.query("RELEASE nested")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError:
            raise UnavailableError(f"{self.path} has been closed") from None
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith("SQLITE_BUSY"):
                raise UnavailableError(
                    f"{self.path} was in use by another process for {_BUSY_TIMEOUT_S} s: "
                    "try again when that has finished"
                ) from None
            if name.startswith(_ENVIRONMENT_ERRORS):
                raise UnavailableError(f"cannot use {self.path}: {error}") from None
            raise self.make_corruption_error(str(error)) from None


def clip_id(row_id: int) -> int:
    """Return `row_id`, or an id that no row has if it exceeds SQLite's 64 bits."""
    return row_id if abs(row_id) < 2**63 else -1


def _check_path(path: Path, create: bool) -> None:
    if sqlite3.sqlite_version_info < schema.MIN_SQLITE_VERSION:
        minimum = ".".join(map(str, schema.MIN_SQLITE_VERSION))
        raise UnavailableError(
            f"model files need SQLite {minimum} or later, and this Python has "
            f"{sqlite3.sqlite_version}: use a Python that is built with a newer SQLite"
        )
    if path.is_dir():
        raise InputError(f"{path} is a directory; a model is one file, such as parts.rsm")
    if not path.exists() and not create:
        raise NotFoundError(f"there is no model at {path}: `rangesight teach` makes one")
    if not path.parent.is_dir():
        raise NotFoundError(f"cannot create {path}: there is no directory {path.parent}")


def _delete_database_files(path: Path) -> None:
    for suffix in ("", "-wal", "-shm", "-journal"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(100)


def _check_copy_target(target: Path, source: Path) -> None:
    if not target.is_file() or not target.stat().st_size:
        return
    if target.samefile(source):
        raise InputError(f"{target} is the model itself: name another file")
    if Path(f"{target.resolve()}-wal").exists():
        raise UnavailableError(f"{target} is in use, or was not closed: name another file")
    header = _read_header(target)
    application_id = int.from_bytes(header[_APPLICATION_ID_FIELD])
    if not header.startswith(_SQLITE_HEADER) or application_id != schema.APPLICATION_ID:
        raise InputError(f"{target} exists and is not a model: remove it or name another file")


def _finalise_copy(copy: sqlite3.Connection, settings: Mapping[str, bytes]) -> None:
    """Migrate `copy`, add `settings`, and erase the history and all deleted content."""
    copy.execute("PRAGMA journal_mode = DELETE")
    (version,) = copy.execute("PRAGMA user_version").fetchone()
    copy.execute("BEGIN")
    for statement in schema.list_pending_statements(version):
        copy.execute(statement)
    copy.execute(f"PRAGMA user_version = {schema.FORMAT_VERSION}")
    copy.execute("DELETE FROM changes")
    copy.execute("DELETE FROM change_records")
    copy.executemany("REPLACE INTO settings VALUES (?, ?)", settings.items())
    copy.execute("COMMIT")
    copy.execute("VACUUM")
