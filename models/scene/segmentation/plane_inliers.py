"""Which cells lie on a plane, given the systematic errors of a depth sensor."""

from typing import NamedTuple

import cv2
import numpy as np

from ....drivers.jit import jit_kernel
from .depth_grid import DepthGrid
from .plane_fitting import dot

_MIN_TOLERANCE_M = 0.003
_NOISE_SIGMAS = 2.5
_MAX_FIT_POINT_COUNT = 400
_RIDGE_PENALTY = 0.01
_MAX_SCATTERING_FRACTION = 0.2
"""Twice what a Kinect v2 scatters."""
_SCATTERING_MARGIN = 3.0
"""The fit sees only the tail of a halo, and a real kernel rises more steeply near an edge."""
_MIN_SCATTERING_T_STATISTIC = 3.0
"""A less significant scattering fraction is noise, and counts as 0."""


class _ErrorModel(NamedTuple):
    warp: np.ndarray
    """Height error over depth, as the 6 coefficients of a quadratic in the ray's x/z and y/z."""
    scattering_fraction: float
    noise_scale: float
    """The remaining standard deviation, in units of `DepthGrid.noise_m`."""


def find_plane_cells(
    grid: DepthGrid,
    plane_labels: np.ndarray,
    normal: np.ndarray,
    offset_m: float,
    samples: np.ndarray,
    stride: int,
) -> np.ndarray:
    """Return the cells of `grid` on a plane that `plane_labels` leaves at 0, bool (h, w).

    `samples`, a bool mask over every `stride`th cell, holds cells known to be on it.
    """
    errors = _fit_error_model(grid, normal, offset_m, samples, stride)
    is_near = cv2.dilate(samples.view(np.uint8), np.ones((5, 5), np.uint8))
    equation = np.append(normal, offset_m).astype(np.float32)
    layers = grid.cloud, grid.normals, grid.noise_m, grid.scattering_m
    inliers = np.zeros(plane_labels.shape, bool)
    _test_cells(*layers, plane_labels, equation, *errors, is_near, stride, inliers)
    return inliers


def _fit_error_model(
    grid: DepthGrid, normal: np.ndarray, offset_m: float, samples: np.ndarray, stride: int
) -> _ErrorModel:
    """Fit the heights of `samples` by ridge regression on warp and scattering."""
    terms, targets, weights = _build_regression(grid, normal, offset_m, samples, stride)
    warps = np.linalg.solve(terms @ terms.T + _RIDGE_PENALTY * np.eye(6), terms @ targets)
    # Regress what warp leaves of the heights on what it leaves of the scattering (Frisch-Waugh).
    heights, scattering = ((targets - terms.T @ warps) * weights[:, None]).T
    energy = scattering @ scattering + 1e-9
    fraction = min(heights @ scattering / energy, _MAX_SCATTERING_FRACTION)
    if fraction * np.sqrt(energy) < _MIN_SCATTERING_T_STATISTIC * heights.std():
        fraction = 0.0
    residuals = np.sort(np.abs(heights - fraction * scattering))
    noise_scale = residuals[int(0.8 * len(residuals))] / 1.28  # The Gaussian's 80 % interval.
    warp = warps[:, 0] - fraction * warps[:, 1]
    return _ErrorModel(warp.astype(np.float32), float(fraction), float(noise_scale))


def _build_regression(
    grid: DepthGrid, normal: np.ndarray, offset_m: float, samples: np.ndarray, stride: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return warp terms (6, n), height and scattering over depth (n, 2), and weights (n,)."""
    indices = np.flatnonzero(samples)
    rows, columns = np.divmod(
        indices[:: 1 + len(indices) // _MAX_FIT_POINT_COUNT], samples.shape[1]
    )
    width = grid.depth_m.shape[1]
    cells = (rows * width + columns) * stride + (width + 1) * (stride // 2)
    points = grid.cloud.reshape(-1, 3).take(cells, axis=0).T.astype(float, order="C")
    z = points[2]
    x, y, ones = rays = points / z
    terms = np.array([ones, x, y, x * x, x * y, y * y])
    scattering = grid.scattering_m.take(cells) * offset_m / (z * z)
    targets = np.array([normal @ rays + offset_m / z, scattering]).T
    return terms, targets, z / grid.noise_m.take(cells)


@jit_kernel
def _test_cells(
    cloud: np.ndarray,
    normals: np.ndarray,
    noise_m: np.ndarray,
    scattering_m: np.ndarray,
    plane_labels: np.ndarray,
    plane: np.ndarray,
    warp: np.ndarray,
    scattering_fraction: float,
    noise_scale: float,
    is_near: np.ndarray,
    stride: int,
    inliers: np.ndarray,
) -> None:
    """Mark the cells within tolerance. Those far from the samples must also be parallel."""
    for r in range(cloud.shape[0]):
        near_row = is_near[min(r // stride, is_near.shape[0] - 1)]
        for c in range(cloud.shape[1]):
            x, y, z = cloud[r, c, 0], cloud[r, c, 1], cloud[r, c, 2]
            if z == 0 or plane_labels[r, c]:
                continue
            u, v = x / z, y / z
            bias = warp[0] + u * (warp[1] + warp[3] * u + warp[4] * v) + v * (warp[2] + warp[5] * v)
            height_m = plane[0] * x + plane[1] * y + (plane[2] - bias) * z + plane[3]
            halo_m = scattering_fraction * scattering_m[r, c] * plane[3] / z
            tolerance_m = _MIN_TOLERANCE_M + _NOISE_SIGMAS * noise_scale * noise_m[r, c]
            if height_m < min(halo_m, 0.0) - 2 * tolerance_m:
                continue
            height_m -= max(halo_m, _SCATTERING_MARGIN * halo_m)
            if height_m > 1.5 * tolerance_m:
                continue
            cosine = dot(plane, normals[r, c])
            inliers[r, c] = cosine > 0.9 or (
                height_m < tolerance_m
                and (
                    cosine > 0.6
                    or halo_m > tolerance_m
                    or near_row[min(c // stride, len(near_row) - 1)] > 0
                )
            )
