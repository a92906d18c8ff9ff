"""Point-to-plane iterative closest point (Chen and Medioni 1992) for many hypotheses at once.

A hypothesis is a homogeneous transform (4, 4) from the camera's axes to the object's. Closest
points come from the surface's voxel grid, and residuals have Geman-McClure weights.
"""

import math
from typing import NamedTuple

import numpy as np

from ...drivers.jit import jit_inline, jit_kernel
from ..scene.geometry import Vector
from .surface import Surface, transform_point

_UNOBSERVED_FIT = 0.35
"""The fit of a point where no taught view could see: between a contradiction (0) and a match."""
_MAX_TANGENTIAL_VOXELS = 1.5
"""Further along its tangent plane from a surfel, a point lies beyond the surface's edge."""
_MIN_FACING_COSINE = -0.15
"""A surfel that faces further away from the camera cannot have been seen."""
_DAMPING = 1e-3
"""Keeps the step finite along a symmetry, where the normal equations are singular."""


class _Workspace(NamedTuple):
    """Structures of arrays, so that every loop but the grid lookup is vectorised."""

    rotated_m: np.ndarray
    voxel_indices: np.ndarray
    matches: np.ndarray
    jacobian: np.ndarray
    system: np.ndarray


def refine_hypotheses(
    surface: Surface,
    points_m: np.ndarray,
    hypotheses: np.ndarray,
    scales_m: np.ndarray,
    is_viewed: bool,
) -> np.ndarray:
    """Refine `hypotheses` (K, 4, 4) in place against `points_m` (N, 3). Return each one's fit.

    There is one iteration for each kernel scale in `scales_m` but the last, at which the fit is
    measured: the mean weight, from 0 to 1. With `is_viewed`, the points were seen from the origin,
    so they cannot match surfels that face away from it.
    """
    count, centre_m = len(points_m), points_m.mean(axis=0, dtype=float)
    offsets_m = (points_m - centre_m).T.astype(np.float32, order="C")
    per_range = is_viewed / max(math.hypot(*centre_m), 1e-9)
    workspace = _Workspace(
        np.empty((3, count), np.float32),
        np.empty(count, np.uint32),
        np.empty((8, count), np.float32),
        np.empty((7, count), np.float32),
        np.empty((6, 7)),
    )
    fits = np.empty(len(hypotheses))
    _run_iterations(surface, centre_m, offsets_m, per_range, hypotheses, scales_m, workspace, fits)
    return fits


@jit_kernel
def _run_iterations(
    surface: Surface,
    centre_m: np.ndarray,
    offsets_m: np.ndarray,
    per_range: float,
    hypotheses: np.ndarray,
    scales_m: np.ndarray,
    workspace: _Workspace,
    fits: np.ndarray,
) -> None:
    rotated_m, voxel_indices, matches, jacobian, system = workspace
    per_radius = 2 / surface.diameter_m
    for index in range(len(hypotheses)):
        transform = hypotheses[index]
        for iteration in range(len(scales_m)):
            pivot_m = transform_point(transform, centre_m[0], centre_m[1], centre_m[2])
            to_camera = (
                (transform[0, 3] - pivot_m[0]) * per_range,
                (transform[1, 3] - pivot_m[1]) * per_range,
                (transform[2, 3] - pivot_m[2]) * per_range,
            )
            _locate_points(surface, transform, pivot_m, offsets_m, rotated_m, voxel_indices)
            _gather_surfels(surface, voxel_indices, to_camera, matches)
            fits[index] = _linearise(
                surface, rotated_m, pivot_m, matches, scales_m[iteration], jacobian
            )
            if iteration < len(scales_m) - 1:
                _solve_least_squares(jacobian, system)
                _apply_step(transform, system, per_radius, pivot_m[0], pivot_m[1], pivot_m[2])


@jit_inline
def _locate_points(
    surface: Surface,
    transform: np.ndarray,
    pivot_m: Vector,
    offsets_m: np.ndarray,
    rotated_m: np.ndarray,
    voxel_indices: np.ndarray,
) -> None:
    """Rotate `offsets_m` (3, N) into `rotated_m`, and find their flat voxel indices."""
    per_voxel = np.float32(1 / surface.voxel_m)
    voxel_indices[:] = 0
    for axis in range(3):
        a, b = np.float32(transform[axis, 0]), np.float32(transform[axis, 1])
        c, size = np.float32(transform[axis, 2]), np.uint32(surface.nearest_indices.shape[axis])
        start = np.float32(pivot_m[axis] - surface.origin_m[axis]) * per_voxel
        last = np.float32(size - 1)
        for i in range(len(voxel_indices)):
            value_m = a * offsets_m[0, i] + b * offsets_m[1, i] + c * offsets_m[2, i]
            rotated_m[axis, i] = value_m
            # `max` returns its first argument for NaN, which keeps the index within the grid.
            voxel = np.int32(min(max(np.float32(0), start + value_m * per_voxel), last))
            voxel_indices[i] = voxel_indices[i] * size + np.uint32(voxel)


@jit_inline
def _gather_surfels(
    surface: Surface, voxel_indices: np.ndarray, to_camera: Vector, matches: np.ndarray
) -> None:
    """Fill `matches` (8, N): each voxel's surfel, its visibility weight and the fit's floor."""
    surfels, opposite_indices = surface.surfels, surface.opposite_indices
    nearest_indices, is_observed = surface.nearest_indices.flat, surface.is_observed.flat
    x, y, z = np.float32(to_camera[0]), np.float32(to_camera[1]), np.float32(to_camera[2])
    for i in range(len(voxel_indices)):
        nearest = np.uint32(nearest_indices[voxel_indices[i]])
        opposite = np.uint32(opposite_indices[nearest])
        facing = surfels[nearest, 3] * x + surfels[nearest, 4] * y + surfels[nearest, 5] * z
        is_hidden = facing < np.float32(_MIN_FACING_COSINE)
        j = opposite if is_hidden else nearest
        for row in range(6):
            matches[row, i] = surfels[j, row]
        matches[6, i] = np.float32(1) - np.float32(0.5) * np.float32(is_hidden & (j == nearest))
        matches[7, i] = np.float32(_UNOBSERVED_FIT) * np.float32(not is_observed[voxel_indices[i]])


@jit_inline
def _linearise(
    surface: Surface,
    rotated_m: np.ndarray,
    pivot_m: Vector,
    matches: np.ndarray,
    scale_m: float,
    jacobian: np.ndarray,
) -> float:
    """Fill `jacobian` (7, N) with the weighted residuals and their derivatives. Return the fit."""
    scale_m2, per_radius = np.float32(scale_m**2), np.float32(2 / surface.diameter_m)
    max_tangential_m2 = np.float32((_MAX_TANGENTIAL_VOXELS * surface.voxel_m) ** 2)
    px, py, pz = np.float32(pivot_m[0]), np.float32(pivot_m[1]), np.float32(pivot_m[2])
    count, fit = rotated_m.shape[1], np.float32(0)
    for i in range(count):
        dx = rotated_m[0, i] + px - matches[0, i]
        dy = rotated_m[1, i] + py - matches[1, i]
        dz = rotated_m[2, i] + pz - matches[2, i]
        nx, ny, nz = matches[3, i], matches[4, i], matches[5, i]
        normal_m = dx * nx + dy * ny + dz * nz
        distance_m2 = dx * dx + dy * dy + dz * dz + np.float32(1e-18)
        distance_m = np.sqrt(distance_m2)
        is_beyond_edge = distance_m2 - normal_m * normal_m > max_tangential_m2
        residual_m = distance_m if is_beyond_edge else normal_m
        root_weight = matches[6, i] * scale_m2 / (scale_m2 + residual_m * residual_m)
        weight = root_weight * root_weight
        fit += max(weight, matches[7, i])
        root_weight *= np.float32(0.5) if weight < matches[7, i] else np.float32(1)
        jacobian[3, i] = root_weight * (dx / distance_m if is_beyond_edge else nx)
        jacobian[4, i] = root_weight * (dy / distance_m if is_beyond_edge else ny)
        jacobian[5, i] = root_weight * (dz / distance_m if is_beyond_edge else nz)
        jacobian[6, i] = -root_weight * residual_m
    for axis in range(3):
        a, b = (axis + 1) % 3, (axis + 2) % 3
        for i in range(count):
            moment_m = rotated_m[a, i] * jacobian[3 + b, i] - rotated_m[b, i] * jacobian[3 + a, i]
            jacobian[axis, i] = moment_m * per_radius
    return fit / count


@jit_inline
def _solve_least_squares(jacobian: np.ndarray, system: np.ndarray) -> None:
    """Solve the damped normal equations of `jacobian` (7, N), whose last row is the target.

    The solution is left in the last column of `system`, (6, 7).
    """
    for row in range(6):
        for column in range(row, 7):
            total = np.float32(0)
            for i in range(jacobian.shape[1]):
                total += jacobian[row, i] * jacobian[column, i]
            system[row, column] = total
    damping = _DAMPING * (system[3, 3] + system[4, 4] + system[5, 5]) + 1e-12
    for row in range(6):
        system[row, row] += damping
        for lower_row in range(row + 1, 6):
            factor = system[row, lower_row] / system[row, row]
            for column in range(lower_row, 7):
                system[lower_row, column] -= factor * system[row, column]
    for row in range(5, -1, -1):
        for column in range(row + 1, 6):
            system[row, 6] -= system[row, column] * system[column, 6]
        system[row, 6] /= system[row, row]


@jit_inline
def _apply_step(
    transform: np.ndarray,
    system: np.ndarray,
    per_radius: float,
    pivot_x: float,
    pivot_y: float,
    pivot_z: float,
) -> None:
    """Rotate `transform` about the pivot by the Cayley transform of the step, then translate it."""
    a, b, c = (
        system[0, 6] * per_radius / 2,
        system[1, 6] * per_radius / 2,
        system[2, 6] * per_radius / 2,
    )
    gain = 2 / (1 + a * a + b * b + c * c)
    for column in range(4):
        x, y, z = transform[0, column], transform[1, column], transform[2, column]
        if column == 3:
            x, y, z = x - pivot_x, y - pivot_y, z - pivot_z
        u, v, w = b * z - c * y, c * x - a * z, a * y - b * x
        transform[0, column] += gain * (u + b * w - c * v)
        transform[1, column] += gain * (v + c * u - a * w)
        transform[2, column] += gain * (w + a * v - b * u)
    for axis in range(3):
        transform[axis, 3] += system[3 + axis, 6]


def match_points(
    surface: Surface, points_m: np.ndarray, transform: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Match camera points (N, 3) to the surface under one hypothesis.

    Return each point's surfel index, its distance from the surface in metres, and whether a
    taught view observed its position.
    """
    indices, distances_m = np.empty(len(points_m), np.int32), np.empty(len(points_m))
    is_observed = np.empty(len(points_m), bool)
    _fill_matches(surface, points_m, transform, indices, distances_m, is_observed)
    return indices, distances_m, is_observed


@jit_kernel
def _fill_matches(
    surface: Surface,
    points_m: np.ndarray,
    transform: np.ndarray,
    indices: np.ndarray,
    distances_m: np.ndarray,
    is_observed: np.ndarray,
) -> None:
    for i in range(len(points_m)):
        indices[i], distances_m[i], is_observed[i] = match_point(surface, points_m[i], transform)


@jit_inline
def match_point(
    surface: Surface, point_m: np.ndarray, transform: np.ndarray
) -> tuple[int, float, bool]:
    """Return the three values of `match_points` for one point (3,)."""
    surfels, shape, origin_m = surface.surfels, surface.nearest_indices.shape, surface.origin_m
    x, y, z = transform_point(transform, point_m[0], point_m[1], point_m[2])
    voxel = (
        min(max(int((x - origin_m[0]) / surface.voxel_m), 0), shape[0] - 1),
        min(max(int((y - origin_m[1]) / surface.voxel_m), 0), shape[1] - 1),
        min(max(int((z - origin_m[2]) / surface.voxel_m), 0), shape[2] - 1),
    )
    j = surface.nearest_indices[voxel]
    view_x, view_y, view_z = transform[0, 3] - x, transform[1, 3] - y, transform[2, 3] - z
    if surfels[j, 3] * view_x + surfels[j, 4] * view_y + surfels[j, 5] * view_z < 0:
        j = surface.opposite_indices[j]
    dx, dy, dz = x - surfels[j, 0], y - surfels[j, 1], z - surfels[j, 2]
    normal_m = abs(dx * surfels[j, 3] + dy * surfels[j, 4] + dz * surfels[j, 5])
    edge_m = np.sqrt(dx * dx + dy * dy + dz * dz) - _MAX_TANGENTIAL_VOXELS * surface.voxel_m
    return int(j), float(max(normal_m, edge_m)), surface.is_observed[voxel]
