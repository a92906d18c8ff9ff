"""Inspect the header of a TIFF or BigTIFF file. Pillow cannot: it opens no 16- or 64-bit floats."""

import struct
from typing import NamedTuple

from ..errors import InputError
from .image_size import check_size

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WIDTH, _HEIGHT, _TILE_WIDTH, _TILE_HEIGHT = 256, 257, 322, 323
_BITS_PER_SAMPLE, _PREDICTOR, _SAMPLE_FORMAT = 258, 317, 339
_UNSIGNED_FORMAT, _FLOAT_FORMAT, _FLOAT_PREDICTOR = 1, 3, 3
_STRUCT_CODE_BY_TYPE = {3: "H", 4: "I", 16: "Q"}


class _Page(NamedTuple):
    values: dict[int, int]
    """By tag, for integer tags with one value."""
    offsets: dict[int, int]
    """Where each of those values is stored."""
    next_pointer: int
    """Where the offset of the next page is stored."""


def prepare_for_decoding(data: bytes, input_name: str, max_pixels: int) -> tuple[bytes, bool]:
    """Check the size; return the bytes for OpenCV, and whether its uint16 output holds float16.

    OpenCV does not decode half floats, so they are relabelled as integers of the same width.
    """
    order, is_big = "<" if data.startswith(b"II") else ">", b"+" in data[:4]
    page = _read_page(data, order, is_big, 8 if is_big else 4)
    values = page.values
    size = values[_WIDTH], values[_HEIGHT]
    tile_size = values.get(_TILE_WIDTH, 0), values.get(_TILE_HEIGHT, 0)
    check_size(max(size[0], tile_size[0]), max(size[1], tile_size[1]), input_name, max_pixels)
    if any(data[page.next_pointer : page.next_pointer + (8 if is_big else 4)]):
        next_values = _read_page(data, order, is_big, page.next_pointer).values
        if (next_values.get(_WIDTH), next_values.get(_HEIGHT)) == size:
            raise InputError(f"{input_name} is a stack of images: save one file a frame")
    if (values.get(_BITS_PER_SAMPLE), values.get(_SAMPLE_FORMAT)) != (16, _FLOAT_FORMAT):
        return data, False
    if values.get(_PREDICTOR) == _FLOAT_PREDICTOR:
        raise InputError(
            f"{input_name} is a float16 TIFF with the floating-point predictor, which is not "
            "supported: save it as float32, or without a predictor"
        )
    relabelled = bytearray(data)
    struct.pack_into(f"{order}H", relabelled, page.offsets[_SAMPLE_FORMAT], _UNSIGNED_FORMAT)
    return bytes(relabelled), True


def _read_page(data: bytes, order: str, is_big: bool, pointer: int) -> _Page:
    offset_code, count_code = ("Q", "Q") if is_big else ("I", "H")
    entry_head = struct.Struct(f"{order}HH{offset_code}")
    entry_bytes = entry_head.size + struct.calcsize(order + offset_code)
    (start,) = struct.unpack_from(order + offset_code, data, pointer)
    (entry_count,) = struct.unpack_from(order + count_code, data, start)
    start += struct.calcsize(order + count_code)
    end = start + entry_count * entry_bytes
    values, offsets = {}, {}
    for entry in range(start, end, entry_bytes):
        tag, value_type, value_count = entry_head.unpack_from(data, entry)
        is_size = tag in (_WIDTH, _HEIGHT, _TILE_WIDTH, _TILE_HEIGHT)
        if is_size or (value_count == 1 and value_type in _STRUCT_CODE_BY_TYPE):
            offsets[tag] = entry + entry_head.size
            code = order + _STRUCT_CODE_BY_TYPE[value_type]
            # Of a repeated tag, libtiff may take either value.
            values[tag] = max(values.get(tag, 0), struct.unpack_from(code, data, offsets[tag])[0])
    return _Page(values, offsets, end)
