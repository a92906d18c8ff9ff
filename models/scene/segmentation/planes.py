"""Background planes: tables, floors and walls."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..geometry import compute_level_axes
from .depth_grid import DepthGrid, get_grid_slices, select_points
from .plane_growing import add_coplanar_cells, grow_patches
from .plane_inliers import find_plane_cells

PLANE_STRIDE = 4
"""Planes are grown over every fourth cell of the grid."""
IMAGE_UP = np.array([0.0, -1.0, 0.0])
_MAX_PLANE_COUNT = 8
_MIN_IMAGE_FRACTION = 0.012
_MIN_SAMPLE_COUNT = 12
_BORDER_FRACTION = 0.08
"""Registered depth leaves a blank band up to this wide along the image border."""
_MAX_BELOW_FRACTION = 0.02
"""With more of the image just below it, a plane may be the top of something."""
_MAX_LID_AREA_M2 = 0.25
_MAX_CARTON_WIDTH_M = 1.2
_MIN_TOP_FACE_COUNT = 6
_MIN_DROP_M = 0.01
_HULL_DIRECTIONS = np.array([(np.cos(a), np.sin(a)) for a in np.arange(16) * np.pi / 8])


@dataclass(frozen=True, eq=False)
class Plane:
    """A plane in the camera's axes, with the part of it that is visible."""

    normal: np.ndarray
    """The unit normal on the camera's side, (3,)."""
    offset_m: float
    """A point's height above the plane is `normal @ point + offset_m`."""
    points: np.ndarray
    """A sample of its visible points, (n, 3)."""
    image_fraction: float
    """The fraction of the image that it covers."""

    @property
    def is_level(self) -> bool:
        """Whether it faces the top of the image, as a floor does for an upright camera."""
        return bool(self.normal @ IMAGE_UP > 0.5)

    def contains_projections(
        self, points: np.ndarray, margin_m: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Return which `points` (n, 3) project within `margin_m` of the plane's convex hull."""
        directions, extents_m = self._hull
        return (directions @ points.T - extents_m).max(axis=0) <= margin_m

    @cached_property
    def _hull(self) -> tuple[np.ndarray, np.ndarray]:
        directions = (_HULL_DIRECTIONS @ compute_level_axes(self.normal)[:2]).astype(np.float32)
        return directions, (directions @ self.points.T).max(axis=1, keepdims=True)


def find_planes(grid: DepthGrid) -> tuple[list[Plane], np.ndarray]:
    """Return the planes, largest first, and their labels: uint8 (h, w), from 1, 0 for none."""
    window = get_grid_slices(PLANE_STRIDE)
    layers = tuple(layer[window].copy() for layer in (grid.cloud, grid.normals, grid.noise_m))
    cloud, normals, noise_m = layers
    pitch = grid.pitch * PLANE_STRIDE
    patch_labels, patch_coefficients = grow_patches(cloud, normals, noise_m)
    sizes = np.bincount(patch_labels.ravel(), minlength=1)
    sizes[0] = 0
    min_size = max(_MIN_IMAGE_FRACTION * patch_labels.size, _MIN_SAMPLE_COUNT)
    planes: list[Plane] = []
    labels = np.zeros(grid.depth_m.shape, np.uint8)

    def fit_plane(coefficients: np.ndarray, samples: np.ndarray) -> tuple[Plane, float]:
        coefficients, below_count = add_coplanar_cells(
            cloud, normals, noise_m, coefficients, samples
        )
        return _make_plane(coefficients, cloud, samples), below_count / samples.size

    for patch in np.argsort(-sizes)[: 2 * _MAX_PLANE_COUNT]:
        if sizes[patch] < min_size or len(planes) == _MAX_PLANE_COUNT:
            break
        samples = patch_labels == patch
        if np.count_nonzero(labels[window][samples]) > 0.8 * sizes[patch]:
            continue
        plane = _make_plane(patch_coefficients[patch], cloud, samples)
        is_background = _is_background(plane, samples, pitch, planes)
        if not is_background and planes and not plane.is_level:
            continue
        plane, below_fraction = fit_plane(patch_coefficients[patch], samples)
        is_raised = below_fraction >= _MAX_BELOW_FRACTION
        if not is_background and (is_raised or not _is_occluded_table(plane, pitch)):
            continue
        cells = find_plane_cells(grid, labels, plane.normal, plane.offset_m, samples, PLANE_STRIDE)
        if is_raised and (drop_m := _measure_top_face_height(grid, plane, cells)):
            # Their support may show only in gaps too narrow for a patch of its own.
            samples = np.zeros_like(samples)
            plane, _ = fit_plane(-plane.normal / (plane.offset_m + drop_m), samples)
            if len(plane.points) < _MIN_SAMPLE_COUNT or labels[window][samples].mean() > 0.5:
                continue
            cells = find_plane_cells(
                grid, labels, plane.normal, plane.offset_m, samples, PLANE_STRIDE
            )
        planes.append(plane)
        labels += cells.view(np.uint8) * np.uint8(len(planes))
    return planes, labels


def _make_plane(coefficients: np.ndarray, cloud: np.ndarray, samples: np.ndarray) -> Plane:
    offset_m = 1 / math.hypot(*coefficients)
    points = select_points(cloud, samples)
    return Plane(-coefficients * offset_m, offset_m, points, len(points) / samples.size)


def _compute_area_m2(plane: Plane, pitch: float) -> float:
    depths_m = plane.points[:, 2]
    return float(depths_m * depths_m @ depths_m) * pitch**2 / plane.offset_m


def _is_occluded_table(plane: Plane, pitch: float) -> bool:
    """Return whether the plane is a crowded table: small visible parts that span a large hull."""
    projected = (plane.points @ compute_level_axes(plane.normal)[:2].T).astype(np.float32)
    hull_area_m2 = cv2.contourArea(cv2.convexHull(projected))
    min_hull_area_m2 = max(0.12, 1.2 * _compute_area_m2(plane, pitch))
    return plane.image_fraction > 0.04 and hull_area_m2 > min_hull_area_m2


def _is_background(
    plane: Plane, samples: np.ndarray, pitch: float, larger_planes: list[Plane]
) -> bool:
    """Return whether a patch is a table or wall rather than an object's face.

    The more image borders it reaches, the less area it needs.
    """
    area_m2 = _compute_area_m2(plane, pitch)
    for table in larger_planes:
        is_parallel = table.normal @ plane.normal > 0.98
        height_m = table.offset_m - plane.offset_m
        if is_parallel and 0.02 < height_m < 0.3 and area_m2 < _MAX_LID_AREA_M2:
            return False  # The top of an object on the table.
    left, top, width, height = cv2.boundingRect(samples.view(np.uint8))
    rows, columns = samples.shape
    gaps = left / columns, 1 - (left + width) / columns, top / rows, 1 - (top + height) / rows
    at_left, at_right, _, at_bottom = at_borders = [gap < _BORDER_FRACTION for gap in gaps]
    if at_bottom and plane.is_level and width > 0.55 * columns:
        return True  # The desk that the camera itself stands on.
    is_vertical = any(p.is_level and abs(p.normal @ plane.normal) < 0.3 for p in larger_planes)
    if is_vertical and not (at_left or at_right):
        width_m = max(np.ptp(plane.points[:, axis]) for axis in (0, 2))
        if width_m < _MAX_CARTON_WIDTH_M:
            return False
    border_count = sum(at_borders)
    if border_count == 0:
        return area_m2 > 0.8 or (area_m2 > 0.2 and plane.image_fraction > 0.15)
    fills_image = border_count > 2 and plane.image_fraction > 0.2
    return fills_image or area_m2 > (0.2 if border_count == 1 else 0.12)


def _measure_top_face_height(grid: DepthGrid, plane: Plane, cells: np.ndarray) -> float | None:
    """Return the height in metres of the equal objects whose top faces form `plane`, or None.

    Top faces are many compact components with lower gaps between them. A crowded table has
    higher gaps, and the slats of a pallet or the rollers of a conveyor are not compact.
    """
    mask = cells.view(np.uint8)
    _, _, statistics, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
    _, _, widths, heights, areas = statistics[1:].T
    is_face = (areas > 0.25 * np.maximum(widths, heights) ** 2) & (areas < 0.25 * areas.sum())
    if is_face.sum() < _MIN_TOP_FACE_COUNT or areas[is_face].sum() < 0.7 * areas.sum():
        return None
    closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    gap_points = select_points(grid.cloud, (closed > mask) & (grid.depth_m > 0))
    drops_m = -(gap_points @ plane.normal + plane.offset_m)
    lower_m = drops_m[drops_m > _MIN_DROP_M]
    # The rest of the gaps show the objects' sides.
    return float(np.quantile(lower_m, 0.8)) if len(lower_m) > 0.5 * len(drops_m) else None
