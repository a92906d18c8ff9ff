"""Call a camera's C library through ctypes."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import UnavailableError

Signatures = Mapping[str, tuple[Any, ...]]
"""Per function: the result type, then the argument types. ctypes truncates undeclared pointers."""


def load_library(
    path: str | None, names: Sequence[str], signatures: Signatures, install_hint: str
) -> ctypes.CDLL:
    """Load the library at `path`, or else the first of `names` that is installed."""
    failures: list[str] = []
    for name in [path] if path else names:
        try:
            library = ctypes.CDLL(name)
        except OSError as error:
            failures.append(str(error))
            continue
        for symbol, (result, *arguments) in signatures.items():
            if not hasattr(library, symbol):
                raise UnavailableError(
                    f"{name} is the wrong library: it has no {symbol}; {install_hint}"
                )
            function = getattr(library, symbol)
            function.restype, function.argtypes = result, arguments
        return library
    # A missing dependency of an installed library is more informative than the absent names.
    specific = [failure for failure in failures if path or not failure.startswith(tuple(names))]
    cause = f"cannot be loaded ({specific[0]})" if specific else "is not installed"
    raise UnavailableError(f"{path or names[0]} {cause}: {install_hint}")


def copy_pixels(
    pointer: int, shape: tuple[int, ...], dtype: DTypeLike, stride_bytes: int = 0
) -> np.ndarray:
    """Copy an image out of a buffer that the library will reuse."""
    row_bytes = int(np.prod(shape[1:])) * np.dtype(dtype).itemsize
    stride_bytes = max(stride_bytes, row_bytes)
    buffer = (ctypes.c_uint8 * (shape[0] * stride_bytes)).from_address(pointer)
    rows = np.ctypeslib.as_array(buffer).reshape(shape[0], stride_bytes)
    return rows[:, :row_bytes].copy().view(dtype).reshape(shape)
