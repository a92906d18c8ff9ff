"""Read `.npy` and `.npz` files, checking each header before its values are loaded."""

import io
import math
import zipfile
from collections.abc import Callable
from typing import IO, NamedTuple

import numpy as np

from ..errors import InputError
from ..file_roles import IMAGE_WORDS, split_role, split_words
from .image_size import check_size

NPY_MAGIC = b"\x93NUMPY"
NPZ_MAGIC = b"PK\x03\x04"
_MAX_MEMBER_COUNT = 256
_MAX_CALIBRATION_VALUE_COUNT = 16
"""A 4x4 matrix. Smaller arrays are calibration; larger ones are images."""


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_column_major: bool
    dtype: np.dtype

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "buif" and self.dtype.itemsize <= 8

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The shape as (H, W) or (H, W, C), without a batch axis of length 1; None if no image."""
        shape = self.shape
        while len(shape) > 2 and shape[0] == 1:
            shape = shape[1:]
        is_image = len(shape) in (2, 3) and math.prod(shape[2:]) in range(1, 5)
        return shape if is_image and self.is_numeric else None


def decode_npy(stream: IO[bytes], input_name: str, max_pixels: int) -> np.ndarray:
    """Return the image in an `.npy` stream, (H, W) or (H, W, C), in native byte order."""
    header = _read_header(stream)
    if not (shape := header.image_shape):
        raise InputError(
            f"{input_name} holds {header.dtype} of shape {header.shape}, not one image"
        )
    check_size(shape[1], shape[0], input_name, max_pixels)
    return _read_values(stream, header).reshape(shape)


def decode_npz(data: bytes, input_name: str, max_pixels: int, role: str) -> np.ndarray:
    """Return the array that is named for `role`, such as `depth`, or else the only image."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        roles = _list_image_roles(archive)
        names = [name for name in roles if roles[name] == role] or list(roles)
        if len(names) != 1:
            listed = ", ".join(repr(name.removesuffix(".npy")[:30]) for name in names[:8])
            raise InputError(
                f"{input_name} holds {len(names)} images ({listed}); "
                f"expected one, or one named {role}"
            )
        with archive.open(names[0]) as stream:
            return decode_npy(stream, input_name, max_pixels)


def list_npz_roles(data: bytes) -> set[str]:
    """Return the roles, such as `colour`, that the names of an archive's images state."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return set(_list_image_roles(archive).values())


def read_small_arrays(data: bytes, name: str) -> dict[str, np.ndarray]:
    """Return the numeric arrays of calibration size by name. An `.npy` file's is called `name`."""
    if data.startswith(NPY_MAGIC):
        return _read_if_small({name: lambda: io.BytesIO(data)})
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return _read_if_small(
            {
                member.removesuffix(".npy"): lambda member=member: archive.open(member)
                for member in _list_members(archive)
            }
        )


def _read_if_small(openers: dict[str, Callable[[], IO[bytes]]]) -> dict[str, np.ndarray]:
    arrays = {}
    for name, open_stream in openers.items():
        with open_stream() as stream:
            header = _read_header(stream)
            if header.is_numeric and 0 < math.prod(header.shape) <= _MAX_CALIBRATION_VALUE_COUNT:
                arrays[name] = _read_values(stream, header)
    return arrays


def _list_members(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist()[:_MAX_MEMBER_COUNT] if name.endswith(".npy")]


def _list_image_roles(archive: zipfile.ZipFile) -> dict[str, str]:
    roles = {}
    for name in _list_members(archive):
        with archive.open(name) as stream:
            shape = _read_header(stream).image_shape
        if shape and math.prod(shape) > _MAX_CALIBRATION_VALUE_COUNT:
            stem = name.removesuffix(".npy")
            is_colour = stem.lower() in IMAGE_WORDS and shape[2:] in ((3,), (4,))
            roles[name] = "colour" if is_colour else split_role(split_words(stem))[0]
    return roles


def _read_header(stream: IO[bytes]) -> _Header:
    npy = np.lib.format
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    return _Header(*read_header(stream))


def _read_values(stream: IO[bytes], header: _Header) -> np.ndarray:
    data = stream.read(math.prod(header.shape) * header.dtype.itemsize)
    values = np.frombuffer(data, header.dtype)
    values = values.reshape(header.shape, order="F" if header.is_column_major else "C")
    return values.astype(header.dtype.newbyteorder("="), order="C")
