"""Weighted least-squares planes, for region growing and for RANSAC.

A plane is the vector `coefficients` (3,) for which `coefficients @ point == 1`. Inverse depth is
linear in the ray's x/z and y/z on a plane, so the fit minimises the error along the rays, which is
where a depth camera's noise lies.
"""

import numpy as np

from ....drivers.jit import jit_inline


@jit_inline
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Return the dot product of the first three elements, without a call to BLAS."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit_inline
def accumulate_point(moments: np.ndarray, point: np.ndarray, noise_m: float) -> None:
    """Add `point` (3,), whose depth has the standard deviation `noise_m`, to `moments` (3, 4)."""
    inverse_depth = 1.0 / point[2]
    terms = (point[0] * inverse_depth, point[1] * inverse_depth, 1.0, inverse_depth)
    weight = (point[2] / noise_m) ** 2
    for i in range(3):
        for j in range(4):
            moments[i, j] += weight * terms[i] * terms[j]


@jit_inline
def solve_plane(moments: np.ndarray, coefficients: np.ndarray) -> float:
    """Solve the normal equations into `coefficients`; return the plane's distance in metres."""
    n = moments[2, 2]
    x, y, w = moments[0, 2] / n, moments[1, 2] / n, moments[2, 3] / n
    xx, xy, yy = moments[0, 0] / n - x * x, moments[0, 1] / n - x * y, moments[1, 1] / n - y * y
    xw, yw = moments[0, 3] / n - x * w, moments[1, 3] / n - y * w
    determinant = max(xx * yy - xy * xy, 1e-30)
    a, b = (xw * yy - yw * xy) / determinant, (yw * xx - xw * xy) / determinant
    c = w - a * x - b * y
    coefficients[0], coefficients[1], coefficients[2] = a, b, c
    return 1 / np.sqrt(a * a + b * b + c * c)
