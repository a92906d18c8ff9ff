"""The PNG files that cameras make, decoded with libdeflate: the main cost of a posted frame.

Only 8-bit RGB and 8- or 16-bit grey, not interlaced. Pillow decodes the rest.
"""

import struct

import deflate
import numpy as np

from ..jit import jit_inline, jit_kernel

# By the header's bit depth, colour type, compression, filtering and interlace.
_BYTES_PER_PIXEL = {b"\x08\0\0\0\0": 1, b"\x10\0\0\0\0": 2, b"\x08\x02\0\0\0": 3}
_SUB, _UP, _AVERAGE, _PAETH = 1, 2, 3, 4


def read_size(data: bytes) -> tuple[int, int] | None:
    """Return width and height, or None for a kind of PNG that is not decoded here."""
    if data[12:16] != b"IHDR" or data[24:29] not in _BYTES_PER_PIXEL:
        return None
    return struct.unpack_from(">II", data, 16)


def decode(data: bytes) -> np.ndarray:
    """Return the pixels of a PNG whose size the caller has accepted."""
    width, height = struct.unpack_from(">II", data, 16)
    pixel_bytes = _BYTES_PER_PIXEL[data[24:29]]
    filtered = deflate.zlib_decompress(_join_data_chunks(data), height * (1 + width * pixel_bytes))
    rows = np.zeros((height + 1, width * pixel_bytes), np.uint8)
    lines = np.frombuffer(filtered, np.uint8).reshape(height, 1 + width * pixel_bytes)
    if not _unfilter(lines, rows, pixel_bytes):
        raise ValueError("unknown filter")
    if pixel_bytes == 2:
        samples = rows[1:].view("<u2")
        _swap_bytes(samples.reshape(-1))
        return samples
    return rows[1:].reshape(height, width, 3) if pixel_bytes == 3 else rows[1:]


def _join_data_chunks(data: bytes) -> bytes:
    view, start, chunks = memoryview(data), 8, []
    while True:
        length, kind = struct.unpack_from(">I4s", data, start)
        end = start + 8 + length
        if deflate.crc32(view[start + 4 : end]) != struct.unpack_from(">I", data, end)[0]:
            raise ValueError("wrong checksum")
        if kind == b"IEND":
            return b"".join(chunks)
        if kind == b"IDAT":
            chunks.append(view[start + 8 : end])
        start = end + 4


@jit_kernel
def _unfilter(lines: np.ndarray, rows: np.ndarray, pixel_bytes: int) -> bool:
    """Fill `rows`, whose first stays zero, from lines that each start with their filter's type."""
    step = np.uint64(pixel_bytes)  # Unsigned indices skip the wraparound test.
    for y in range(len(lines)):
        kind, line, above, row = lines[y, 0], lines[y, 1:], rows[y], rows[y + 1]
        end = np.uint64(len(row))
        if kind == 0:
            for i in range(end):
                row[i] = line[i]
        elif kind == _UP:
            for i in range(end):
                row[i] = line[i] + above[i]
        elif kind in (_SUB, _AVERAGE):
            for channel in range(step):
                left = np.int64(0)
                for i in range(channel, end, step):
                    prediction = left if kind == _SUB else (left + above[i]) >> 1
                    left = (line[i] + prediction) & 255
                    row[i] = left
        elif kind == _PAETH:
            for i in range(step):
                row[i] = line[i] + above[i]
            for i in range(step, end):
                row[i] = line[i] + _predict_paeth(row[i - step], above[i], above[i - step])
        else:
            return False
    return True


@jit_kernel
def _swap_bytes(samples: np.ndarray) -> None:
    """Swap in place. NumPy's conversion is not vectorised, and allocates another image."""
    for i in range(len(samples)):
        samples[i] = (samples[i] >> 8) | (samples[i] << 8)


@jit_inline
def _predict_paeth(left: int, up: int, corner: int) -> np.int64:
    """The specification's predictor, rearranged so that it needs no branch."""
    low, high = min(np.int64(left), np.int64(up)), max(np.int64(left), np.int64(up))
    threshold = 3 * np.int64(corner) - low - high
    inner = low if high <= threshold else np.int64(corner)
    return high if threshold <= low else inner
