"""The foreground of a crop: the nearest depth layer that fills its middle, without its support.

A plane here is (a, b, c, d), with the unit normal (a, b, c) on the camera's side.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from ....drivers import Frame
from ....drivers.jit import jit_kernel
from ...preprocessing.depth import backproject_depth, compute_point_cloud
from .depth_grid import select_points
from .label_runs import LabelRuns, find_components
from .plane_fitting import accumulate_point, dot, solve_plane

_SAMPLES_PER_SIDE = 40
_RANSAC_ITERATION_COUNT = 80
_MIN_INLIER_COUNT = 8
_MIN_CENTRE_WEIGHT = 0.35
"""The middle of the crop is where the biweight kernel exceeds this."""
_MIN_PLANE_COSINE = 0.15
"""Between a plane's normal and the ray. Points on one border span a plane through the camera."""
_BIN_COUNT = 256
_BINS_PER_LOG_UNIT = 50
"""Each bin of the depth histogram is 2 % of the depth wide."""
_GAP_BIN_COUNT = 3
"""So many nearly empty bins end a layer."""
_MIN_DEPTH_M = 0.1
_MIN_LAYER_WEIGHT = 0.2
"""Of the histogram's total: a lighter layer is an occluder at the crop's edge."""
_MIN_COMPONENT_WEIGHT = 0.05
"""Of the heaviest connected component's weight."""


@dataclass(frozen=True, eq=False)
class Foreground:
    mask: np.ndarray
    """bool (H, W)."""
    support: np.ndarray | None
    """The plane that it stands on, (4,)."""
    width_m: float


def extract_foreground(crop: Frame) -> Foreground | None:
    """Return the foreground of `crop`, or None if it has no depth above its support."""
    step = max(1, round((crop.depth_m.size / _SAMPLES_PER_SIDE**2) ** 0.5))
    window = np.s_[::step, ::step]
    samples = backproject_depth(crop.depth_m[window], crop, window)
    weights = _compute_biweight(len(samples))[:, None] * _compute_biweight(samples.shape[1])
    plane = _fit_border_plane(samples, weights)
    near_m, far_m, width_m = _find_nearest_layer(samples, weights, plane)
    is_supported = plane is not None and _is_on_opposite_borders(samples, plane, 1.1 * far_m)
    if is_supported:
        far_m = max(far_m, near_m + width_m)  # A bowl's far side follows a gap in the histogram.
    elif plane is not None:
        plane = None
        near_m, far_m, width_m = _find_nearest_layer(samples, weights, plane)
    layer = (crop.depth_m > near_m) & (crop.depth_m <= far_m)
    if plane is not None:
        layer &= _compute_heights(compute_point_cloud(crop), plane) > 0
    components = find_components(layer, connectivity=4)
    if components.count == 1:
        return None
    if components.count > 2:
        layer = components.paint_mask(_find_central_components(components))
    return Foreground(layer, plane, width_m)


def _find_central_components(components: LabelRuns) -> np.ndarray:
    """Return which labels have enough centre-weighted area."""
    row_weights, column_weights = map(_compute_biweight, components.shape)
    rows, lefts = np.divmod(components.starts, len(column_weights))
    sums = np.append(0, column_weights.cumsum())
    run_weights = sums[lefts + components.ends - components.starts] - sums[lefts]
    totals = np.bincount(components.labels, run_weights * row_weights[rows])
    return totals > _MIN_COMPONENT_WEIGHT * totals.max()


@lru_cache
def _compute_biweight(length: int) -> np.ndarray:
    """Return a biweight kernel, (length,): 1 in the middle, and nearly 0 at the ends."""
    return (1 - (np.arange(1, 2 * length, 2) / length - 1) ** 2) ** 2


def _compute_heights(cloud: np.ndarray, plane: np.ndarray) -> np.ndarray:
    return cv2.transform(cloud, plane[None]).reshape(cloud.shape[:2])


def _fit_border_plane(cloud: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Fit by RANSAC a plane through the border and behind the middle, raised by its noise."""
    is_valid = cloud[..., 2] > 0
    is_border, is_centre = np.zeros((2, *is_valid.shape), bool)
    is_border[::2, 1::2] = is_border[1::2, ::2] = True
    is_border[2:-2, 2:-2] = False
    is_centre[::3, ::3] = weights[::3, ::3] > _MIN_CENTRE_WEIGHT
    border = select_points(cloud, is_valid & is_border)
    centre = select_points(cloud, is_valid & is_centre & ~is_border)
    if len(border) <= _MIN_INLIER_COUNT:
        return None
    plane = np.zeros(4)
    _run_ransac(border, centre, np.zeros((3, 4)), np.zeros(4), plane)
    return plane if plane.any() else None


@jit_kernel
def _run_ransac(
    border: np.ndarray,
    centre: np.ndarray,
    moments: np.ndarray,
    plane: np.ndarray,
    best_plane: np.ndarray,
) -> None:
    """Write the best plane, if any, into `best_plane`. `moments` and `plane` are buffers."""
    best_score = max(0.2 * len(border), 1.0 * _MIN_INLIER_COUNT)
    state = 1
    for _ in range(_RANSAC_ITERATION_COUNT):
        state = state * 48271 % 2147483647  # MINSTD: repeatable, with no global random state.
        moments[:] = 0
        for divisor in (1, 997, 994009):
            accumulate_point(moments, border[state // divisor % len(border)], 1.0)
        plane[3] = solve_plane(moments, plane)
        depth_m = border[state % len(border), 2]
        if plane[3] <= _MIN_PLANE_COSINE * depth_m:
            continue
        for k in range(3):
            plane[k] *= -plane[3]
        noise_m = 0.002 + 0.003 * depth_m * depth_m
        score = 0.0
        for i in range(len(border)):
            residual = (dot(plane, border[i]) + plane[3]) / noise_m
            # Points just below the plane show that it intersects a surface.
            score += -1.0 if -4 < residual < -2 else max(0.0, 1 - residual * residual)
        if score <= best_score:
            continue
        above_count = below_count = 0
        for i in range(len(centre)):
            residual = (dot(plane, centre[i]) + plane[3]) / noise_m
            above_count += residual > 1.5
            below_count += -20 < residual < -2
        if above_count > 0.5 * len(centre) and below_count <= 0.05 * len(centre):
            best_score = score
            for k in range(4):
                best_plane[k] = plane[k]
            best_plane[3] -= 1.5 * noise_m


def _is_on_opposite_borders(cloud: np.ndarray, plane: np.ndarray, far_m: float) -> bool:
    """Return whether `plane` is visible on two opposite borders, nearer than `far_m`.

    Any other plane supports nothing, and could cut through an arm.
    """
    z, heights_m = cloud[..., 2], _compute_heights(cloud, plane)
    on_plane = (z > 0) & (z < far_m) & (heights_m > -0.02 * z) & (heights_m < 0.002)
    left, right, top, bottom = (
        np.count_nonzero(line) / len(line)
        for line in (on_plane[:, 0], on_plane[:, -1], on_plane[0], on_plane[-1])
    )
    return bool(min(left, right) > 0.12 or min(top, bottom) > 0.25)


def _find_nearest_layer(
    cloud: np.ndarray, weights: np.ndarray, plane: np.ndarray | None
) -> tuple[float, float, float]:
    """Return the near depth, far depth and width, in metres, of the first large histogram mode."""
    is_above = cloud[..., 2] > 0
    if plane is not None:
        is_above &= _compute_heights(cloud, plane) > 0
    x, y, z = select_points(cloud, is_above).T
    if not len(z):
        return 0.0, 0.0, 0.0
    bins = (np.log(z / _MIN_DEPTH_M) * _BINS_PER_LOG_UNIT).astype(int)
    bins = np.minimum(np.maximum(bins, 0), _BIN_COUNT - 1)
    histogram = np.bincount(bins, weights[is_above], _BIN_COUNT + _GAP_BIN_COUNT)
    histogram /= histogram.sum()
    view_width = max(float(np.ptp(x / z)), float(np.ptp(y / z)), 0.04)
    # An object is about as deep as its crop is wide, and ends sooner at a gap.
    max_bin_count = 1 + _BINS_PER_LOG_UNIT * math.log(1 + view_width)
    fractions = histogram.tolist()
    for first in np.flatnonzero(histogram > 0.002).tolist():
        end = first + 1
        while end < first + max_bin_count and sum(fractions[end : end + _GAP_BIN_COUNT]) >= 0.005:
            end += 1
        if sum(fractions[first:end]) > _MIN_LAYER_WEIGHT:
            near_m = _MIN_DEPTH_M * math.exp((first - 1) / _BINS_PER_LOG_UNIT) if first else 0.0
            far_m = _MIN_DEPTH_M * math.exp((end + 1) / _BINS_PER_LOG_UNIT)
            return near_m, far_m if end < _BIN_COUNT else math.inf, view_width * near_m
    return 0.0, math.inf, math.inf
