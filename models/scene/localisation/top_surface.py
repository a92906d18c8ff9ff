"""Find a point in the middle of an object's highest surface, and its normal."""

import math

import numpy as np

from ....drivers.jit import jit_kernel
from .point_statistics import compute_moments, compute_principal_axes

_LAYER_THICKNESS_M = 0.008
_MIN_LAYER_FRACTION = 0.03
"""Sparser points above the layer are noise, or mixed pixels of an object on top."""
_PATCH_RADIUS_M = 0.02
"""At up to 1 m; it grows in proportion to the distance beyond that."""
_MAX_CANDIDATE_COUNT = 32
_MIN_CENTROID_DENSITY = 0.7
"""Of the densest point's. A lower density means that the centroid is over a hole or an edge."""
_MIN_FACE_FRACTION = 0.75
"""Of the patch, within the top layer. Less means a rim or an edge, whose walls tilt a plane fit."""
_MIN_FLATNESS = 12.0
"""The ratio of the patch's two smallest variances."""
_MIN_UP_COSINE = 0.9


def find_top_surface(
    points_m: np.ndarray, up: np.ndarray, face_centre_m: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a point and a unit normal from uniform surface samples `points_m`, (N, 3).

    The point is `face_centre_m`, else the top layer's centroid, where that is well inside the
    layer; else the middle of the layer's widest part. The normal of a rim or an edge is `up`.
    """
    levels_m = points_m.dot(up)
    if face_centre_m is None:
        level_m = _find_top_level(np.sort(levels_m))
    else:
        level_m = float(face_centre_m @ up)
    face_m = layer_m = points_m.compress(np.abs(levels_m - level_m) < _LAYER_THICKNESS_M, axis=0)
    if face_centre_m is None:
        point_m = compute_moments(layer_m)[0]
    else:
        # The upper end of a side wall would pass for a dense part of a face with a known level.
        face_m = layer_m.compress(layer_m @ up > level_m - _LAYER_THICKNESS_M / 2, axis=0)
        point_m = face_centre_m
    index, radius_m = _find_interior_point(face_m, point_m)
    if index >= 0:
        point_m = face_m[index]
    is_in_patch = np.empty(len(points_m), bool)
    if not _mark_patch(points_m, levels_m, level_m, point_m, radius_m, is_in_patch):
        return point_m, up
    variances, axes = compute_principal_axes(points_m.compress(is_in_patch, axis=0))
    cosine = axes[2] @ up
    if variances[1] > _MIN_FLATNESS * max(variances[2], 1e-9) and abs(cosine) > _MIN_UP_COSINE:
        return point_m, axes[2] if cosine > 0 else -axes[2]
    return point_m, up


@jit_kernel
def _find_top_level(sorted_levels_m: np.ndarray) -> float:
    """Return the middle of the highest slab that holds `_MIN_LAYER_FRACTION` of the levels."""
    min_count = int(_MIN_LAYER_FRACTION * len(sorted_levels_m))
    for index in range(len(sorted_levels_m) - 1, min_count - 1, -1):
        if sorted_levels_m[index] - sorted_levels_m[index - min_count] < _LAYER_THICKNESS_M:
            return sorted_levels_m[index - min_count // 2]
    return sorted_levels_m[-1]


@jit_kernel
def _find_interior_point(layer_m: np.ndarray, point_m: np.ndarray) -> tuple[int, float]:
    """Return the index of the mode of an Epanechnikov density estimate, and the kernel's radius.

    The index is -1 if the density at `point_m` is nearly as high.
    """
    count, total_m2 = len(layer_m), 0.0
    x, y, z = point_m[0], point_m[1], point_m[2]
    for i in range(count):
        total_m2 += (layer_m[i, 0] - x) ** 2 + (layer_m[i, 1] - y) ** 2 + (layer_m[i, 2] - z) ** 2
    radius_m = max(_PATCH_RADIUS_M * max(z, 1.0), math.sqrt(total_m2 / max(count, 1)) / 2)
    best_index, best_density = -1, 0.0
    for index in range(-1, count, 1 + count // _MAX_CANDIDATE_COUNT):
        if index >= 0:
            x, y, z = layer_m[index, 0], layer_m[index, 1], layer_m[index, 2]
        density = 0.0
        for i in range(count):
            dx, dy, dz = layer_m[i, 0] - x, layer_m[i, 1] - y, layer_m[i, 2] - z
            density += max(radius_m**2 - dx * dx - dy * dy - dz * dz, 0.0)
        if index < 0:
            best_density = density / _MIN_CENTROID_DENSITY
        elif density > best_density:
            best_index, best_density = index, density
    return best_index, radius_m


@jit_kernel
def _mark_patch(
    points_m: np.ndarray,
    levels_m: np.ndarray,
    level_m: float,
    centre_m: np.ndarray,
    radius_m: float,
    is_in_patch: np.ndarray,
) -> bool:
    """Mark the top layer's points near `centre_m`; return whether they are enough for a face."""
    near_count = patch_count = 0
    for index in range(len(points_m)):
        squared_distance_m2 = 0.0
        for axis in range(3):
            squared_distance_m2 += (points_m[index, axis] - centre_m[axis]) ** 2
        is_near = squared_distance_m2 < radius_m**2
        is_in_patch[index] = is_near and abs(levels_m[index] - level_m) < _LAYER_THICKNESS_M
        near_count += is_near
        patch_count += is_in_patch[index]
    return patch_count >= max(3, _MIN_FACE_FRACTION * near_count)
