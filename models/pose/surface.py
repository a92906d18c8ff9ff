"""An object's surface as oriented points (surfels), with a voxel grid of nearest neighbours."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from ...drivers.jit import jit_inline
from ..mesh.views import sample_directions

VOXELS_PER_DIAMETER = 64
_GRID_MARGIN_VOXELS = 10
_MAX_WALL_VOXELS = 4.0
"""Beyond this thickness, a point near one side of a wall is never matched to the other."""


class Surface(NamedTuple):
    """In the object's axes. The surfels are shuffled, so any prefix is a uniform sample."""

    surfels: np.ndarray
    """float32 (N, 6): position in metres, then outward unit normal."""
    opposite_indices: np.ndarray
    """(N,): the surfel on the other side of a thin wall; otherwise the surfel itself."""
    nearest_indices: np.ndarray
    """int32 (X, Y, Z): the surfel nearest to each voxel's centre."""
    is_observed: np.ndarray
    """bool (X, Y, Z): false where no taught view shows whether there is a surface."""
    origin_m: np.ndarray
    """The minimum corner of the grid, (3,)."""
    voxel_m: float
    diameter_m: float

    @property
    def points_m(self) -> np.ndarray:
        return self.surfels[:, :3]

    @property
    def normals(self) -> np.ndarray:
        return self.surfels[:, 3:]


def build_surface(points_m: np.ndarray, normals: np.ndarray) -> Surface:
    """Merge oriented points (N, 3) into one surfel for each voxel and side, and index them."""
    diameter_m = _measure_diameter(points_m)
    voxel_m = diameter_m / VOXELS_PER_DIAMETER
    origin_m = points_m.min(axis=0).astype(float) - _GRID_MARGIN_VOXELS * voxel_m
    shape = ((points_m.max(axis=0) - origin_m) / voxel_m).astype(int) + _GRID_MARGIN_VOXELS + 1
    surfels = _merge_points(points_m, normals, ((points_m - origin_m) / voxel_m).astype(int), shape)
    np.random.default_rng(0).shuffle(surfels)

    voxels = ((surfels[:, :3] - origin_m) / voxel_m).astype(int)
    occupants = np.full(shape, -1, np.int32)
    occupants[tuple(voxels.T)] = np.arange(len(surfels))
    sources = ndimage.distance_transform_edt(
        occupants < 0, return_distances=False, return_indices=True
    )
    nearest_indices = np.ascontiguousarray(occupants[tuple(np.asarray(sources))])
    return Surface(
        surfels,
        _find_opposite_surfels(surfels, voxel_m),
        nearest_indices,
        np.ones(shape, bool),
        origin_m,
        voxel_m,
        diameter_m,
    )


def _measure_diameter(points_m: np.ndarray) -> float:
    """Return the largest distance between the points that are extreme in some direction."""
    points_m = points_m[:: 1 + len(points_m) // 5000]
    return float(pdist(points_m[(sample_directions(64) @ points_m.T).argmax(axis=1)]).max())


def _merge_points(
    points_m: np.ndarray, normals: np.ndarray, voxels: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    """Average the points of each voxel whose normals lie in one hemisphere."""
    keys = np.ravel_multi_index(tuple(voxels.T), tuple(shape))
    _, first_indices, voxel_indices = np.unique(keys, return_index=True, return_inverse=True)
    is_reversed = np.einsum("nk,nk->n", normals, normals[first_indices][voxel_indices]) < 0.3
    groups = 2 * voxel_indices + is_reversed
    counts = np.bincount(groups)
    sums = [np.bincount(groups, column) for column in np.hstack([points_m, normals]).T]
    surfels = np.column_stack(sums)[counts > 0] / counts[counts > 0, None]
    surfels[:, 3:] /= np.maximum(np.linalg.norm(surfels[:, 3:], axis=1, keepdims=True), 1e-9)
    return surfels.astype(np.float32)


def _find_opposite_surfels(surfels: np.ndarray, voxel_m: float) -> np.ndarray:
    scaled = surfels * np.repeat([1 / voxel_m, _MAX_WALL_VOXELS], 3)
    queries = scaled * np.repeat([1, -1], 3)
    distances, indices = KDTree(scaled).query(
        queries, eps=0.2, distance_upper_bound=_MAX_WALL_VOXELS
    )
    return np.where(np.isfinite(distances), indices, np.arange(len(surfels))).astype(np.int32)


@jit_inline
def transform_point(matrix: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Apply a homogeneous transform (4, 4) to one point."""
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3],
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3],
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3],
    )


def invert_transforms(transforms: np.ndarray) -> np.ndarray:
    """Invert rigid transforms, (..., 4, 4)."""
    inverses = transforms.copy()
    inverses[..., :3, :3] = np.swapaxes(transforms[..., :3, :3], -1, -2)
    inverses[..., :3, 3:] = -inverses[..., :3, :3] @ transforms[..., :3, 3:]
    return inverses
