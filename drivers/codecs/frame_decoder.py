"""Decode the layers of a frame (depth, image and mask) from image files."""

from typing import cast

import cv2
import numpy as np

from ..errors import InputError
from ..frame import MAX_PIXELS, ImageKind
from ..lens import Lens
from . import image_decoder
from .depth_units import SATURATED_VALUE
from .image_decoder import RawLayout

_BRITISH_SPELLINGS = {"color": "colour", "gray": "grey"}
_SATURATED_METRES = (SATURATED_VALUE / 1000, SATURATED_VALUE / 5000, SATURATED_VALUE / 10000)
"""What "no reading" becomes when a script divides a 16-bit image by its scale."""
_DISPLAY_GAMMA = 2.2
_MIN_SOLID_FRACTION = 0.5
"""Of a mask's interior, the fraction that is locally constant in a label image but not a matte."""
_MIN_INSTANCE_PIXEL_COUNT = 4
"""Pixels whose 3x3 neighbourhood has one value. The ramp of an anti-aliased edge has none."""


def make_lens(
    fx: float | None = None,
    fy: float | None = None,
    cx: float | None = None,
    cy: float | None = None,
    distortion: tuple[float, ...] = (),
) -> Lens | None:
    """Return the lens, or None without a focal length. One focal length stands for both."""
    if fx is not None:
        return Lens(fx, fx if fy is None else fy, cx, cy, distortion)
    if fy is not None:
        return Lens(fy, fy, cx, cy, distortion)
    Lens(1, 1, cx, cy, distortion)  # Validates the remaining values.
    return None


def parse_image_kind(name: str | None) -> ImageKind | None:
    """Accept either spelling and any letter case. `Frame` validates the result."""
    if not name:
        return None
    return cast(ImageKind, _BRITISH_SPELLINGS.get(name.lower(), name.lower()))


def decode_depth(
    data: bytes, input_name: str, max_pixels: int = MAX_PIXELS, raw_layout: RawLayout | None = None
) -> np.ndarray:
    """Return depth in its stored units, (H, W). `input_name` names the file in errors."""
    stored = image_decoder.decode(data, input_name, max_pixels, "depth", raw_layout)
    if stored.dtype.itemsize == 1:
        raise InputError(
            f"{input_name} is an 8-bit image, not measured depth: "
            "use 16-bit PNG, PGM or TIFF, or floats in metres"
        )
    stored = _reduce_equal_channels(stored)
    if stored.ndim != 2:
        raise InputError(
            f"{input_name} has {stored.shape[2]} channels, but depth has one value a pixel"
        )
    if stored.dtype.kind != "f":
        return stored
    with np.errstate(over="ignore", invalid="ignore"):
        stored = stored.astype(np.float32)
        largest = np.fmax.reduce(stored, axis=None)
        if np.isclose(largest, _SATURATED_METRES, rtol=1e-6, atol=0).any():
            stored[stored == largest] = 0
    return stored


def decode_image(
    data: bytes,
    input_name: str,
    kind: ImageKind | None = None,
    max_pixels: int = MAX_PIXELS,
    raw_layout: RawLayout | None = None,
) -> np.ndarray:
    """Return uint8 RGB (H, W, 3), or grey or amplitude (H, W) in a type that `Frame` accepts."""
    pixels = image_decoder.decode(data, input_name, max_pixels, kind or "colour", raw_layout)
    if kind in ("grey", "amplitude") or pixels.shape[2:] == (2,):
        pixels = _reduce_equal_channels(pixels)
    if pixels.dtype not in (np.uint8, np.uint16):
        with np.errstate(over="ignore", invalid="ignore"):
            pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    if pixels.ndim == 2:
        return np.ascontiguousarray(pixels)
    rgb = pixels[..., :3]
    if rgb.dtype == np.uint16:
        rgb = np.right_shift(rgb, 8)
    elif rgb.dtype == np.float32:
        if data.startswith(image_decoder.EXR_MAGIC):  # Linear light.
            rgb = rgb.clip(0, 1) ** (1 / _DISPLAY_GAMMA)
        rgb = np.rint(rgb * 255 if rgb.max() <= 1 else rgb).clip(0, 255)
    return np.ascontiguousarray(rgb, np.uint8)


def decode_mask(data: bytes, input_name: str, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """Return the pixels that are not black or, in a cut-out, not transparent: bool (H, W).

    Raises `InputError` for a label image with several instance ids.
    """
    pixels = image_decoder.decode(data, input_name, max_pixels, "mask")
    if pixels.shape[2:] in ((2,), (4,)):
        alpha = pixels[..., -1]
        if alpha.min() == 0 < alpha.max():
            return alpha > 0
        pixels = pixels[..., :-1]
    values = pixels if pixels.ndim == 2 else np.maximum.reduce(list(np.moveaxis(pixels, 2, 0)))
    if data.startswith(image_decoder.JPEG_MAGIC):  # JPEG leaves ringing around every edge.
        return values > values.max() // 2
    mask = values > 0
    if (instance_count := _count_instances(pixels, mask)) > 1:
        raise InputError(
            f"{input_name} has {instance_count} instance ids, but a mask marks one object: "
            "save one mask for each, or annotate them in a COCO file"
        )
    return mask


def _count_instances(pixels: np.ndarray, mask: np.ndarray) -> int:
    """Count the values of `pixels` that each fill a solid region of `mask`."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    window = np.s_[top : top + height, left : left + width]
    pixels, mask = pixels[window], mask[window]
    if not width or (pixels.ndim == 2 and np.array_equal(pixels == pixels.max(), mask)):
        return int(width > 0)
    with np.errstate(over="ignore", invalid="ignore"):
        labels = np.nan_to_num(np.atleast_3d(pixels).astype(np.float32), posinf=0, neginf=0)
        labels = labels @ 256 ** np.arange(labels.shape[2], dtype=float)
    kernel = np.ones((3, 3), np.uint8)
    is_interior = cv2.erode(mask.astype(np.uint8), kernel) > 0
    is_solid = is_interior & (cv2.erode(labels, kernel) == cv2.dilate(labels, kernel))
    if np.count_nonzero(is_solid) < _MIN_SOLID_FRACTION * np.count_nonzero(is_interior):
        return 1
    values, pixel_counts = np.unique(labels[is_solid], return_counts=True)
    is_probability = pixels.dtype.kind == "f" and (values % 1).any()
    return 1 if is_probability else int(np.sum(pixel_counts >= _MIN_INSTANCE_PIXEL_COUNT))


def _reduce_equal_channels(pixels: np.ndarray) -> np.ndarray:
    """Return (H, W) where `pixels` is grey with alpha or has equal colour channels."""
    if pixels.ndim == 3 and (
        pixels.shape[2] == 2
        or all(np.array_equal(pixels[..., 0], pixels[..., i], equal_nan=True) for i in (1, 2))
    ):
        return pixels[..., 0]
    return pixels
