"""Convert stored depth to metres, at a stated scale or at a default that the data must support."""

import math
from typing import Any

import numpy as np

from ..errors import InputError
from ..frame import SCALE_NOTE, Frame

MILLIMETRE = 0.001
TUM_UNIT = 1 / 5000
SATURATED_VALUE = 65535
"""The 16-bit maximum, which cameras and data sets store for "out of range" or "no reading"."""

_UNIT_NAMES = {1.0: "metres", MILLIMETRE: "millimetres", TUM_UNIT: "units of 1/5000 m"}
_SCALE_HINT = "give the metres per unit with --depth-scale (or depth_scale)"
_SAMPLE_COUNT = 2048

_DEFAULT_SCALE_MEDIAN_M = (0.1, 20.0)
"""The median depths that a default scale may give: the range of depth cameras."""
_STATED_SCALE_MEDIAN_M = (0.02, 60.0)
"""The median depths that a stated scale may give: from close-up scanners to outdoor lidar."""
_MAX_NEAR_LIMIT_M = 5.0
"""Depth cameras reach about this far, so a whole frame has nearer readings."""
_FAR_SCENE_M = (3.0, 10.0)
"""A whole frame whose near limit and median both exceed these is not an indoor scene."""
_MAX_CROP_PIXEL_COUNT = 320 * 240
"""A smaller image may be a crop of one distant object."""
_MAX_OBJECT_EXTENT_M = 8.0
"""Longer than furniture and vehicles."""
_MIN_SUSPECT_DEPTH_M = 3.0
"""A mistaken unit puts a scene at arm's length at least this far away."""

# Millimetres that were multiplied to fill 16 bits, and the option that reads them.
_HINT_BY_MULTIPLE = {
    10: "--depth-scale 0.0001 for tenths of a millimetre",
    8: "--depth-encoding sun-rgbd for rotated bits, or --depth-scale 0.000125",
    5: "--depth-scale 0.0002 for 1/5000 m",
}
_MIN_FRACTION_BY_MULTIPLE = {10: 0.98, 8: 0.75, 5: 0.98}
"""Of distinct values. Rotated bits are not multiples of 8 beyond 8 m."""
_MIN_LEVEL_COUNT = 24
"""Fewer distinct values may be the round numbers of a synthetic scene."""
_MIN_MEDIAN_MM = 200
"""Cameras measure nothing nearer, so smaller multiples are coarse millimetres."""

_TUM_STEP_RATIO = (5.3e-7, 5.9e-7)
"""A Kinect's depth levels are 2.85e-6 z^2 apart in millimetres, so a fifth of that in TUM units."""
_TUM_SHAPE = (480, 640)
_MIN_TUM_VALUE = 2000
"""A Kinect's minimum range, 0.4 m, in TUM units."""


def convert_to_metres(stored: np.ndarray, depth_scale: float) -> np.ndarray:
    """Return float32 metres, with 0 where `stored` is `SATURATED_VALUE`.

    Every reader rounds this way, so that the integers can be recovered exactly.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        depth_m = np.multiply(stored, np.float32(depth_scale), dtype=np.float32, casting="unsafe")
        if not stored.max() < SATURATED_VALUE:  # True for NaN too.
            np.putmask(depth_m, stored == SATURATED_VALUE, 0)
    return depth_m


def check_scale(depth_scale: float | None) -> None:
    if depth_scale is not None and not (math.isfinite(depth_scale) and 1e-9 <= depth_scale <= 1):
        raise _make_scale_error(depth_scale)


def sample_valid_values(stored: np.ndarray) -> np.ndarray:
    """Return a few thousand of the readings in `stored`, sorted; none only if there are none."""
    values = stored.ravel()
    # An odd stride visits every column of an image of even width.
    for sample in (values[:: values.size // _SAMPLE_COUNT | 1], values):
        sample = sample[(sample > 0) & (sample != SATURATED_VALUE) & np.isfinite(sample)]
        if sample.size >= _SAMPLE_COUNT // 16:
            break
    with np.errstate(over="ignore"):
        return np.sort(sample.astype(np.float32))  # NumPy sorts this type with SIMD.


def check_stated_scale(stored: np.ndarray, depth_scale: float) -> bool:
    """Raise if `depth_scale` gives an absurd depth; return whether `stored` has any reading."""
    values = sample_valid_values(stored)
    if values.size:
        _check_median(values, depth_scale, _STATED_SCALE_MEDIAN_M)
    return bool(values.size)


class DepthUnits:
    """Builds the frames of one source from depth in its stored units.

    A scale is tested on the first frame that has depth and trusted from then on, so that a covered
    lens does not end a recording.
    """

    def __init__(self, stated: float | None, integer_default: float = MILLIMETRE) -> None:
        check_scale(stated)
        self._stated_scale = stated
        self._integer_default = integer_default
        self._accepted_scales: dict[bool, float] = {}
        """By whether the values are integers."""

    def frame(self, stored: np.ndarray, assumed: tuple[str, ...] = (), **fields: Any) -> Frame:
        """Return a Frame of `stored` depth, (H, W), and the other `fields`."""
        is_integer = stored.dtype.kind != "f"
        scale = self._accepted_scales.get(is_integer) or self._select_scale(stored, is_integer)
        if self._stated_scale is None:
            assumed = (f"{SCALE_NOTE} {_UNIT_NAMES[scale]} (depth_scale {scale:g})", *assumed)
        depth_m = convert_to_metres(stored, scale)
        frame = Frame(depth_m, depth_scale=scale if is_integer else None, assumed=assumed, **fields)
        if self._stated_scale is None and scale == MILLIMETRE:
            _check_object_extent(frame)
        return frame

    def _select_scale(self, stored: np.ndarray, is_integer: bool) -> float:
        scale = self._stated_scale or (self._integer_default if is_integer else 1.0)
        if is_integer and scale == 1:
            raise _make_scale_error(scale)
        if self._stated_scale:
            # Floats are usually metres already, and a scale meant for integers would shrink them.
            has_depth = is_integer or scale == 1 or check_stated_scale(stored, scale)
        elif has_depth := bool((values := sample_valid_values(stored)).size):
            if scale == MILLIMETRE and _has_tum_quantisation(stored, values):
                scale = TUM_UNIT
            if scale == MILLIMETRE:
                _check_multiples(values)
            _check_median(values, scale, _DEFAULT_SCALE_MEDIAN_M)
            if scale == MILLIMETRE and stored.size > _MAX_CROP_PIXEL_COUNT:
                _check_range(values)
        if has_depth:
            self._accepted_scales[is_integer] = scale
        return scale


def _get_median(sorted_values: np.ndarray) -> float:
    return float(sorted_values[sorted_values.size // 2])


def _get_near_limit(sorted_values: np.ndarray) -> float:
    """Return the first percentile, which stray readings do not move."""
    return float(sorted_values[sorted_values.size // 100])


def _check_median(sorted_values: np.ndarray, scale: float, bounds_m: tuple[float, float]) -> None:
    median_m = _get_median(sorted_values) * scale
    if not bounds_m[0] <= median_m <= bounds_m[1]:
        raise InputError(
            f"taken as {_UNIT_NAMES.get(scale, f'units of {scale:g} m')}, the median depth is "
            f"{median_m:.4g} m, outside {bounds_m[0]:g} to {bounds_m[1]:g} m: {_SCALE_HINT}"
        )


def _check_multiples(sorted_values: np.ndarray) -> None:
    levels = sorted_values[1:][sorted_values[1:] > sorted_values[:-1]]
    if levels.size < _MIN_LEVEL_COUNT:
        return
    for multiple, min_fraction in _MIN_FRACTION_BY_MULTIPLE.items():
        if np.count_nonzero(levels % multiple == 0) >= min_fraction * levels.size:
            if _get_median(sorted_values) < multiple * _MIN_MEDIAN_MM:
                return
            raise InputError(
                f"no unit is stated, and the depth values are multiples of {multiple}, which "
                f"millimetres are not: give {_HINT_BY_MULTIPLE[multiple]}, or --depth-scale 0.001 "
                "if they are millimetres"
            )


def _check_range(sorted_values: np.ndarray) -> None:
    near_m = _get_near_limit(sorted_values) * MILLIMETRE
    median_m = _get_median(sorted_values) * MILLIMETRE
    if near_m > _MAX_NEAR_LIMIT_M or (near_m > _FAR_SCENE_M[0] and median_m > _FAR_SCENE_M[1]):
        raise InputError(
            f"taken as millimetres, nothing is nearer than {near_m:.3g} m and the median depth is "
            f"{median_m:.3g} m: {_SCALE_HINT}, 0.001 if it is millimetres"
        )


def _check_object_extent(frame: Frame) -> None:
    if frame.mask is None or frame.lens is None:
        return
    depths_m = sample_valid_values(frame.depth_m[frame.mask])
    if depths_m.size and _get_near_limit(depths_m) > _MIN_SUSPECT_DEPTH_M:
        extent_px = max(np.count_nonzero(frame.mask.any(axis)) for axis in (0, 1))
        extent_m = extent_px * _get_near_limit(depths_m) / frame.lens.fx
        if extent_m > _MAX_OBJECT_EXTENT_M:
            raise InputError(
                f"taken as millimetres, the masked object is {extent_m:.3g} m long: {_SCALE_HINT}"
            )


def _has_tum_quantisation(stored: np.ndarray, sorted_values: np.ndarray) -> bool:
    """Recognise a frame of the TUM RGB-D benchmark that was copied out of its directory."""
    if stored.shape != _TUM_SHAPE or _get_near_limit(sorted_values) < _MIN_TUM_VALUE:
        return False
    levels = np.unique(stored[stored > 0]).astype(float)
    if levels.size < _MIN_LEVEL_COUNT:
        return False
    ratios = np.diff(levels) / (levels[1:] * levels[:-1])
    lower, median, upper = np.percentile(ratios, [25, 50, 75])
    return _TUM_STEP_RATIO[0] <= median <= _TUM_STEP_RATIO[1] and upper < 1.2 * lower


def _make_scale_error(depth_scale: float) -> InputError:
    return InputError(
        f"depth_scale must be metres per unit, such as 0.001 for millimetres, not {depth_scale:g}"
    )
