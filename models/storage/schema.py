"""The model file's tables: one migration per format version. See docs/reference/model-file.md."""

import sqlite3
from contextlib import closing
from functools import cache

APPLICATION_ID = int.from_bytes(b"RSgt")
MIN_SQLITE_VERSION = (3, 37)
"""The first with STRICT tables."""
FORMAT_1_DEFAULT_CHANNELS = "network,network-context,network-depth,relief,colour,size"
"""A format 1 model with these channels migrates to the set `default`."""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE settings (key TEXT PRIMARY KEY, value ANY NOT NULL) STRICT",
        "CREATE TABLE classes (id INTEGER PRIMARY KEY AUTOINCREMENT, "
        "label TEXT NOT NULL UNIQUE) STRICT",
        "CREATE TABLE examples (id INTEGER PRIMARY KEY AUTOINCREMENT, "
        "class_id INTEGER NOT NULL REFERENCES classes, take TEXT, camera TEXT, time_s REAL, "
        "image_kind TEXT, content_hash BLOB NOT NULL UNIQUE, checksum INTEGER NOT NULL, "
        "frame BLOB NOT NULL) STRICT",
        "CREATE INDEX examples_by_class ON examples (class_id)",
        "CREATE TABLE caches (owner INTEGER NOT NULL, key TEXT NOT NULL, "
        "checksum INTEGER NOT NULL, arrays BLOB NOT NULL, UNIQUE (owner, key)) STRICT",
    ),
    (
        "CREATE TABLE example_poses (example_id INTEGER PRIMARY KEY, pose TEXT NOT NULL) STRICT",
        "CREATE TABLE class_assets (class_id INTEGER NOT NULL, kind TEXT NOT NULL, "
        "checksum INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE (class_id, kind)) STRICT",
        "CREATE TABLE changes (id INTEGER PRIMARY KEY AUTOINCREMENT, sequence INTEGER NOT NULL, "
        "undone INTEGER NOT NULL, byte_count INTEGER NOT NULL, summary TEXT NOT NULL) STRICT",
        "CREATE TABLE change_records (change_id INTEGER NOT NULL, kind TEXT NOT NULL, "
        "name TEXT NOT NULL, current TEXT, previous TEXT, data BLOB, "
        "UNIQUE (change_id, kind, name)) STRICT",
        "UPDATE settings SET value = 'default' "
        f"WHERE key = 'channels' AND value = '{FORMAT_1_DEFAULT_CHANNELS}'",
    ),
)
"""`MIGRATIONS[n]` turns format n into format n + 1. A released entry never changes."""

FORMAT_VERSION = len(MIGRATIONS)
LIST_DEFINITIONS = "SELECT sql FROM sqlite_schema WHERE sql NOT GLOB 'CREATE TABLE sqlite_*'"


def list_pending_statements(version: int) -> list[str]:
    """Return the SQL that migrates a file of format `version` to `FORMAT_VERSION`."""
    return [statement for migration in MIGRATIONS[version:] for statement in migration]


def normalise_definitions(rows: list[tuple[str]]) -> set[str]:
    """Return the result of `LIST_DEFINITIONS` without differences of whitespace or case."""
    return {"".join(str(sql).lower().split()) for (sql,) in rows}


@cache
def compute_expected_definitions(version: int) -> set[str]:
    """Return the normalised definitions that the migrations up to `version` produce."""
    with closing(sqlite3.connect(":memory:")) as connection:
        for migration in MIGRATIONS[:version]:
            connection.executescript(";".join(migration))
        return normalise_definitions(connection.execute(LIST_DEFINITIONS).fetchall())
