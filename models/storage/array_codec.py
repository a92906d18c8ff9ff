"""The arrays of one cache as a checksummed safetensors blob."""

import json
from collections.abc import Mapping
from functools import lru_cache

import deflate
import numpy as np
import safetensors.numpy

_LENGTH_BYTES = 8
"""A blob starts with the length of its JSON header."""

_DTYPES = {"BOOL": np.dtype(bool)} | {
    f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype.newbyteorder("<")
    for dtype in map(np.dtype, "bhiqBHIQefd")
}
"""By safetensors' names, such as F16."""

_Layout = tuple[str, tuple[int, ...], np.dtype, slice]
"""An array's name, shape, type and range of bytes after the header."""


def encode_arrays(arrays: Mapping[str, np.ndarray]) -> tuple[int, bytes]:
    """Return the CRC-32 and the blob."""
    data = safetensors.numpy.save({k: np.ascontiguousarray(a) for k, a in arrays.items()})
    return deflate.crc32(data), data


def decode_arrays(checksum: int, data: bytes) -> dict[str, np.ndarray] | None:
    """Return read-only views of `data`, or None if it is damaged.

    `safetensors.numpy.load` would parse and copy each blob, which triples the time to open a
    model. Most examples have identical headers, so those are parsed once.
    """
    if deflate.crc32(data) != checksum:
        return None
    header = data[: _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")]
    # NumPy accepts a negative or overflowing `offset`, but a slice stays within `data`.
    buffer = memoryview(data)[len(header) :]
    try:
        return {
            name: np.ndarray(shape, dtype, buffer[byte_range])
            for name, shape, dtype, byte_range in _parse_header(header)
        }
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return None


@lru_cache(maxsize=16)
def _parse_header(header: bytes) -> list[_Layout]:
    return [
        (name, tuple(e["shape"]), _DTYPES[e["dtype"]], slice(*e["data_offsets"]))
        for name, e in json.loads(header[_LENGTH_BYTES:]).items()
    ]
