"""The cameras that were attached through the API, stored in the state directory."""

import sqlite3
from contextlib import closing
from pathlib import Path

from .database import StateDatabase


def _migrate_to_version_1(connection: sqlite3.Connection) -> None:
    connection.execute("CREATE TABLE cameras (name TEXT PRIMARY KEY, source TEXT NOT NULL)")


def read_attachments(state_directory: Path) -> dict[str, str]:
    """Return each attached camera's source by name, in the order of attachment."""
    if not _get_path(state_directory).exists():
        return {}
    with _open_database(state_directory) as database, database.begin_transaction() as connection:
        return dict(connection.execute("SELECT name, source FROM cameras ORDER BY rowid"))


def write_attachments(state_directory: Path, sources: dict[str, str]) -> None:
    with (
        _open_database(state_directory) as database,
        database.begin_transaction(durable=True) as connection,
    ):
        connection.execute("DELETE FROM cameras")
        connection.executemany("INSERT INTO cameras VALUES (?, ?)", sources.items())


def _get_path(state_directory: Path) -> Path:
    return state_directory / "attachments.sqlite"  # No camera's file, which ends in .db.


def _open_database(state_directory: Path) -> "closing[StateDatabase]":
    return closing(StateDatabase(_get_path(state_directory), [_migrate_to_version_1]))
