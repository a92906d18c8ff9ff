"""Read OpenEXR images, in which renderers and some data sets store depth as floats."""

import io
from typing import Any

import numpy as np
import OpenEXR

from ..errors import InputError
from .image_size import check_size

_MAX_CHANNEL_COUNT = 32
"""The library decodes every channel, so this bounds its memory."""
_DEPTH_CHANNEL_NAMES = ("z", "depth")


def decode(data: bytes, input_name: str, max_pixels: int, role: str) -> np.ndarray:
    """Return float32 (H, W) or RGB (H, W, 3). For the `role` depth, a Z channel is preferred."""
    parts = _open(data, header_only=True).parts
    if len(parts) != 1:
        raise InputError(f"{input_name} has {len(parts)} parts or is damaged; expected one image")
    header = parts[0].header
    (left, top), (right, bottom) = (corner.tolist() for corner in header["dataWindow"])
    check_size(right - left + 1, bottom - top + 1, input_name, max_pixels)
    if len(header["channels"]) > _MAX_CHANNEL_COUNT or header.get("type") not in (
        None,
        OpenEXR.scanlineimage,
        OpenEXR.tiledimage,
    ):
        raise InputError(f"{input_name} is a deep image or has over {_MAX_CHANNEL_COUNT} channels")
    channels = {name: channel.pixels for name, channel in _open(data).channels().items()}
    names = _select_channels(list(channels), role, input_name)
    pixels = np.dstack([channels[name] for name in names]).astype(np.float32)
    # Unity and others write depth to red alone.
    return pixels[..., 0] if role == "depth" and not pixels[..., 1:].any() else pixels


def _open(data: bytes, header_only: bool = False) -> Any:
    return OpenEXR.File(io.BytesIO(data), separate_channels=True, header_only=header_only)


def _select_channels(names: list[str], role: str, input_name: str) -> list[str]:
    depth_names = [
        name for name in names if name.lower() in _DEPTH_CHANNEL_NAMES or "depth" in name.lower()
    ]
    if role == "depth" and len(depth_names) == 1 and "X" not in names:
        return depth_names
    if {"R", "G", "B"} <= set(names):
        return ["R", "G", "B"]
    if len(opaque_names := [name for name in names if name != "A"]) == 1:
        return opaque_names
    raise InputError(f"{input_name} has the channels {names[:8]}; expected Z, Y or R, G and B")
