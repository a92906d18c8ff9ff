"""Read the small numeric arrays of a MATLAB level 5 file, such as YCB-Video's `meta.mat`.

SciPy's reader indexes a table with an unchecked type code, so a damaged file crashes the process.
"""

import struct
import zlib
from collections.abc import Iterator

import numpy as np

_HEADER_BYTES = 128
_LEVEL_5_MARKERS = {b"\0\1IM": "<", b"\1\0MI": ">"}
_MATRIX_TYPE, _COMPRESSED_TYPE = 14, 15
_DTYPE_BY_TYPE = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8"}
_DTYPE_BY_TYPE |= {12: "i8", 13: "u8"}
_NUMERIC_CLASSES = range(6, 16)
_MAX_MATRIX_BYTES = 320
"""A 4x4 matrix of doubles with its name. Larger variables are skipped without inflating them."""


def read_small_arrays(data: bytes) -> dict[str, np.ndarray]:
    """Return the small real arrays by name. Damaged `data` may raise any exception."""
    if not (order := _LEVEL_5_MARKERS.get(data[_HEADER_BYTES - 4 : _HEADER_BYTES])):
        raise ValueError("expected a level 5 file, as MATLAB's `save -v7` writes")
    arrays = {}
    for element_type, content in _split_elements(data[_HEADER_BYTES:], order):
        if element_type == _COMPRESSED_TYPE:
            inflater = zlib.decompressobj()
            inflated = inflater.decompress(content, _MAX_MATRIX_BYTES)
            if not inflater.eof:
                continue
            element_type, content = next(_split_elements(inflated, order))
        if element_type == _MATRIX_TYPE and 0 < len(content) <= _MAX_MATRIX_BYTES:
            (_, flags), *fields = _split_elements(content, order)
            matrix_class = struct.unpack_from(f"{order}I", flags)[0] & 0xFF
            if matrix_class in _NUMERIC_CLASSES and len(fields) == 3:  # A fourth is imaginary.
                (_, shape), (_, name), (value_type, values) = fields
                array = np.frombuffer(values, order + _DTYPE_BY_TYPE[value_type])
                arrays[name.decode()] = array.reshape(np.frombuffer(shape, f"{order}i4"), order="F")
    return arrays


def _split_elements(data: bytes, order: str) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the content of each tagged element."""
    offset = 0
    while offset < len(data):
        element_type, byte_count = struct.unpack_from(f"{order}II", data, offset)
        if small_count := element_type >> 16:  # Up to 4 bytes share 8 with their tag.
            yield element_type & 0xFFFF, data[offset + 4 : offset + 4 + small_count]
            offset += 8
            continue
        end = offset + 8 + byte_count
        if not element_type or end > len(data):
            raise ValueError("it is truncated")
        yield element_type, data[offset + 8 : end]
        offset = end if element_type == _COMPRESSED_TYPE else end + -byte_count % 8
