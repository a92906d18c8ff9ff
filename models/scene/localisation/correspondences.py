"""Read calibration point pairs from a table as a spreadsheet or a script saved it."""

import csv
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....drivers.errors import InputError, TooLargeError
from ..geometry import METRES_PER_UNIT

MAX_BYTES = 1_000_000
_MAX_DEPTH_M = 30.0
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_LAYOUT = "six numbers a line: the camera's x, y, z, then yours"

Row = tuple[int, list[str]]
"""A line's number and its cells."""


@dataclass(frozen=True, eq=False)
class Correspondences:
    points_m: np.ndarray
    """Rows of camera x, y, z then the user's x, y, z."""
    lines: list[int]
    """The 1-based line number of each row."""


def read_correspondences(
    path: Path, units: str | None = None, camera_units: str | None = None
) -> Correspondences:
    """Read the pairs. A unit that is None comes from the column headings, else it is metres."""
    for unit in (units, camera_units):
        if unit is not None and unit not in METRES_PER_UNIT:
            raise InputError(f"units must be one of {', '.join(METRES_PER_UNIT)}, not {unit!r}")
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise TooLargeError(f"{path} is over {MAX_BYTES:,} bytes; expected a few dozen pairs")
    try:
        lines = data.decode(json.detect_encoding(data), "replace").replace("\u2212", "-")
        rows = max(
            (_split_rows(lines, separator) for separator in ";\t|, "), key=_count_numeric_cells
        )
        return _parse_pairs(rows, [camera_units] * 3 + [units] * 3)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _split_rows(text: str, separator: str) -> list[Row]:
    if separator == " ":
        text = text.replace("\t", " ")
    reader = csv.reader(text.splitlines(), delimiter=separator, skipinitialspace=True)
    return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if any(cells)]


def _find_numeric_columns(cells: list[str]) -> list[int]:
    return [column for column, cell in enumerate(cells) if _NUMBER_PATTERN.fullmatch(cell)]


def _count_numeric_cells(rows: list[Row]) -> int:
    return sum(min(len(_find_numeric_columns(cells)), 6) for _, cells in rows)


def _parse_pairs(rows: list[Row], units: list[str | None]) -> Correspondences:
    # Titles and notes are skipped; a line with at least 3 numbers must be a complete pair.
    table = [
        row
        for row in rows
        if len(_find_numeric_columns(row[1])) >= 3 and not row[1][0].startswith("#")
    ]
    if not table:
        raise InputError(f"found no point pairs; save it as CSV or text with {_LAYOUT}")
    # NumPy writes a lone # before the headings, where a spreadsheet has one over its row numbers.
    width = len(table[0][1])
    preceding_rows = (
        cells[cells[0] == "#" and len(cells) > width :] for n, cells in rows if n < table[0][0]
    )
    header = next(filter(None, map(_parse_header, preceding_rows)), None)
    columns = list(header) if header else _infer_columns(table)
    values = np.array([[_parse_number(row, column) for column in columns] for row in table])
    stated = header.values() if header else ["m"] * 6
    values *= [METRES_PER_UNIT[given or unit] for given, unit in zip(units, stated, strict=True)]
    for (line, _), z in zip(table, values[:, 2], strict=True):
        if not 0 < z < _MAX_DEPTH_M:
            raise InputError(
                f"line {line}: the camera's z is {z:g} m; "
                f"check --camera-units, and that there are {_LAYOUT}"
            )
    return Correspondences(values, [line for line, _ in table])


def _parse_header(cells: list[str]) -> dict[int, str] | None:
    """Return the six columns in order with their units, if these are headings such as `cam_x`."""
    axes: dict[str, list[tuple[bool, int, str]]] = {"x": [], "y": [], "z": []}
    for column, cell in enumerate(cells):
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower())
        unit = next((word for word in reversed(words) if word in METRES_PER_UNIT), "m")
        for axis in axes.keys() & words:
            axes[axis].append((not any(word.startswith("cam") for word in words), column, unit))
    if any(len(axis_columns) != 2 for axis_columns in axes.values()):
        return None
    ordered = [sorted(axes[axis])[side] for side in (0, 1) for axis in "xyz"]
    columns = {column: unit for _, column, unit in ordered}
    return columns if len(columns) == 6 else None


def _infer_columns(table: list[Row]) -> list[int]:
    line, cells = max(table, key=lambda row: len(_find_numeric_columns(row[1])))
    columns = _find_numeric_columns(cells)
    first_cells = [cells[columns[0]] for _, cells in table if len(cells) > columns[0]]
    if (
        len(columns) == 7
        and all(map(str.isdigit, first_cells))
        and len(set(first_cells)) == len(table)
    ):
        return columns[1:]
    if len(columns) != 6:
        raise InputError(
            f"line {line} has {len(columns)} numbers: give {_LAYOUT}, "
            "or head the columns camera_x, camera_y, camera_z, x, y, z"
        )
    return columns


def _parse_number(row: Row, column: int) -> float:
    line, cells = row
    cell = cells[column] if column < len(cells) else ""
    if not _NUMBER_PATTERN.fullmatch(cell):
        raise InputError(f"line {line}, column {column + 1}: {cell[:30]!r} is not a plain number")
    return float(cell.replace(",", "."))
