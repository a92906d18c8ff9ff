"""How much of a region's outline is an occlusion boundary."""

import numpy as np

from ....drivers.jit import jit_kernel
from ...region import Region

_PROBE_DISTANCE_PX = 4
"""Depth is compared this far on each side of the outline, past mixed pixels and mask errors."""
_MIN_RELATIVE_STEP = 0.025
"""Of the depth: a step that noise or a slanted support does not make across the outline."""


def estimate_occlusion(depth_m: np.ndarray, region: Region) -> float:
    """Return the fraction of the outline that borders a nearer surface or the frame's border."""
    left, top = region.box[:2]
    # A read-only or strided array is another type to Numba, which would compile again for it.
    depth_m, mask = (np.require(array, requirements=["C", "W"]) for array in (depth_m, region.mask))
    occluded_counts, probe_counts = zip(
        *(_count_occluded_ends(depth_m, mask, left, top, axis) for axis in (False, True)),
        strict=True,
    )
    return round(sum(occluded_counts) / max(sum(probe_counts), 1), 3)


@jit_kernel
def _count_occluded_ends(
    depth_m: np.ndarray, mask: np.ndarray, left: int, top: int, is_vertical: bool
) -> tuple[int, int]:
    """Probe across the two ends of each row or column; return the occluded and the total count."""
    occluded_count = probe_count = 0
    line_count, length = (mask.shape[1], mask.shape[0]) if is_vertical else mask.shape
    for index in range(line_count):
        line = mask[:, index] if is_vertical else mask[index]
        line_m = depth_m[:, left + index] if is_vertical else depth_m[top + index]
        start = top if is_vertical else left
        for step in (-1, 1):
            end = 0 if step < 0 else length - 1
            while 0 <= end < length and not line[end]:
                end -= step
            if not 0 <= end < length:
                continue
            inner = end - step * _PROBE_DISTANCE_PX
            inner = inner if 0 <= inner < length and line[inner] else end
            outer = start + end + step * _PROBE_DISTANCE_PX
            probe_count += 1
            occluded_count += not 0 <= outer < len(line_m) or (
                0 < line_m[outer] < line_m[start + inner] * (1 - _MIN_RELATIVE_STEP)
            )
    return occluded_count, probe_count
