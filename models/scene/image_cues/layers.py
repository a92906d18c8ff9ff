"""The image and the result of depth segmentation, on one pixel grid of about VGA size.

Every length in pixels in this package refers to that grid.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ....drivers import Frame
from ...region import Region
from ..segmentation.depth_grid import DepthGrid, select_points, select_quantile
from ..segmentation.label_runs import LabelRuns, encode_labels
from ..segmentation.scene_decomposition import SceneDecomposition
from .colour import compute_gradient
from .morphology import resize_labels

_WORKING_SIDE_PX = 640
_MAX_SIDE_PX = 850
_MIN_SIDE_PX = 360
"""Larger frames are reduced to `_WORKING_SIDE_PX`, and smaller ones doubled."""
_MAX_BELOW_SUPPORT_M = 0.02
_SUPPORT_MARGIN_M = 0.05
_MIN_GRADIENT_NOISE = 0.5
"""The gradient of 8-bit quantisation."""


@dataclass(frozen=True, eq=False)
class Layers:
    """All arrays are (H, W), and bool unless stated."""

    lab: np.ndarray
    """uint8 (H, W, 3)."""
    gradient: np.ndarray
    """float32."""
    gradient_noise: float
    """The median gradient on the support."""
    depth_labels: np.ndarray
    """Each pixel's index in the depth regions plus 1, int32; 0 for none."""
    depth_runs: LabelRuns
    """Of `depth_labels`."""
    in_region: np.ndarray
    is_hole: np.ndarray
    """No depth reading."""
    on_support: np.ndarray
    is_excluded: np.ndarray
    """Depth shows that it is no part of an object, or the image does not cover it."""
    is_covered: np.ndarray
    """The image has data here."""


def get_working_shape(frame: Frame) -> tuple[int, int]:
    """Return the height and width of the grid for `frame`."""
    side_px = max(frame.shape)
    scale = _WORKING_SIDE_PX / side_px if side_px > _MAX_SIDE_PX else 1 + (side_px < _MIN_SIDE_PX)
    return max(round(frame.shape[0] * scale), 1), max(round(frame.shape[1] * scale), 1)


def build_layers(
    frame: Frame,
    lab: np.ndarray,
    scene: SceneDecomposition,
    regions: list[Region],
    excluded_cells: np.ndarray,
) -> Layers:
    """Resample the depth `regions`, and the cells (h, w) known to be background, to `lab`."""
    gradient = compute_gradient(lab)
    shape = gradient.shape
    depth_labels = resize_labels(paint_regions(regions, frame.shape), shape)
    in_region, is_hole = depth_labels > 0, resize_labels(frame.depth_m <= 0, shape)
    coverage = frame.coverage
    is_covered = np.ones(shape, bool) if coverage is None else resize_labels(coverage, shape)
    depth_runs = encode_labels(depth_labels, len(regions) + 1)
    is_unassigned = ~(is_hole | in_region)

    def resample_cells(cells: np.ndarray) -> np.ndarray:
        return resize_labels(upsample_cells(scene.grid, cells), shape) & is_unassigned

    support_cells, background_cells = _classify_cells(scene)
    on_support = resample_cells(support_cells) & is_covered
    is_excluded = resample_cells((background_cells | excluded_cells) & ~support_cells) | ~is_covered
    samples = gradient[::8, ::8][on_support[::8, ::8]]
    noise = max(float(select_quantile(samples, 0.5)) if len(samples) else 0, _MIN_GRADIENT_NOISE)
    return Layers(
        lab,
        gradient,
        noise,
        depth_labels,
        depth_runs,
        in_region,
        is_hole,
        on_support,
        is_excluded,
        is_covered,
    )


def upsample_cells(grid: DepthGrid, cells: np.ndarray) -> np.ndarray:
    """Return the bool mask `cells` (h, w) at the frame's resolution."""
    step, (height, width) = grid.step, grid.frame_depth_m.shape
    padded = cv2.copyMakeBorder(cells.view(np.uint8), 0, 1, 0, 1, cv2.BORDER_REPLICATE).view(bool)
    rows = resize_labels(padded, (len(padded), padded.shape[1] * step))[:, :width]
    return rows.repeat(step, axis=0)[:height]


def paint_regions(regions: list[Region], shape: tuple[int, int]) -> np.ndarray:
    """Return each pixel's index in the disjoint `regions` plus 1, int32; 0 for none."""
    labels = np.zeros(shape, np.int32)
    for label, region in enumerate(regions, 1):
        np.copyto(labels[region.window], label, where=region.mask)
    return labels


def extract_regions(labels: np.ndarray, is_selected: np.ndarray) -> dict[int, Region]:
    """Return the region of each positive label that `is_selected` and has a pixel."""
    boxes = encode_labels(labels, len(is_selected)).compute_boxes()
    regions = {}
    for label in np.flatnonzero(is_selected & (boxes[:, 2] > 0)).tolist():
        left, top, right, bottom = boxes[label].tolist()
        regions[label] = Region((left, top, right, bottom), labels[top:bottom, left:right] == label)
    return regions


def _classify_cells(scene: SceneDecomposition) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells on the support, and those on other planes or below or beyond it."""
    support, is_background = scene.support, scene.plane_labels > 0
    if support is None:
        return np.zeros_like(is_background), is_background
    is_support = scene.plane_labels == scene.planes.index(support) + 1
    is_free = ~is_background & (scene.grid.depth_m > 0)
    points = select_points(scene.grid.cloud, is_free)
    is_below = points @ support.normal + support.offset_m < -_MAX_BELOW_SUPPORT_M
    is_background[is_free] = is_below | ~support.contains_projections(points, _SUPPORT_MARGIN_M)
    return is_support, is_background
