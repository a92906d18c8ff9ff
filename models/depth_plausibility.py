"""Reject a frame whose assumed depth unit puts it far beyond every taught example."""

from collections.abc import Iterable

import numpy as np

from ..drivers import Frame, InputError

_MAX_DEPTH_RATIO = 4.0
"""Just under the smallest common error of unit: 1/5000 m read as millimetres."""
_MIN_MEDIAN_M, _MIN_NEAR_LIMIT_M = 3.0, 2.5
"""A frame with nearer readings than these is an ordinary room, whatever was taught."""
_SAMPLE_COUNT = 1024


def check_depth_unit(frame: Frame, examples: Iterable[Frame]) -> None:
    """Raise `InputError` if the first frame of a source contradicts its assumed millimetres.

    `examples` is consumed only for a distant frame, and only until one lies at a similar depth.
    """
    if frame.number or frame.depth_scale != 0.001 or not frame.is_scale_assumed:
        return
    depths_m = frame.depth_m.ravel()[:: frame.depth_m.size // _SAMPLE_COUNT | 1]
    depths_m = np.sort(depths_m[depths_m > 0])
    if not depths_m.size or depths_m[depths_m.size // 100] < _MIN_NEAR_LIMIT_M:
        return
    median_m, max_taught_m = depths_m[depths_m.size // 2], 0.0
    if median_m < _MIN_MEDIAN_M:
        return
    for example in examples:
        if (taught_m := example.depth_m[example.depth_m > 0]).size:
            max_taught_m = max(max_taught_m, float(np.median(taught_m)))
        if median_m <= _MAX_DEPTH_RATIO * max_taught_m:
            return
    if max_taught_m:
        raise InputError(
            f"taken as millimetres, the median depth is {median_m:.3g} m, but the taught examples "
            f"lie within {max_taught_m:.3g} m: give the metres per unit with --depth-scale (or "
            "depth_scale), 0.001 if it is millimetres"
        )
