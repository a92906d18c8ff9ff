"""Geometric rules that separate objects from noise, fixtures and the room behind them."""

import numpy as np

from .scene_decomposition import SceneDecomposition
from .segment_statistics import SAMPLE_COUNT

MIN_CELL_COUNT = 24
_MIN_AREA_M2 = 0.0002
_MIN_WIDTH_SIGMAS = 8
"""A segment narrower than this many standard deviations of its depth is noise."""
_MAX_LENGTH_M = 2.0
_MIN_HEIGHT_M = 0.008
_MIN_FIXTURE_LENGTH_M = 0.3
"""Skirting boards, sills and frames are longer than this."""
_MAX_STACK_HEIGHT_M = 0.8
_MIN_PARALLEL_COSINE = 0.95
_HELD_DEPTH_RANGE_M = 0.25
"""A held object lies within this distance of the nearest surface in view."""
_MAX_GRIP_GAP_M = 0.08
_MAX_FINGER_FRACTION = 0.3
"""Of the held object's cells."""


def filter_objects(
    segments: np.ndarray, scene: SceneDecomposition, is_background_excluded: bool
) -> np.ndarray:
    """Return which `segments` (N + 1,) are objects: supported by a plane, or held in the air.

    With `is_background_excluded`, any segment that is large enough and not on a plane is one.
    """
    cell_counts, area_m2 = segments["cell_count"], segments["area_m2"]
    length_m = (segments["high"] - segments["low"]).max(axis=1)
    noise_m = segments["noise_m"] / np.maximum(cell_counts, 1)
    is_object = (cell_counts >= MIN_CELL_COUNT) & (length_m < _MAX_LENGTH_M)
    is_object &= area_m2 >= np.maximum((_MIN_WIDTH_SIGMAS * noise_m) ** 2, _MIN_AREA_M2)
    if not is_object.any():
        return is_object
    segments, length_m = segments[is_object], length_m[is_object]
    points = (segments["samples"][..., :3] - scene.to_support[:, 3]) @ scene.to_support[:, :3]
    depth_m = points[..., 2].mean(axis=1)
    min_height_m = _MIN_HEIGHT_M + 2 * noise_m[is_object]
    margin_m = np.repeat(min_height_m + 0.02 * depth_m**2, SAMPLE_COUNT)
    # The fraction of the outline along which the segment occludes what is next to it.
    silhouette = segments["occluded_count"] + segments["grounded_count"]
    silhouette = 1 - (silhouette + segments["truncated_count"]) / segments["outline_count"]
    is_truncated = segments["truncated_count"] > 2
    is_long = length_m > _MIN_FIXTURE_LENGTH_M
    compactness = segments["area_m2"] / np.maximum(length_m, 1e-6) ** 2
    is_strip = is_long & (compactness < 0.12)
    is_embedded = silhouette < np.where(compactness < 0.4, 0.65, 0.3)
    is_ledge = is_strip | (is_embedded & (is_truncated | is_long))

    is_supported, is_flat, is_below, is_fixture = np.zeros((4, len(segments)), bool)
    for plane in scene.planes:
        heights = (points @ plane.normal + plane.offset_m) / min_height_m[:, None]
        low, mean, high = heights.min(axis=1), heights.mean(axis=1), heights.max(axis=1)
        is_over = plane.contains_projections(points.reshape(-1, 3), margin_m)
        overlap = is_over.reshape(heights.shape).mean(axis=1)
        is_above = (overlap > 0.4) & (mean > 0.5) & (low > -2 - mean)
        is_flat |= (high < 1) & (low > -3)
        if plane is scene.support:
            is_in_stack = low * min_height_m < _MAX_STACK_HEIGHT_M
            is_supported |= is_above & is_in_stack & ~(is_strip & is_truncated)
            is_below = mean < 0
        elif scene.support and plane.normal @ scene.support.normal > _MIN_PARALLEL_COSINE:
            is_supported |= is_above & (low < 5) & ~is_ledge & (silhouette > 0.2)
        else:
            is_shallow = high * min_height_m < _MIN_FIXTURE_LENGTH_M
            is_mounted = is_ledge & (np.abs(low) < 4) & is_shallow
            is_fixture |= (overlap > 0) & ((mean < 2) | is_mounted)

    is_large = ~is_flat & (segments["cell_count"] >= 2 * MIN_CELL_COUNT)
    is_near = depth_m < depth_m[is_large].min(initial=np.inf) + _HELD_DEPTH_RANGE_M
    is_held = is_large & is_near & ~is_below & (silhouette > (0.5 if scene.planes else 0.25))
    is_held &= ~_find_hand(segments, is_held & ~is_supported, depth_m, compactness)
    is_foreground = is_background_excluded | ((is_supported | is_held) & ~is_fixture)
    is_object[is_object] = is_foreground & ~is_flat
    return is_object


def _find_hand(
    segments: np.ndarray, is_unsupported: np.ndarray, depth_m: np.ndarray, compactness: np.ndarray
) -> np.ndarray:
    """Return the fingers and arm: small or elongated segments next to the nearest held object."""
    if np.count_nonzero(is_unsupported) < 2:
        return np.zeros_like(is_unsupported)
    sizes, low, high = segments["cell_count"], segments["low"], segments["high"]
    is_large = is_unsupported & (sizes > _MAX_FINGER_FRACTION * sizes[is_unsupported].max())
    held_index = np.where(is_large, depth_m, np.inf).argmin()
    gap_m = np.maximum(low - high[held_index], low[held_index] - high).max(axis=1)
    is_hand = (sizes < _MAX_FINGER_FRACTION * sizes[held_index]) | (compactness < 0.15)
    is_hand[held_index] = False
    return is_unsupported & is_hand & (gap_m < _MAX_GRIP_GAP_M)
