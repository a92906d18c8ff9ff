"""Rangesight's recording: a file header, then one checksummed frame message after another.

There is no index or footer to lose, so a file cut off anywhere opens with its whole frames.
docs/reference/formats.md is the specification.
"""

import os
import struct
import zlib
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .. import message
from ..errors import InputError
from ..frame import MAX_PIXELS, Frame
from ..source_types import Source, SourceOptions

MAGIC = b"\x89RSR\r\n\x1a\n"
VERSION = 1
_FILE_HEADER = struct.Struct("<8sI")
_RECORD_HEADER = struct.Struct("<II")  # The message's length and its CRC-32.
_MAX_MESSAGE_BYTES = 24 * MAX_PIXELS  # Every layer of the largest frame, with a margin.


class Writer:
    """Appends frames to an open file; each has reached the system when `write` returns."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._rays: np.ndarray | None = None
        file.write(_FILE_HEADER.pack(MAGIC, VERSION))

    def write(self, frame: Frame) -> None:
        rays, header = frame.lens and frame.lens.measured_rays, {}
        if rays is not None and self._rays is not None and np.array_equal(rays, self._rays):
            frame, header = _replace_rays(frame, None), {"same_rays": True}
        self._rays = rays
        data = message.encode(frame, compress=True, **header)
        self._file.write(_RECORD_HEADER.pack(len(data), zlib.crc32(data)) + data)
        self._file.flush()


def open_recording(path: Path, options: SourceOptions) -> Source:
    with path.open("rb") as file:
        _, version = _FILE_HEADER.unpack(file.read(_FILE_HEADER.size))
        if version != VERSION:
            raise InputError(
                f"it is a recording of version {version}; upgrade rangesight to read it"
            )
        count, unread_bytes = _count_records(file)
    truncation_note = (
        f"the recording was cut off: {unread_bytes:,} bytes after frame {count} are left out"
    )

    def read() -> Generator[Frame, None, None]:
        rays = None
        with path.open("rb") as file:
            file.seek(_FILE_HEADER.size)
            for number, data in zip(range(count), _read_messages(file), strict=False):
                if data is None:
                    raise InputError(f"frame {number} is damaged: its checksum is wrong")
                frame, header = message.decode(data)
                if header.get("same_rays"):
                    frame = _replace_rays(frame, rays)
                rays = frame.lens and frame.lens.measured_rays
                yield (
                    replace(frame, assumed=(*frame.assumed, truncation_note))
                    if unread_bytes
                    else frame
                )

    return Source("rangesight", read, count)


def _replace_rays(frame: Frame, rays: np.ndarray | None) -> Frame:
    return replace(frame, lens=frame.lens and replace(frame.lens, measured_rays=rays))


def _count_records(file: BinaryIO) -> tuple[int, int]:
    """Return how many whole records follow, and how many bytes come after them."""
    size = os.fstat(file.fileno()).st_size
    count, last, end = 0, file.tell(), file.tell()
    while end + _RECORD_HEADER.size <= size:
        file.seek(end)
        length, _ = _RECORD_HEADER.unpack(file.read(_RECORD_HEADER.size))
        if not 0 < length <= min(size - file.tell(), _MAX_MESSAGE_BYTES):
            break
        count, last, end = count + 1, end, file.tell() + length
    # A power cut can leave the last record with its length but without its content.
    file.seek(last)
    if count and next(_read_messages(file)) is None:
        count, end = count - 1, last
    return count, size - end


def _read_messages(file: BinaryIO) -> Iterator[bytes | None]:
    while True:
        length, checksum = _RECORD_HEADER.unpack(file.read(_RECORD_HEADER.size))
        data = file.read(length)
        yield data if zlib.crc32(data) == checksum else None
