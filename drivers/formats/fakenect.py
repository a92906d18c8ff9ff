"""A libfreenect dump of a Kinect v1: INDEX.txt, and raw disparity in PGM files of its own kind."""

import re
from collections.abc import Generator
from pathlib import Path

import numpy as np

from ..codecs.kinect_disparity import SHAPE, build_disparity_frame
from ..errors import InputError
from ..frame import Frame
from ..source_types import Source, SourceOptions

_DEPTH_FILE = re.compile(r"d-(\d+\.\d+)-\d+\.pgm", re.IGNORECASE)
_HEADER = re.compile(rb"P5\s+640\s+480\s+65535\s")


def open_recording(path: Path, options: SourceOptions) -> Source:
    """Open a dump's directory, its index, or one of its depth files."""
    directory = path if path.is_dir() else path.parent
    index = directory / "INDEX.txt"
    if _DEPTH_FILE.fullmatch(path.name):
        names = [path.name]
    elif index.exists():
        names = index.read_text("utf-8-sig", "replace").split()
    else:
        names = sorted(file.name for file in directory.iterdir())
    matches = [match for name in names if (match := _DEPTH_FILE.fullmatch(name))]
    if not matches:
        raise InputError("its index names no depth file, such as d-1318125160.301441-38.pgm")

    def read() -> Generator[Frame, None, None]:
        for match in matches:
            raw = _read_disparity(directory / match[0])
            yield build_disparity_frame(raw, time_s=float(match[1]), name=match[0])

    paths = [index, *(directory / match[0] for match in matches)]
    return Source("fakenect", read, len(matches), list_files=lambda: paths)


def _read_disparity(path: Path) -> np.ndarray:
    data = path.read_bytes()
    header = _HEADER.match(data)
    if not header or len(data) - header.end() != 2 * SHAPE[0] * SHAPE[1]:
        raise InputError(f"{path.name} is truncated, or not a 640x480 disparity image")
    # Little-endian, against the PGM standard.
    raw = np.frombuffer(data[header.end() :], "<u2").reshape(SHAPE)
    if raw.max() > 2047:
        raise InputError(f"{path.name} does not hold little-endian 11-bit disparity")
    return raw
