"""The schema of a camera's state file, as the migrations that build it."""

import json
import sqlite3
import time
from typing import Any

_VERSION_0_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS kept (name TEXT PRIMARY KEY, value NOT NULL)",
    "CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY, json TEXT NOT NULL)",
)
_VERSION_1_STATEMENTS = (
    "ALTER TABLE events RENAME TO events_v0",
    """CREATE TABLE events (
        number INTEGER PRIMARY KEY, time_s REAL NOT NULL, kind TEXT NOT NULL,
        track INTEGER NOT NULL, label TEXT, zone TEXT, json TEXT NOT NULL)""",
    """INSERT INTO events SELECT
        number, coalesce(json_extract(json, '$.time_s'), 0), json_extract(json, '$.kind'),
        json_extract(json, '$.track'), json_extract(json, '$.label'), json_extract(json, '$.zone'),
        json FROM events_v0""",
    "DROP TABLE events_v0",
    "CREATE INDEX events_by_time ON events (time_s)",
    # One row for each counted object and zone; the zone '' is the whole view.
    """CREATE TABLE counts (
        track INTEGER NOT NULL, zone TEXT NOT NULL, time_s REAL NOT NULL, label TEXT,
        PRIMARY KEY (track, zone)) WITHOUT ROWID""",
    # With max(), SQLite takes the other columns from the row that holds the maximum.
    """INSERT OR IGNORE INTO counts
        SELECT track, coalesce(zone, ''), time_s, latest.label FROM events
        JOIN (SELECT track, label, max(number) FROM events GROUP BY track) AS latest USING (track)
        WHERE kind IN ('appeared', 'entered') ORDER BY number""",
    "CREATE INDEX counts_by_time ON counts (time_s, zone, label)",
)


def _migrate_to_version_1(connection: sqlite3.Connection) -> None:
    """Index the events, and convert `layout` and `totals` to per-zone records."""
    for statement in (*_VERSION_0_SCHEMA, *_VERSION_1_STATEMENTS):
        connection.execute(statement)
    obsolete = connection.execute("SELECT * FROM kept WHERE name IN ('layout', 'totals')")
    old_values = {name: json.loads(value) for name, value in obsolete.fetchall()}
    connection.execute("DELETE FROM kept WHERE name IN ('layout', 'totals')")
    new_values: dict[str, Any] = {
        "layout_overrides": _convert_layout(old_values.get("layout")),
        "counters": _convert_totals(connection, old_values.get("totals") or {}),
    }
    if connection.execute("SELECT 1 FROM events").fetchone():
        new_values["retention_start_s"] = time.time()
    rows = [(name, json.dumps(value)) for name, value in new_values.items()]
    connection.executemany("INSERT INTO kept VALUES (?, ?)", rows)


def _convert_layout(layout: dict[str, Any] | None) -> dict[str, Any]:
    if not layout:
        return {}
    configured, current = (
        {"": part.get("volume"), **part.get("zones", {})}
        for part in (layout["configured"], layout["set"])
    )
    return {
        name: {"configured": configured.get(name), "volume": current.get(name), "reference": None}
        for name in current | configured
        if current.get(name) != configured.get(name)
    }


def _convert_totals(connection: sqlite3.Connection, totals: dict[str, Any]) -> dict[str, Any]:
    """Add the objects that were present at shutdown, whose last events all have one time."""
    counters = {
        zone: {"total": total, "by_label": by_label, "present": []}
        for zone, (total, by_label) in {"": (0, {}), **totals}.items()
    }
    for (text,) in connection.execute(
        "SELECT json FROM events WHERE kind IN ('exited', 'left') "
        "AND time_s = (SELECT time_s FROM events ORDER BY number DESC LIMIT 1)"
    ):
        event = json.loads(text)
        if counter := counters.get(event["zone"] or ""):
            counter["present"].append({key: event[key] for key in ("track", "label", "position_m")})
    return counters


MIGRATIONS = (_migrate_to_version_1,)
