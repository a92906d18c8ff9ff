"""Find a flat, uncovered patch for a suction cup."""

from typing import NamedTuple

import numpy as np

from ...drivers.jit import jit_kernel
from .observation import Observation

_MIN_CLEARANCE_M, _MAX_CLEARANCE_M = 0.008, 0.03
"""The radius of the smallest common cup, and one beyond which more room gains nothing."""
_MAX_SAG_M = 0.0015
"""What a cup's lip absorbs, in addition to sensor noise."""
_MIN_UP_COSINE = 0.5
_CANDIDATE_COUNT = 160
_OFFSET_COST = 0.3
"""Metres of clearance that one metre of distance from the centre is worth: it limits torque."""
_TILT_COST_M = 0.04


class SuctionPoint(NamedTuple):
    """In the camera's axes."""

    position_m: np.ndarray
    normal: np.ndarray
    """Outward."""
    clearance_m: float


def find_suction_point(
    view: Observation, up: np.ndarray, centre_m: np.ndarray
) -> SuctionPoint | None:
    """Return the best patch within 60 degrees of facing `up`, preferring one over `centre_m`."""
    grid = view.grid
    cell_m = grid.pitch * view.distance_m
    offsets_m = view.points_m - centre_m
    central_index = ((offsets_m**2).sum(axis=1) - (offsets_m @ up) ** 2).argmin()
    candidates = np.append(view.cell_indices[central_index], view.cell_indices[:_CANDIDATE_COUNT])
    tolerance_m = _MAX_SAG_M + 3 * view.noise_m
    fit_radius = max(round(_MIN_CLEARANCE_M / cell_m), 1)
    layers, up, centre_m = (grid.cloud_m, grid.mask), np.array(up, float), np.array(centre_m, float)
    best, clearance_m = _select_patch(
        *layers, candidates, fit_radius, cell_m, tolerance_m, up, centre_m
    )
    if not clearance_m:
        return None
    row, column = divmod(best, grid.mask.shape[1])
    plane = np.array(_fit_plane(*layers, row, column, fit_radius))
    # The whole flat disc gives a steadier normal than the smallest cup's.
    radius = max(int(0.6 * clearance_m / cell_m), fit_radius)
    normal = np.array(_fit_plane(*layers, row, column, radius)[3:])
    return SuctionPoint(plane[:3], normal if np.isfinite(normal).all() else plane[3:], clearance_m)


@jit_kernel
def _select_patch(
    cloud_m: np.ndarray,
    mask: np.ndarray,
    candidates: np.ndarray,
    fit_radius: int,
    cell_m: float,
    tolerance_m: float,
    up: np.ndarray,
    centre_m: np.ndarray,
) -> tuple[int, float]:
    """Return the best flat index in `candidates`, and its clearance in metres; 0 for none."""
    height, width = mask.shape
    search_radius = int(_MAX_CLEARANCE_M / cell_m) + 1
    best, best_merit, best_clearance_m = 0, -np.inf, 0.0
    for candidate in candidates:
        row, column = divmod(candidate, width)
        x, y, z, nx, ny, nz = _fit_plane(cloud_m, mask, row, column, fit_radius)
        up_cosine = nx * up[0] + ny * up[1] + nz * up[2]
        if not up_cosine > _MIN_UP_COSINE:
            continue
        dx, dy, dz = x - centre_m[0], y - centre_m[1], z - centre_m[2]
        offset_m2 = dx * dx + dy * dy + dz * dz - (dx * up[0] + dy * up[1] + dz * up[2]) ** 2
        cost_m = _OFFSET_COST * np.sqrt(max(offset_m2, 0.0)) + _TILT_COST_M * (1 - up_cosine)
        needed_m = max(best_merit + cost_m, _MIN_CLEARANCE_M)
        clearance_m = _MAX_CLEARANCE_M
        for dr in range(-search_radius, search_radius + 1):
            for dc in range(-search_radius, search_radius + 1):
                r, c = row + dr, column + dc
                if 0 <= r < height and 0 <= c < width and mask[r, c]:
                    dx, dy, dz = cloud_m[r, c, 0] - x, cloud_m[r, c, 1] - y, cloud_m[r, c, 2] - z
                    distance_m2 = dx * dx + dy * dy + dz * dz
                    # The allowance grows with distance, for the error of the fitted normal.
                    if abs(dx * nx + dy * ny + dz * nz) < tolerance_m + 0.05 * np.sqrt(distance_m2):
                        continue
                # Where this cell's ray meets the plane, under a weak perspective.
                along = (nx * dc + ny * dr) / (nx * x / z + ny * y / z + nz)
                radius_m = (np.sqrt(dr * dr + dc * dc + along * along) - 0.5) * cell_m
                clearance_m = min(clearance_m, radius_m)
            if clearance_m < needed_m:
                break
        if clearance_m >= needed_m:
            best, best_merit, best_clearance_m = candidate, clearance_m - cost_m, clearance_m
    return best, best_clearance_m


@jit_kernel
def _fit_plane(
    cloud_m: np.ndarray, mask: np.ndarray, row: int, column: int, radius: int
) -> tuple[float, float, float, float, float, float]:
    """Return the mean and the unit normal of a square of cells; NaN unless all are masked.

    The tangents are the least-squares slopes along the rows and the columns.
    """
    x = y = z = ux = uy = uz = vx = vy = vz = 0.0
    for dr in range(-radius, radius + 1):
        for dc in range(-radius, radius + 1):
            r, c = row + dr, column + dc
            if not (0 <= r < mask.shape[0] and 0 <= c < mask.shape[1] and mask[r, c]):
                return np.nan, np.nan, np.nan, np.nan, np.nan, np.nan
            px, py, pz = cloud_m[r, c, 0], cloud_m[r, c, 1], cloud_m[r, c, 2]
            x, y, z = x + px, y + py, z + pz
            ux, uy, uz = ux + dc * px, uy + dc * py, uz + dc * pz
            vx, vy, vz = vx + dr * px, vy + dr * py, vz + dr * pz
    count = (2 * radius + 1) ** 2
    nx, ny, nz = vy * uz - vz * uy, vz * ux - vx * uz, vx * uy - vy * ux
    length = np.sqrt(nx * nx + ny * ny + nz * nz)
    return x / count, y / count, z / count, nx / length, ny / length, nz / length
