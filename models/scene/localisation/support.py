"""What an object stands on: the support plane, or another object above it."""

from typing import Protocol

import numpy as np

from ....drivers import Frame
from ...preprocessing.depth import backproject_depth
from ...region import Region
from .point_statistics import compute_principal_axes
from .sampling import RegionSample

CONTACT_TOLERANCE_M = 0.012
"""Surfaces this close in height are in contact, or flush."""

_NEIGHBOURHOOD_MARGIN = 0.4
"""Of the region's longer side: how far round it a local support is sought."""
_NEIGHBOURHOOD_GRID_SIDE = 22
_RANSAC_ITERATION_COUNT = 60
_PLANE_TOLERANCE = 0.006
"""Of the depth: about three standard deviations of a depth camera's noise."""
_MIN_PLANE_FRACTION, _MIN_PLANE_POINT_COUNT = 0.25, 15
_CONTACT_WEIGHT = 3.0
"""A plane that the object visibly touches outranks a wall with up to this many times its points."""
_MIN_OVERHEAD_COSINE = 0.8
"""Only within 37 degrees of the plane's normal can an object hide its own contact with it."""
_MAX_HIDDEN_HEIGHT = 2.0
"""Of the object's length. A plane further behind it is background."""
_MAX_SHADOW_SLOPE = 0.5
"""From above, the surface beside an object is first visible this far out per metre of height."""
_BASE_QUANTILE = 0.35
"""Below the median, because a lower neighbour on two sides is not underneath the object."""
_MIN_BASE_POINT_COUNT = 4
_HALO_FRACTION = 0.12
"""Of the object's height: how far time-of-flight scattering raises the support beside it."""


class SupportPlane(Protocol):
    """A point's height above the plane is `normal @ point + offset_m`, in the camera's axes."""

    @property
    def normal(self) -> np.ndarray: ...

    @property
    def offset_m(self) -> float: ...


def get_plane_equation(support: SupportPlane) -> np.ndarray:
    """Return the unit normal followed by the offset in metres, (4,)."""
    return np.array([*support.normal.tolist(), float(support.offset_m)])


def fit_local_support(frame: Frame, region: Region, points_m: np.ndarray) -> np.ndarray | None:
    """Return the equation (4,) of the plane round `region` that `points_m` (N, 3) stand on.

    Uses RANSAC on the pixels outside the mask. None where the object is held, or cropped tightly.
    """
    left, top, right, bottom = region.box
    margin = round(_NEIGHBOURHOOD_MARGIN * max(right - left, bottom - top)) + 2
    x, y = max(left - margin, 0), max(top - margin, 0)
    x_end, y_end = min(right + margin, frame.shape[1]), min(bottom + margin, frame.shape[0])
    step = max(1, round(((x_end - x) * (y_end - y)) ** 0.5 / _NEIGHBOURHOOD_GRID_SIDE))
    window = slice(y, y_end, step), slice(x, x_end, step)
    cloud_m = backproject_depth(frame.depth_m[window], frame, window)
    neighbours_m = cloud_m[(cloud_m[..., 2] > 0) & ~region.full_mask(frame.shape)[window]]
    if len(neighbours_m) < _MIN_PLANE_POINT_COUNT:
        return None
    neighbours_m = neighbours_m.astype(float)
    triples = np.random.default_rng(0).integers(
        len(neighbours_m), size=(_RANSAC_ITERATION_COUNT, 3)
    )
    object_points_m = points_m[:: 1 + len(points_m) // 100]
    inliers_m = neighbours_m[_select_plane_inliers(neighbours_m, triples, object_points_m)]
    if len(inliers_m) < max(_MIN_PLANE_POINT_COUNT, _MIN_PLANE_FRACTION * len(neighbours_m)):
        return None
    centre_m, normal = inliers_m.mean(axis=0), compute_principal_axes(inliers_m)[1][2]
    normal *= -np.sign(normal @ centre_m) or 1
    return np.append(normal, -normal @ centre_m)


def _select_plane_inliers(
    neighbours_m: np.ndarray, triples: np.ndarray, object_points_m: np.ndarray
) -> np.ndarray:
    """Return the inliers (N,) of the best plane through one of the index `triples` (K, 3)."""
    centre_m, length_m = object_points_m.mean(axis=0), np.ptp(object_points_m, axis=0).max()
    tolerance_m = _PLANE_TOLERANCE * centre_m[2]
    first_m, second_m, third_m = neighbours_m[triples.T]
    normals = np.cross(second_m - first_m, third_m - first_m)
    offsets_m = -(normals * first_m).sum(axis=1)
    scales = np.sign(offsets_m) / np.maximum(np.linalg.norm(normals, axis=1), 1e-30)
    normals, offsets_m = normals * scales[:, None], offsets_m * scales
    lowest_m = (object_points_m @ normals.T).min(axis=0) + offsets_m
    is_touching = lowest_m < CONTACT_TOLERANCE_M + tolerance_m
    is_overhead = -normals @ centre_m > _MIN_OVERHEAD_COSINE * centre_m[2]
    is_support = (offsets_m > 0) & (lowest_m >= -CONTACT_TOLERANCE_M - tolerance_m)
    is_support &= is_touching | (is_overhead & (lowest_m < _MAX_HIDDEN_HEIGHT * length_m))
    is_inlier = (np.abs(neighbours_m @ normals.T + offsets_m) < tolerance_m) & is_support
    scores = is_inlier.sum(axis=0) * np.where(is_touching, _CONTACT_WEIGHT, 1.0)
    return is_inlier[:, scores.argmax()]


def find_base_level(
    sample: RegionSample, up: np.ndarray, bottom_m: float, top_m: float, support_level_m: float
) -> float:
    """Return the coordinate along `up` of the surface that an object stands on.

    The levels of `sample` span `bottom_m` to `top_m`. The surface is the one seen beside the
    lowest part of the outline. An object with free space beneath it ends at its lowest point; one
    whose base is occluded, at the support.
    """
    if bottom_m < support_level_m + CONTACT_TOLERANCE_M:
        return min(support_level_m, top_m)
    is_outline = sample.exterior_m[:, 2] > 0
    points_m, exterior_m = (a.compress(is_outline, 0) for a in (sample.points_m, sample.exterior_m))
    levels_m, exterior_levels_m = points_m.dot(up), exterior_m.dot(up)
    is_low = levels_m <= bottom_m + CONTACT_TOLERANCE_M + (top_m - bottom_m) / 4
    is_low &= exterior_levels_m <= min(bottom_m + CONTACT_TOLERANCE_M, top_m - CONTACT_TOLERANCE_M)
    drops_m, offsets_m = levels_m - exterior_levels_m, exterior_m - points_m
    max_offsets_m = 2 * CONTACT_TOLERANCE_M + _MAX_SHADOW_SLOPE * np.maximum(drops_m, 0)
    is_beside = np.einsum("ij,ij->i", offsets_m, offsets_m) - drops_m**2 < max_offsets_m**2
    if top_m - bottom_m > 2 * CONTACT_TOLERANCE_M:
        # A ball overhangs too, so only a neighbouring surface at the bottom's level shows a stack.
        is_contact = is_beside & (np.abs(exterior_levels_m - bottom_m) < CONTACT_TOLERANCE_M)
        if np.count_nonzero(is_contact) >= _MIN_BASE_POINT_COUNT:
            is_beneath = _compute_overhangs(points_m, offsets_m, up) > CONTACT_TOLERANCE_M
            is_beneath &= is_low & (drops_m > CONTACT_TOLERANCE_M)
            if np.count_nonzero(is_beneath) >= _MIN_BASE_POINT_COUNT:
                return bottom_m
    base_levels_m = np.sort(exterior_levels_m[is_low & is_beside])
    free_count = np.count_nonzero(is_low & ~is_beside & (drops_m > CONTACT_TOLERANCE_M))
    if len(base_levels_m) < max(_MIN_BASE_POINT_COUNT, free_count // 4):
        return bottom_m if free_count >= _MIN_BASE_POINT_COUNT else support_level_m
    base_m = base_levels_m[int(_BASE_QUANTILE * len(base_levels_m))]
    halo_m = _HALO_FRACTION * (top_m - support_level_m)
    if base_m < support_level_m + max(CONTACT_TOLERANCE_M, halo_m):
        return support_level_m
    return min(base_m, bottom_m + CONTACT_TOLERANCE_M / 2)


def _compute_overhangs(points_m: np.ndarray, offsets_m: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Return how far (N,) each offset from an outline point leads horizontally under the object."""
    inward_m = points_m.mean(axis=0) - points_m
    inward_m -= np.outer(inward_m.dot(up), up)
    return np.einsum("ij,ij->i", offsets_m, inward_m) / (np.linalg.norm(inward_m, axis=1) + 1e-9)
