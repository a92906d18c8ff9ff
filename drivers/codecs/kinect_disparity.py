"""Convert a Kinect v1's raw 11-bit disparity to depth, by the calibration common to all units."""

from typing import Any

import numpy as np

from ..errors import InputError
from ..frame import Frame
from ..lens import Lens

LENS = Lens(594.21, 591.04, 339.5, 242.7)
SHAPE = (480, 640)
ASSUMED = (
    "depth and intrinsics follow the generic Kinect v1 calibration, not this unit's",
    "colour is left out: it comes from another lens, and no calibration is stored",
)
_NO_READING = 2047
_MAX_DISPARITY = 1052  # 10 m. The formula diverges at 1085.
_DISPARITY_RANGE = (200, 1100)
"""Every reading of a real camera lies within this range."""

_DEPTH_BY_DISPARITY_M = np.zeros(_NO_READING + 1, np.float32)
_DEPTH_BY_DISPARITY_M[: _MAX_DISPARITY + 1] = 1 / (
    3.3309495161 - 0.0030711016 * np.arange(_MAX_DISPARITY + 1)
)


def convert_to_metres(disparity: np.ndarray) -> np.ndarray:
    """Return float32 Z for uint16 `disparity`, with 0 where there is no reading."""
    return _DEPTH_BY_DISPARITY_M.take(disparity, mode="clip")


def build_disparity_frame(disparity: np.ndarray, **fields: Any) -> Frame:
    """Return the Frame of a 640x480 disparity image, with its assumptions."""
    return Frame(convert_to_metres(disparity), lens=LENS, assumed=ASSUMED, **fields)


def restore_byte_order(stored: np.ndarray) -> np.ndarray:
    """Return uint16 disparity: libfreenect writes little-endian PGM, against the standard."""
    disparity = stored if stored.max() <= _NO_READING else stored.byteswap()
    if disparity.max() > _NO_READING:
        raise InputError(f"Kinect disparity has 11 bits, but the values reach {stored.max()}")
    return disparity


def is_disparity(stored: np.ndarray) -> bool:
    """Return whether `stored` has a Kinect's value for "no reading", and else only disparities."""
    if stored.shape != SHAPE or stored.dtype != np.uint16:
        return False
    # The last 8 columns never have a reading; the first are tested for mirrored images.
    corners = stored[0, [0, -1]].tolist()
    if _NO_READING not in corners:
        if 0xFF07 not in corners:
            return False
        stored = stored.byteswap()
    readings = stored[stored != _NO_READING]
    return bool(((readings >= _DISPARITY_RANGE[0]) & (readings <= _DISPARITY_RANGE[1])).all())
