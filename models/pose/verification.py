"""Check pose hypotheses against observed free space and the support plane."""

import numpy as np

from ...drivers.jit import jit_kernel
from .observation import DepthGrid, find_cell
from .surface import Surface, transform_point

_FREE_SPACE_TOLERANCES = 2.0
"""A surfel this many fit tolerances in front of the observed depth is in free space."""
_MIN_FACING_COSINE = 0.15
"""Depth cameras do not measure surfaces at a more grazing angle."""


def measure_visibility(
    surface: Surface,
    grid: DepthGrid,
    poses: np.ndarray,
    plane: np.ndarray,
    tolerance_m: float,
    sample_count: int,
) -> np.ndarray:
    """Project the first `sample_count` surfels under `poses` (K, 4, 4), from object to camera.

    Return three fractions for each pose, (K, 3): of the surface that should have been seen, the
    part in observed free space; of the whole surface, the part under `plane` (4,), which may be
    zero; of the silhouette, the part that the object's points do not cover.
    """
    fractions, margin_m = np.empty((len(poses), 3)), _FREE_SPACE_TOLERANCES * tolerance_m
    _project_surfels(surface.surfels[:sample_count], grid, poses, plane, margin_m, fractions)
    return fractions


@jit_kernel
def _project_surfels(
    surfels: np.ndarray,
    grid: DepthGrid,
    poses: np.ndarray,
    plane: np.ndarray,
    margin_m: float,
    fractions: np.ndarray,
) -> None:
    cloud_m, free_depth_m, mask = grid.cloud_m, grid.free_depth_m, grid.mask
    sample_count = len(surfels)
    for index in range(len(poses)):
        pose = poses[index]
        violating_area = matching_area = masked_area = hidden_area = 0.0
        buried_count = 0
        for i in range(sample_count):
            x, y, z = transform_point(pose, surfels[i, 0], surfels[i, 1], surfels[i, 2])
            buried_count += plane[0] * x + plane[1] * y + plane[2] * z + plane[3] < -1.5 * margin_m
            nx, ny, nz = transform_point(pose, surfels[i, 3], surfels[i, 4], surfels[i, 5])
            nx, ny, nz = nx - pose[0, 3], ny - pose[1, 3], nz - pose[2, 3]
            facing = -(nx * x + ny * y + nz * z) / np.sqrt(x * x + y * y + z * z + 1e-12)
            if facing < _MIN_FACING_COSINE:
                continue
            row, column = find_cell(grid, x, y, z)
            if row < 0 or cloud_m[row, column, 2] == 0:
                hidden_area += facing
            elif z < free_depth_m[row, column] - margin_m:
                violating_area += facing
            elif abs(z - cloud_m[row, column, 2]) * facing < margin_m:
                matching_area += facing
                masked_area += facing * mask[row, column]
            elif not mask[row, column]:
                hidden_area += facing
        visible_area = violating_area + matching_area + 1e-9
        fractions[index, 0] = violating_area / visible_area
        fractions[index, 1] = buried_count / sample_count
        fractions[index, 2] = 1 - masked_area / (visible_area + hidden_area)


@jit_kernel
def carve_free_space(
    surface: Surface,
    grid: DepthGrid,
    pose: np.ndarray,
    distance_m: float,
    tolerance_m: float,
    is_observed: np.ndarray,
) -> None:
    """Set in `is_observed` the voxels that one taught view shows to hold no further surface.

    They lie in front of the observed depth, or outside the object's silhouette. `pose` (4, 4) maps
    the object to the camera, which is `distance_m` from it.
    """
    cloud_m, mask, voxel_m = grid.cloud_m, grid.mask, surface.voxel_m
    origin_m = surface.origin_m
    for i, j, k in np.ndindex(is_observed.shape):
        if is_observed[i, j, k]:
            continue
        x, y, z = transform_point(
            pose,
            origin_m[0] + (i + 0.5) * voxel_m,
            origin_m[1] + (j + 0.5) * voxel_m,
            origin_m[2] + (k + 0.5) * voxel_m,
        )
        row, column = find_cell(grid, x, y, z)
        if row < 0:
            is_observed[i, j, k] = True
        elif cloud_m[row, column, 2] > 0:
            depth_m = cloud_m[row, column, 2]
            is_background = not mask[row, column] and depth_m > distance_m
            is_observed[i, j, k] = (
                is_background or z < depth_m + _FREE_SPACE_TOLERANCES * tolerance_m
            )
