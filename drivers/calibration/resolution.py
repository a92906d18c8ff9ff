"""Combine calibration files into the lenses and the depth scale of one frame."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from ..codecs.depth_units import MILLIMETRE, sample_valid_values
from ..errors import InputError
from ..lens import Lens
from .calibration_file import CalibrationFile, Extrinsics, Intrinsics, Size

_MAX_DISAGREEMENT = 0.01
"""Lenses that differ by this fraction of the focal length are two calibrations of one camera."""
_MAX_ASPECT_ERROR = 0.01
"""ScanNet's 1296x968 colour and 640x480 depth differ by 0.4 %."""
_MAX_CENTRE_ERROR = 0.08
"""A real principal point is within this fraction of the image's size from its centre."""
_COMMON_WIDTHS = (160, 256, 320, 480, 512, 640, 720, 848, 960, 1024, 1280, 1440, 1920, 2560, 3840)
_MAX_FLOAT_MEDIAN_M = 60.0


class FittedLens(NamedTuple):
    """A lens in the pixels of one image, and the notes on how it was obtained."""

    lens: Lens | None
    notes: tuple[str, ...] = ()


def has_same_aspect(first: Size, second: Size) -> bool:
    """Return whether two sizes are one view at two resolutions, allowing for rounding."""
    (width, height), (larger_width, larger_height) = sorted((first, second))
    expected_height = larger_height * width / larger_width
    return abs(height - expected_height) <= max(_MAX_ASPECT_ERROR * height, 0.5)


def format_size(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def resize_lens(lens: Lens, size: Size, new_size: Size) -> Lens:
    """Return the lens of the same view at `new_size`. Pixel centres are at whole coordinates."""
    zoom_x, zoom_y = new_size[0] / size[0], new_size[1] / size[1]
    return replace(
        lens,
        fx=lens.fx * zoom_x,
        fy=lens.fy * zoom_y,
        cx=None if lens.cx is None else (lens.cx + 0.5) * zoom_x - 0.5,
        cy=None if lens.cy is None else (lens.cy + 0.5) * zoom_y - 0.5,
    )


def compute_disagreement(first: Lens, second: Lens) -> float:
    """Return the largest difference in fx, fy, cx or cy as a fraction of the focal length."""
    pairs = [(getattr(first, name), getattr(second, name)) for name in ("fx", "fy", "cx", "cy")]
    return max(abs(a - b) for a, b in pairs if a is not None and b is not None) / first.fx


def resolve_lens(
    candidates: Sequence[Intrinsics],
    size: Size,
    other_size: Size | None = None,
    allows_conflict: bool = False,
) -> FittedLens:
    """Return the lens of an image of `size` on which all `candidates` agree.

    `other_size` is that of the frame's other image, for which a lens may have been stated.
    """
    fitted = [(item, _fit_lens(item, size, other_size)) for item in candidates]
    usable = [(item, result.lens, result.notes) for item, result in fitted if result.lens]
    notes = tuple(note for _, result in fitted if not result.lens for note in result.notes)
    if not usable:
        return FittedLens(None, notes)
    # Of lenses that agree, the first with a principal point is used.
    first, lens, own_notes = min(usable, key=lambda item: item[1].cx is None)
    for other, other_lens, _ in usable:
        if not allows_conflict and compute_disagreement(lens, other_lens) > _MAX_DISAGREEMENT:
            raise InputError(
                f"the intrinsics in {first.origin} ({_format_lens(lens)}) and {other.origin} "
                f"({_format_lens(other_lens)}) conflict: remove one, or give --fx --cx --cy"
            )
    return FittedLens(lens, own_notes + notes)


def resolve_scale(files: Sequence[CalibrationFile], stored: np.ndarray) -> float | None:
    """Return the metres per unit of `stored` depth on which all `files` agree."""
    scales = []
    for stated in (scale for file in files for scale in file.scales):
        is_millimetres = stated.may_be_millimetres and not _is_float_metres(stored, stated.value)
        scales.append((stated.origin, stated.value / 1000 if is_millimetres else stated.value))
    for origin, scale in scales[1:]:
        if not math.isclose(scale, scales[0][1], rel_tol=1e-4):
            raise InputError(
                f"the depth scales in {scales[0][0]} ({scales[0][1]:g} m) and {origin} "
                f"({scale:g} m) conflict: remove one, or give --depth-scale"
            )
    if scales and math.isclose(scales[0][1], MILLIMETRE, rel_tol=1e-6):
        return MILLIMETRE  # librealsense reports it in single precision.
    return scales[0][1] if scales else None


def resolve_extrinsics(files: Sequence[CalibrationFile]) -> Extrinsics | None:
    """Return the transform from the depth to the colour camera on which all `files` agree."""
    stated = [extrinsics for file in files for extrinsics in file.extrinsics]
    for other in stated[1:]:
        if not (
            np.allclose(other.rotation, stated[0].rotation, atol=2e-3)
            and np.allclose(other.translation_m, stated[0].translation_m, atol=1e-3)
        ):
            raise InputError(
                f"the extrinsics in {stated[0].origin} and {other.origin} conflict: remove one"
            )
    return stated[0] if stated else None


def _is_float_metres(stored: np.ndarray, scale: float) -> bool:
    if stored.dtype.kind != "f" or scale > 1:
        return False
    values = sample_valid_values(stored)
    return not values.size or values[values.size // 2] * scale < _MAX_FLOAT_MEDIAN_M


def _format_lens(lens: Lens) -> str:
    names = ("fx", "fy") if lens.cx is None else ("fx", "fy", "cx", "cy")
    return ", ".join(f"{name} {getattr(lens, name):.1f}" for name in names)


def _fit_lens(intrinsics: Intrinsics, size: Size, other_size: Size | None) -> FittedLens:
    lens = intrinsics.lens
    if lens.cx is None and intrinsics.may_be_cropped:
        return FittedLens(lens)
    stated_size = intrinsics.size or _infer_size(intrinsics, size, other_size)
    if stated_size == size:
        return FittedLens(lens)
    if not has_same_aspect(stated_size, size):
        note = (
            f"ignored the intrinsics in {PurePath(intrinsics.origin).name}: they are for "
            f"{format_size(stated_size)}, but the image is {format_size(size)}"
        )
        return FittedLens(None, (note,))
    note = f"the intrinsics are scaled from {format_size(stated_size)} to {format_size(size)}"
    return FittedLens(resize_lens(lens, stated_size, size), (note,))


def _infer_size(intrinsics: Intrinsics, size: Size, other_size: Size | None) -> Size:
    """Return the size whose centre the principal point is near; by default, `size`."""
    cx, cy = intrinsics.lens.cx, intrinsics.lens.cy
    if cx is None or cy is None:
        return size

    def compute_centre_error(candidate: Size) -> float:
        return max(abs((cx + 0.5) / candidate[0] - 0.5), abs((cy + 0.5) / candidate[1] - 0.5))

    if compute_centre_error(size) <= _MAX_CENTRE_ERROR:
        return size
    if other_size and compute_centre_error(other_size) <= _MAX_CENTRE_ERROR:
        return other_size
    if intrinsics.may_be_cropped:
        return size
    candidates = [(width, max(round(width * size[1] / size[0]), 1)) for width in _COMMON_WIDTHS]
    best = min(candidates, key=compute_centre_error)
    return best if compute_centre_error(best) <= _MAX_CENTRE_ERROR / 2 else size
