"""Depth encodings that no scale can express."""

from typing import Literal, cast, get_args

import numpy as np

from ..errors import InputError
from ..lens import Lens

DepthEncoding = Literal["linear", "sun-rgbd", "kinect-disparity", "radial"]


def parse_depth_encoding(name: str | None) -> DepthEncoding | None:
    """Accept any letter case, and `_` for `-`."""
    if not name:
        return None
    encoding = name.strip().lower().replace("_", "-")
    if encoding not in get_args(DepthEncoding):
        expected = ", ".join(get_args(DepthEncoding))
        raise InputError(f"depth_encoding is {name[:40]!r}; expected one of {expected}")
    return cast(DepthEncoding, encoding)


def convert_to_uint16(stored: np.ndarray, encoding: DepthEncoding) -> np.ndarray:
    """Return `stored` as uint16, or raise if its values cannot be of `encoding`."""
    if stored.dtype.kind == "f" or stored.min() < 0 or stored.max() > 0xFFFF:
        raise InputError(f"depth_encoding {encoding} needs 16-bit integers, not {stored.dtype}")
    return stored.astype(np.uint16, copy=False)


def decode_sun_rgbd(stored: np.ndarray) -> np.ndarray:
    """Return uint16 millimetres from SUN RGB-D and SUN3D values, which are rotated by 3 bits."""
    return (stored >> 3) | (stored << 13)


def convert_radial_to_z(distance_m: np.ndarray, lens: Lens | None) -> np.ndarray:
    """Return Z, float32 (H, W), from distances along each pixel's ray."""
    if lens is None or not lens.has_centre:
        raise InputError("depth_encoding radial needs the intrinsics: give fx, cx and cy")
    rays = lens.rays(distance_m.shape)
    return distance_m / np.sqrt(1 + rays[..., 0] ** 2 + rays[..., 1] ** 2)
