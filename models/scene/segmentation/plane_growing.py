"""Region growing of planar patches over a sparse organised point cloud."""

import math

import numpy as np

from ....drivers.jit import jit_inline, jit_kernel
from .depth_grid import MAX_NOISE_M
from .plane_fitting import accumulate_point, dot, solve_plane

_MIN_PATCH_CELL_COUNT = 24
_REFIT_INTERVAL = 8
"""The number of cells between refits of a growing patch."""
_REFIT_COUNT = 3
_SEED_STRIDE = 7919
"""A prime that scatters the seeds, so that a patch seldom starts on its plane's border."""
_MIN_COSINE = 0.6
"""Between the normals of a patch and of a cell next to it; noise tilts single normals far."""
_MIN_DETACHED_COSINE = 0.93
"""The same for a cell elsewhere, which may belong to an object that the plane intersects."""
_BELOW_RANGE_M = (0.02, 0.4)
"""A surface this far below a plane is what the plane stands on; a floor is lower than that."""


def grow_patches(
    cloud: np.ndarray, normals: np.ndarray, noise_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return patch labels, int32 (h, w) with 0 for none, and each label's plane coefficients."""
    labels, visited = np.zeros(noise_m.shape, np.int32), np.zeros(noise_m.shape, bool)
    planes = np.zeros((labels.size // _MIN_PATCH_CELL_COUNT + 2, 3))
    queue, moments = np.empty((labels.size, 2), np.int32), np.empty((3, 4))
    _grow_from_seeds(cloud, normals, noise_m, labels, planes, visited, queue, moments)
    return labels, planes


@jit_kernel
def _grow_from_seeds(
    cloud: np.ndarray,
    normals: np.ndarray,
    noise_m: np.ndarray,
    labels: np.ndarray,
    planes: np.ndarray,
    visited: np.ndarray,
    queue: np.ndarray,
    moments: np.ndarray,
) -> None:
    height, width = labels.shape
    count = 0
    for seed in range(height * width):
        row, column = divmod(seed * _SEED_STRIDE % (height * width), width)
        if visited[row, column] or not (0 < row < height - 1 and 0 < column < width - 1):
            continue
        moments[:] = 0
        available_count = 0
        for r in range(row - 1, row + 2):
            for c in range(column - 1, column + 2):
                if cloud[r, c, 2] > 0 and not labels[r, c] and noise_m[r, c] < MAX_NOISE_M:
                    accumulate_point(moments, cloud[r, c], noise_m[r, c])
                    available_count += 1
        if available_count < 9:
            continue
        plane = planes[count + 1]
        offset_m = solve_plane(moments, plane)
        inlier_count = 0
        for r in range(row - 1, row + 2):
            for c in range(column - 1, column + 2):
                residual = _compute_residual(
                    cloud[r, c], normals[r, c], noise_m[r, c], plane, offset_m, _MIN_COSINE
                )
                inlier_count += residual < 0.5
        if inlier_count < 9:
            continue
        count += 1
        queue[0, 0], queue[0, 1], labels[row, column] = row, column, count
        head, tail = 0, 1
        while head < tail:
            row, column = queue[head, 0], queue[head, 1]
            visited[row, column] = True
            head += 1
            if head % _REFIT_INTERVAL == 0:
                offset_m = solve_plane(moments, plane)
            for r in range(max(row - 1, 0), min(row + 2, height)):
                for c in range(max(column - 1, 0), min(column + 2, width)):
                    if labels[r, c]:
                        continue
                    residual = _compute_residual(
                        cloud[r, c], normals[r, c], noise_m[r, c], plane, offset_m, _MIN_COSINE
                    )
                    if residual <= 1:
                        queue[tail, 0], queue[tail, 1], labels[r, c] = r, c, count
                        tail += 1
                        accumulate_point(moments, cloud[r, c], noise_m[r, c])
        if tail < _MIN_PATCH_CELL_COUNT:
            # Release the cells, so that a failed seed cannot block a real plane.
            for i in range(tail):
                labels[queue[i, 0], queue[i, 1]] = 0
            count -= 1


def add_coplanar_cells(
    cloud: np.ndarray,
    normals: np.ndarray,
    noise_m: np.ndarray,
    coefficients: np.ndarray,
    inliers: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Add every cell on the plane to `inliers`, bool (h, w), in place, and refit the plane.

    Returns the new coefficients, and the number of cells just below the plane: a table has few,
    and the top of a box many.
    """
    plane, moments = coefficients.copy(), np.zeros((3, 4))
    layers = cloud.reshape(-1, 3), normals.reshape(-1, 3), noise_m.ravel()
    offset_m = 1 / math.hypot(*plane)
    return plane, _refit_plane(*layers, inliers.ravel(), plane, offset_m, moments)


@jit_kernel
def _refit_plane(
    points: np.ndarray,
    normals: np.ndarray,
    noise_m: np.ndarray,
    inliers: np.ndarray,
    plane: np.ndarray,
    offset_m: float,
    moments: np.ndarray,
) -> int:
    below_count = 0
    for iteration in range(_REFIT_COUNT):
        below_count = 0
        for i in range(len(points)):
            if inliers[i] and iteration:
                continue  # It is in `moments` already.
            residual = _compute_residual(
                points[i], normals[i], noise_m[i], plane, offset_m, _MIN_DETACHED_COSINE
            )
            if inliers[i] or residual < 1:
                inliers[i] = True
                accumulate_point(moments, points[i], noise_m[i])
            else:
                below_m = (dot(plane, points[i]) - 1) * offset_m
                below_count += _BELOW_RANGE_M[0] < below_m < _BELOW_RANGE_M[1]
        if moments[2, 2] > 0:
            offset_m = solve_plane(moments, plane)
    return below_count


@jit_inline
def _compute_residual(
    point: np.ndarray,
    normal: np.ndarray,
    noise_m: float,
    plane: np.ndarray,
    offset_m: float,
    min_cosine: float,
) -> float:
    """Return a cell's distance from the plane over the tolerance; above 1 for an outlier.

    The tolerance allows for the sensor's warp, which grows with depth, besides its noise.
    """
    z = point[2]
    if z == 0 or -dot(plane, normal) * offset_m < min_cosine:
        return 2.0
    tolerance_m = 0.001 + 0.004 * (z * z if z > 1 else z) + 1.5 * noise_m
    return abs(dot(plane, point) - 1) * offset_m / tolerance_m
