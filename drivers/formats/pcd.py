"""PCL point clouds, organised or not: one frame a file."""

import io
import struct
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pydantic import ValidationError
from pypcd4.pypcd4 import Encoding, MetaData, PointCloud

from ..codecs.image_decoder import check_size
from ..codecs.point_cloud import unpack_rgb
from ..errors import InputError, TooLargeError
from ..source_types import Source, SourceOptions
from .cloud_source import open_cloud

_MAX_POINT_BYTES = 256
_MAX_HEADER_LINES = 100
_MAX_LZF_RATIO = 100


def open_recording(path: Path, options: SourceOptions) -> Source:
    return open_cloud("pcd", path, options, _read_cloud)


def _read_cloud(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    with path.open("rb") as file:
        header = _read_header(file)
        records = _read_points(file, header, path.stat().st_size)
    if min(records.shape) == 1:
        records = records.ravel()
    return np.stack([records[axis] for axis in "xyz"], axis=-1), _extract_image(records, header)


def _read_header(file: BinaryIO) -> MetaData:
    lines = []
    for line in islice(iter(lambda: file.readline(4096), b""), _MAX_HEADER_LINES):
        lines.append(line.decode("utf-8-sig", "replace").strip())
        if lines[-1].startswith("DATA"):
            break
    else:
        raise InputError("its header is truncated: there is no DATA line")
    # pypcd4 insists on COUNT, which is optional, and on a VERSION that changes nothing here.
    fields = next(line for line in lines if line.startswith("FIELDS")).split()[1:]
    try:
        header = MetaData.parse_header(["COUNT" + " 1" * len(fields), *lines, "VERSION 0.7"])
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(
            f"its header's {str(first_error['loc'][0]).upper()}: {first_error['msg']}"
        ) from None
    check_size(header.width, header.height, "the cloud")
    if header.points != header.width * header.height:
        raise InputError(f"it has {header.points} POINTS, but is {header.width}x{header.height}")
    if not {"x", "y", "z"} <= set(header.fields):
        raise InputError(f"it needs the fields x, y and z, but has {' '.join(header.fields)}")
    if sum(map(int.__mul__, header.size, header.count)) > _MAX_POINT_BYTES:
        raise TooLargeError(f"a point is larger than the limit of {_MAX_POINT_BYTES} bytes")
    return header


def _read_points(file: BinaryIO, header: MetaData, file_bytes: int) -> np.ndarray:
    dtype = header.build_dtype()
    size = header.points * dtype.itemsize
    if header.data == Encoding.ASCII:  # pypcd4 would insist on single spaces.
        is_complete = file.tell() + 2 * header.points <= file_bytes
        points = np.loadtxt(file, dtype, ndmin=1) if is_complete else ()
    elif header.data == Encoding.BINARY:
        points = np.frombuffer(file.read(size), dtype) if file.tell() + size <= file_bytes else ()
    else:
        packed, unpacked = struct.unpack("<II", sizes := file.read(8))
        is_complete = (
            file.tell() + packed <= file_bytes and unpacked == size <= packed * _MAX_LZF_RATIO
        )
        normalised = io.BytesIO(
            header.compose_header().encode() + sizes + file.read(is_complete * packed)
        )
        points = PointCloud.from_fileobj(normalised).pc_data if is_complete else ()  # pyright: ignore[reportArgumentType]
    if len(points) != header.points:
        raise InputError(f"it is truncated or damaged: it does not hold {header.points:,} points")
    return np.reshape(points, (header.height, header.width))


def _extract_image(records: np.ndarray, header: MetaData) -> np.ndarray | None:
    for field in ("rgb", "rgba"):
        if field in header.fields and records[field].itemsize == 4:
            return unpack_rgb(records[field])
    if "intensity" in header.fields:
        return np.nan_to_num(records["intensity"].astype(np.float32), posinf=0, neginf=0)
    return None
