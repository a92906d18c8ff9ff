"""Fit an oriented box to a region: to the faces of a cuboid, else to the extent of its points."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ....drivers.jit import jit_kernel
from ..geometry import Vector, compute_level_axes, to_vector
from .point_statistics import compute_bounds, compute_principal_axes, select_rank
from .sampling import RegionSample
from .support import find_base_level

_TRIMMED_FRACTION = 1 / 300
"""The outermost readings on each side are noise."""
_TOP_FACE_BAND = 0.012
"""Of the distance: how far a noisy or slightly tilted top face lies from its median level."""
_MIN_FACE_TOLERANCE_M = 0.004
_MIN_TOP_FACE_FRACTION = 0.12
_MIN_EDGE_POINT_COUNT = 24
_MIN_RECTANGLE_FRACTION = 0.7
"""Of the top face's outline, on the fitted rectangle. A circle has under half."""
_EDGE_TOLERANCE = 0.025
"""Of the shorter side, added to one pixel's width."""
_MIN_FOOTPRINT_FRACTION = 0.9
"""Of the points, over the top face. Fewer means a smaller part on top, such as a lid."""
_MAX_MARGIN_FRACTION = 0.2
"""Of each side: the most that noise may excuse. At a few pixels any cap resembles a rectangle."""
_LINE_FIT_ITERATION_COUNT = 4
_HULL_STRIP_COUNT = 32
"""Along each axis of a footprint. Only the two ends of a strip can be on its convex hull."""


class FittedBox(NamedTuple):
    """In the camera's axes."""

    centre_m: np.ndarray
    axes: tuple[Vector, Vector, Vector]
    """Right-handed unit vectors."""
    size_m: Vector
    is_cuboid: bool
    """Whether the length and width are those of a fitted rectangular top face."""


def fit_principal_box(sample: RegionSample) -> FittedBox:
    """Return the extent along the principal axes of the points, longest first."""
    axes = compute_principal_axes(sample.grid_points_m)[1]
    return _make_box(axes, _compute_extent(sample.points_m, axes), 3, False)


def fit_upright_box(sample: RegionSample, plane: np.ndarray, focal_px: float) -> FittedBox:
    """Return length, width and height over `plane` (4,), down to what the object stands on."""
    up = plane[:3]
    level_axes = compute_level_axes(up)
    if cuboid := _fit_cuboid(sample, level_axes, focal_px):
        axes, bounds_m = cuboid
    else:
        axes = _find_footprint_axes(sample.points_m, level_axes)
        bounds_m = _compute_extent(sample.points_m, axes)
    bounds_m[0, 2] = find_base_level(sample, up, bounds_m[0, 2], bounds_m[1, 2], -plane[3])
    return _make_box(axes, bounds_m, 2, cuboid is not None)


def _compute_extent(points_m: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return compute_bounds(points_m, axes, int(len(points_m) * _TRIMMED_FRACTION))


def _make_box(
    axes: np.ndarray, bounds_m: np.ndarray, sorted_count: int, is_cuboid: bool
) -> FittedBox:
    """Return the box with `bounds_m` (2, 3) along `axes`, the first `sorted_count` longest first.

    The first axis's largest component is made positive, so that it does not flip between frames.
    """
    low_m, high_m = bounds_m
    sides = list(zip(to_vector(high_m - low_m), axes.tolist(), strict=True))
    sides[:sorted_count] = sorted(sides[:sorted_count], reverse=True)
    (length_m, first), (width_m, _), (height_m, (u, v, w)) = sides
    sign = math.copysign(1, max(first, key=abs))
    x, y, z = (sign * component for component in first)
    second = v * z - w * y, w * x - u * z, u * y - v * x
    centre_m = (low_m + high_m) / 2 @ axes
    return FittedBox(
        centre_m, ((x, y, z), second, (u, v, w)), (length_m, width_m, height_m), is_cuboid
    )


def _find_footprint_axes(points_m: np.ndarray, level_axes: np.ndarray) -> np.ndarray:
    """Rotate `level_axes` (3, 3) to those of the minimum-area rectangle round the footprint."""
    ends_m = np.empty((2, _HULL_STRIP_COUNT, 2, 2), np.float32)
    _fill_strip_ends(level_axes[:2].dot(points_m.T), ends_m)
    return _rotate_about_up(level_axes, math.radians(cv2.minAreaRect(ends_m.reshape(-1, 2))[2]))


@jit_kernel
def _fill_strip_ends(footprint_m: np.ndarray, ends_m: np.ndarray) -> None:
    """Cut `footprint_m` (2, N) into strips across each axis, and store each strip's end points.

    `ends_m` is indexed by axis, strip, end and coordinate. An empty strip repeats another point.
    """
    for axis in range(2):
        across_m, along_m = footprint_m[axis], footprint_m[1 - axis]
        low_m = high_m = across_m[0]
        for value_m in across_m:
            low_m, high_m = min(low_m, value_m), max(high_m, value_m)
        for strip in range(_HULL_STRIP_COUNT):
            ends_m[axis, strip, 0, 1 - axis], ends_m[axis, strip, 1, 1 - axis] = np.inf, -np.inf
        strips_per_m = _HULL_STRIP_COUNT / ((high_m - low_m) * 1.001 + 1e-9)
        for index in range(len(across_m)):
            strip = int((across_m[index] - low_m) * strips_per_m)
            for end in range(2):
                if (along_m[index] - ends_m[axis, strip, end, 1 - axis]) * (2 * end - 1) > 0:
                    ends_m[axis, strip, end, axis] = across_m[index]
                    ends_m[axis, strip, end, 1 - axis] = along_m[index]
        for strip in range(_HULL_STRIP_COUNT):
            for end in range(2):
                if math.isinf(ends_m[axis, strip, end, 1 - axis]):
                    ends_m[axis, strip, end, axis] = across_m[0]
                    ends_m[axis, strip, end, 1 - axis] = along_m[0]


def _rotate_about_up(axes: np.ndarray, angle_rad: float) -> np.ndarray:
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([(cos, sin, 0.0), (-sin, cos, 0.0), (0.0, 0.0, 1.0)]).dot(axes)


def _fit_cuboid(
    sample: RegionSample, level_axes: np.ndarray, focal_px: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """Fit a level top face and a rectangle to its edges; return the axes and bounds (2, 3).

    None if the object has no such face. Medians of many readings are unbiased by noise and flying
    pixels, which widen an extent.
    """
    grid_points_m, up = sample.grid_points_m, level_axes[2]
    distance_m = float(grid_points_m[len(grid_points_m) // 2, 2])
    levels_m = grid_points_m.dot(up)
    levels_m.sort()
    level_m, tolerance_m, face_fraction = _fit_top_level(levels_m, _TOP_FACE_BAND * distance_m)
    if face_fraction < _MIN_TOP_FACE_FRACTION:
        return None
    line_step_px = max(1, sample.step_px * 2 // 3)
    edges_m = np.empty((2 * sum(sample.mask.shape) // line_step_px + 4, 3))
    edge_count = _find_face_edges(
        sample.cloud_m, sample.mask, up, level_m, tolerance_m, line_step_px, edges_m
    )
    if edge_count < _MIN_EDGE_POINT_COUNT:
        return None
    edges_m = edges_m[:edge_count]
    axes = _find_footprint_axes(edges_m, level_axes)
    pixel_m, bounds_m = distance_m / focal_px, np.empty((2, 3))
    outline_m, scratch = axes[:2].dot(edges_m.T), np.empty((3, edge_count))
    angle_rad, inlier_fraction = _fit_rectangle(outline_m, pixel_m, bounds_m, scratch)
    if inlier_fraction < _MIN_RECTANGLE_FRACTION:
        return None
    axes = _rotate_about_up(axes, angle_rad)
    footprint_m, (low_m, high_m) = grid_points_m @ axes[:2].T, bounds_m[:, :2]
    margin_m = np.minimum(2 * pixel_m + 2 * tolerance_m, _MAX_MARGIN_FRACTION * (high_m - low_m))
    is_inside = (footprint_m > low_m - margin_m) & (footprint_m < high_m + margin_m)
    if np.count_nonzero(is_inside[:, 0] & is_inside[:, 1]) < _MIN_FOOTPRINT_FRACTION * len(
        is_inside
    ):
        return None
    bounds_m[:, 2] = levels_m[int(len(levels_m) * _TRIMMED_FRACTION)], level_m
    return axes, bounds_m


def _fit_top_level(sorted_levels_m: np.ndarray, band_m: float) -> tuple[float, float, float]:
    """Return the top face's median level, its tolerance, and its fraction of the points."""
    count, get_level = len(sorted_levels_m), sorted_levels_m.item
    start = int(sorted_levels_m.searchsorted(get_level(int(0.95 * (count - 1))) - band_m))
    level_m = get_level((start + count) // 2)
    # The side faces lie below the median, so the upper half alone measures the noise.
    deviation_m = get_level(start + int(0.84 * (count - start))) - level_m
    tolerance_m = max(min(3 * deviation_m, band_m), _MIN_FACE_TOLERANCE_M)
    start = int(sorted_levels_m.searchsorted(level_m - tolerance_m))
    return get_level((start + count) // 2), tolerance_m, 1 - start / count


@jit_kernel
def _find_face_edges(
    cloud_m: np.ndarray,
    mask: np.ndarray,
    up: np.ndarray,
    level_m: float,
    tolerance_m: float,
    step_px: int,
    edges_m: np.ndarray,
) -> int:
    """Find the first and last point at `level_m` on every `step_px`th row and column.

    Write them to `edges_m` (N, 3), and return their number. Each is moved outwards by half a
    pixel, from the pixel's centre to its border, and by a whole one more where the mask's
    outermost pixel is a flying pixel beyond the face.
    """
    height, width = mask.shape
    count = 0
    for dy, dx in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        line_count, length = (height, width) if dx else (width, height)
        for line in range(step_px // 2, line_count, step_px):
            skipped_count = 0
            for offset in range(length - 1):
                position = offset if dx + dy > 0 else length - 1 - offset
                y, x = (line, position) if dx else (position, line)
                if not mask[y, x]:
                    continue
                outer_error_m = inner_error_m = -level_m
                for axis in range(3):
                    outer_error_m += cloud_m[y, x, axis] * up[axis]
                if abs(outer_error_m) < tolerance_m:
                    for axis in range(3):
                        inner_error_m += cloud_m[y + dy, x + dx, axis] * up[axis]
                if max(abs(outer_error_m), abs(inner_error_m)) >= tolerance_m:
                    skipped_count += 1
                    continue
                overshoot = 0.0
                for axis in range(3):
                    step_m = cloud_m[y, x, axis] - cloud_m[y + dy, x + dx, axis]
                    edges_m[count, axis] = step_m - (outer_error_m - inner_error_m) * up[axis]
                    if skipped_count == 1:
                        step_m = cloud_m[y - dy, x - dx, axis] - cloud_m[y, x, axis]
                        overshoot += (step_m - edges_m[count, axis]) * edges_m[count, axis]
                for axis in range(3):
                    edges_m[count, axis] *= 1.5 if overshoot > 0 else 0.5
                    edges_m[count, axis] += cloud_m[y, x, axis]
                count += 1
                break
    return count


@jit_kernel
def _fit_rectangle(
    edges_m: np.ndarray, pixel_m: float, bounds_m: np.ndarray, scratch: np.ndarray
) -> tuple[float, float]:
    """Fit a nearly axis-aligned rectangle to outline points (2, N), by iterated side assignment.

    Return its angle in radians and the inlier fraction, and write its minimum and maximum along
    the two rotated axes to `bounds_m[:, :2]`. `scratch` is (3, N).
    """
    count = edges_m.shape[1]
    residuals_m, sides, buffer_m = scratch[0], scratch[1], scratch[2]
    for axis in range(2):
        for index in range(count):
            buffer_m[index] = edges_m[axis, index]
        bounds_m[0, axis] = select_rank(buffer_m, count, count // 20)
        bounds_m[1, axis] = select_rank(buffer_m, count, count - 1 - count // 20)
    angle_rad, inlier_count = 0.0, 0
    for iteration in range(_LINE_FIT_ITERATION_COUNT):
        left_m, right_m, near_m, far_m = (
            bounds_m[0, 0],
            bounds_m[1, 0],
            bounds_m[0, 1],
            bounds_m[1, 1],
        )
        tolerance_m = pixel_m + _EDGE_TOLERANCE * min(right_m - left_m, far_m - near_m)
        cos, sin = math.cos(angle_rad), math.sin(angle_rad)
        torque = inertia = 0.0
        inlier_count = 0
        for index in range(count):
            x = cos * edges_m[0, index] + sin * edges_m[1, index]
            y = cos * edges_m[1, index] - sin * edges_m[0, index]
            side, residual_m = 0, x - left_m
            if abs(y - near_m) < abs(residual_m):
                side, residual_m = 1, y - near_m
            if abs(x - right_m) < abs(residual_m):
                side, residual_m = 2, x - right_m
            if abs(y - far_m) < abs(residual_m):
                side, residual_m = 3, y - far_m
            sides[index], residuals_m[index] = side, residual_m
            inlier_count += abs(residual_m) < tolerance_m
            lever_m = x - (left_m + right_m) / 2 if side & 1 else (near_m + far_m) / 2 - y
            weight = 1 / (1 + (residual_m / tolerance_m) ** 2)
            torque += weight * residual_m * lever_m
            inertia += weight * lever_m**2
        for side in range(4):
            side_count = 0
            for index in range(count):
                buffer_m[side_count] = residuals_m[index]
                side_count += sides[index] == side
            if side_count < 2:
                return angle_rad, 0.0
            bounds_m[side >> 1, side & 1] += select_rank(buffer_m, side_count, side_count // 2)
        if iteration < _LINE_FIT_ITERATION_COUNT - 1:
            step_rad = torque / inertia
            angle_rad += step_rad
            cos, sin = math.cos(step_rad), math.sin(step_rad)
            x, y = (bounds_m[0, 0] + bounds_m[1, 0]) / 2, (bounds_m[0, 1] + bounds_m[1, 1]) / 2
            for end in range(2):
                bounds_m[end, 0] += cos * x + sin * y - x
                bounds_m[end, 1] += cos * y - sin * x - y
    return angle_rad, inlier_count / count
