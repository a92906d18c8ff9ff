"""Surface normals of an organised point cloud, and the depth step that ends a surface."""

import numpy as np

from ...drivers.jit import jit_inline, jit_kernel

_MAX_SLOPE = 4.0
"""tan(76 degrees): depth cameras return little from a surface more oblique than this."""
_NOISE_SIGMAS = 3.0
_GRAZING_FACTOR = 4.0
"""Two equal steps may be this many thresholds long: they are a floor seen at a grazing angle."""


@jit_inline
def compute_discontinuity_threshold(depth_m: float, pitch: float, noise_m: float) -> float:
    """Return the largest depth step, in metres, between adjacent pixels of one surface.

    `pitch` is the pixel spacing at 1 m (1 / fx); `noise_m` is the depth's standard deviation.
    """
    return _MAX_SLOPE * pitch * depth_m + _NOISE_SIGMAS * noise_m


def compute_normals(cloud: np.ndarray, pitch: float, noise_m: np.ndarray) -> np.ndarray:
    """Return unit normals that face the camera, float32 (H, W, 3); zero where z is 0.

    Each is the cross product of central differences, which become one-sided at a depth
    discontinuity, so outlines and holes do not tilt it. `cloud` is float32 (H, W, 3) in metres,
    `pitch` the pixel spacing at 1 m (1 / fx), and `noise_m` float32 (H, W).
    """
    normals = np.zeros(cloud.shape, np.float32)
    _fill_normals(cloud, float(pitch), noise_m, normals)
    return normals


@jit_kernel
def _fill_normals(
    cloud: np.ndarray, pitch: float, noise_m: np.ndarray, normals: np.ndarray
) -> None:
    height, width = noise_m.shape
    for r in range(height):
        above, row, below = cloud[r - (r > 0)], cloud[r], cloud[r + (r < height - 1)]
        for c in range(width):
            z = row[c, 2]
            if z == 0:
                continue
            max_step_m = np.float32(compute_discontinuity_threshold(z, pitch, noise_m[r, c]))
            left, right = row[np.uint32(c - (c > 0))], row[np.uint32(c + (c < width - 1))]
            ux, uy, uz = _compute_tangent(left, row[c], right, max_step_m)
            vx, vy, vz = _compute_tangent(above[c], row[c], below[c], max_step_m)
            # The epsilons make an isolated pixel face the camera.
            ux, vy = ux + np.float32(1e-6), vy + np.float32(1e-6)
            nx, ny, nz = vy * uz - vz * uy, vz * ux - vx * uz, vx * uy - vy * ux
            scale = np.float32(1) / np.sqrt(nx * nx + ny * ny + nz * nz + np.float32(1e-30))
            normals[r, c, 0] = nx * scale
            normals[r, c, 1] = ny * scale
            normals[r, c, 2] = nz * scale


@jit_inline
def _compute_tangent(
    before: np.ndarray, point: np.ndarray, after: np.ndarray, max_step_m: np.float32
) -> tuple[float, float, float]:
    """Return the central difference at `point`, leaving out a neighbour on another surface."""
    before_m, after_m = before[2] - point[2], after[2] - point[2]
    if abs(before_m + after_m) < max_step_m:
        max_step_m *= np.float32(_GRAZING_FACTOR)
    first = before if abs(before_m) < max_step_m else point
    last = after if abs(after_m) < max_step_m else point
    return last[0] - first[0], last[1] - first[1], last[2] - first[2]
