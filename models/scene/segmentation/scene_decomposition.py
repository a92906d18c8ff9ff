"""Split a depth grid into background planes and an oversegmentation of everything else."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..geometry import compute_level_axes
from .depth_grid import DepthGrid, select_points
from .label_runs import LabelRuns, encode_labels
from .oversegmentation import oversegment_depth
from .planes import IMAGE_UP, PLANE_STRIDE, Plane
from .segment_graph import SegmentGraph, build_segment_graph

_MIN_ISLAND_CELL_COUNT = 25
_MAX_ISLAND_FRACTION = 0.05
_MAX_SUPPORTED_HEIGHT_M = 0.3
"""Points up to this far above a plane count towards its being the support."""


@dataclass(frozen=True, eq=False)
class SceneDecomposition:
    grid: DepthGrid
    roi_mask: np.ndarray
    """The cells that may belong to an object, bool (h, w)."""
    planes: list[Plane]
    support: Plane | None
    to_support: np.ndarray
    """From the camera's axes to the support's, in which `graph` is measured, (3, 4)."""
    plane_labels: np.ndarray
    """Each cell's index in `planes` plus 1, uint8 (h, w); 0 for none."""
    segment_labels: np.ndarray
    """Each cell's label in `graph`, int32 (h, w); 0 for none."""
    graph: SegmentGraph

    @cached_property
    def segment_runs(self) -> LabelRuns:
        return encode_labels(self.segment_labels, len(self.graph.segments))


def decompose_scene(
    grid: DepthGrid, roi_mask: np.ndarray, planes: list[Plane], plane_labels: np.ndarray
) -> SceneDecomposition:
    """Choose the support, and oversegment the cells of `roi_mask` (h, w) that are on no plane."""
    sparse = np.s_[::PLANE_STRIDE, ::PLANE_STRIDE]
    points = select_points(grid.cloud[sparse], (roi_mask & (plane_labels == 0))[sparse])
    support = _select_support(planes, points, plane_labels.size / PLANE_STRIDE**2)
    plane_labels = _remove_islands(plane_labels)
    to_support = np.zeros((3, 4))
    to_support[:, :3] = compute_level_axes(support.normal if support else IMAGE_UP)
    to_support[2, 3] = support.offset_m if support else 1.0
    if len(points):
        # Sums of squares are float32, so the origin must lie among the objects.
        to_support[:2, 3] = -to_support[:2, :3] @ points[len(points) // 2]
    labels, count, concavity = oversegment_depth(grid, roi_mask & (plane_labels == 0))
    graph = build_segment_graph(grid, labels, count, plane_labels, concavity, to_support)
    return SceneDecomposition(
        grid, roi_mask, planes, support, to_support, plane_labels, labels, graph
    )


def _select_support(planes: list[Plane], points: np.ndarray, sample_count: float) -> Plane | None:
    """Return the plane with most `points` (n, 3) over it, with a prior for an upright camera."""
    if len(planes) == 1 and planes[0].is_level:
        return planes[0]
    best_score, support = 0.0, None
    for plane in planes:
        heights_m = points @ plane.normal + plane.offset_m
        above = points[(heights_m > 0) & (heights_m < _MAX_SUPPORTED_HEIGHT_M)]
        score = plane.contains_projections(above).sum() / sample_count
        score += 0.05 * plane.image_fraction * plane.is_level
        score *= np.exp(2 * plane.normal @ IMAGE_UP)
        if score > best_score:
            best_score, support = score, plane
    return support


def _remove_islands(plane_labels: np.ndarray) -> np.ndarray:
    """Unlabel small isolated parts of planes: the bottom of a pot is as low as the table."""
    plane_labels = plane_labels.copy()
    contours, _ = cv2.findContours(plane_labels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        # The oriented area is negative for an outer contour, and positive for a hole.
        area = -cv2.contourArea(contour, oriented=True)
        if _MIN_ISLAND_CELL_COUNT < area < _MAX_ISLAND_FRACTION * plane_labels.size:
            cv2.fillPoly(plane_labels, [contour], 0)
    return plane_labels
