"""Convert labels on the depth grid to regions at the frame's resolution."""

import numpy as np

from ....drivers.jit import jit_inline, jit_kernel
from ...preprocessing.normals import compute_discontinuity_threshold
from ...region import Region
from .depth_grid import DepthGrid
from .scene_decomposition import SceneDecomposition

_DISTANCE_WEIGHT = 0.3
"""Of the point-to-point distance, beside the point-to-plane one; it decides between flush faces."""


def upsample_regions(
    scene: SceneDecomposition, group_labels: np.ndarray, selected_labels: np.ndarray
) -> dict[int, Region]:
    """Return the region of each selected group that has a pixel, by label and in the order given.

    `group_labels` (N + 1,) gives the group of each segment of `scene`, as `Partition.labels` does.
    """
    grid = scene.grid
    runs = scene.segment_runs.map_labels(group_labels)
    boxes = runs.compute_boxes()[selected_labels]
    labels = runs.paint_labels(-(scene.plane_labels > 0).astype(np.int32))
    regions = {}
    for label, box in zip(selected_labels.tolist(), boxes.tolist(), strict=True):
        if (region := _upsample_region(grid, labels, label, *box)) is not None:
            regions[label] = region
    return regions


def _upsample_region(
    grid: DepthGrid, labels: np.ndarray, label: int, left: int, top: int, right: int, bottom: int
) -> Region | None:
    """Return the region of `label`, given its box in cells; None if it has no pixel."""
    (height, width), step = grid.frame_depth_m.shape, grid.step
    x, y = max(left - 1, 0) * step, max(top - 1, 0) * step
    shape = min((bottom + 1) * step, height) - y, min((right + 1) * step, width) - x
    mask, layers = np.zeros(shape, bool), (grid.cloud, grid.normals, grid.noise_m)
    _assign_pixels(grid.frame_depth_m, labels, label, *layers, step, grid.pitch, x, y, mask)
    return Region.from_mask(mask, x, y) if mask.any() else None


@jit_kernel
def _assign_pixels(
    depth_m: np.ndarray,
    labels: np.ndarray,
    label: int,
    cloud: np.ndarray,
    normals: np.ndarray,
    noise_m: np.ndarray,
    step: int,
    pitch: float,
    left: int,
    top: int,
    mask: np.ndarray,
) -> None:
    """Mark the pixels for which the nearest of four cells' tangent planes has `label`.

    `mask` starts at the pixel `left`, `top`. `labels` is -1 on planes, and 0 on cells that take
    no pixel. The loops visit the blocks of pixels that lie between the same four cells.
    """
    rows, columns = labels.shape
    right, bottom, half = left + mask.shape[1], top + mask.shape[0], step // 2
    for r0 in range(top // step, min(bottom // step + 1, rows)):
        r1 = min(r0 + (step > 1), rows - 1)
        block_rows = range(r0 * step + half if r0 else 0, min((r0 + 1) * step + half, bottom))
        for c0 in range(left // step, min(right // step + 1, columns)):
            c1 = min(c0 + (step > 1), columns - 1)
            corners = (r0, c0), (r0, c1), (r1, c0), (r1, c1)
            match_count = 0
            for r, c in corners:
                match_count += labels[r, c] == label
            if match_count == 0:
                continue
            block_columns = range(c0 * step + half if c0 else 0, min((c0 + 1) * step + half, right))
            for y in block_rows:
                for x in block_columns:
                    z, pixel = (
                        depth_m[np.uint32(y), np.uint32(x)],
                        (np.uint32(y - top), np.uint32(x - left)),
                    )
                    if match_count == 4 or z == 0:
                        mask[pixel] = z > 0
                        continue
                    min_cost = compute_discontinuity_threshold(z, pitch, noise_m[r0, c0])
                    for r, c in corners:
                        if labels[r, c]:
                            offset_px = x - c * step - half, y - r * step - half
                            cost = _compute_cost(
                                cloud[r, c], normals[r, c], z, offset_px, pitch / step
                            )
                            if cost < min_cost:
                                mask[pixel], min_cost = labels[r, c] == label, cost


@jit_inline
def _compute_cost(
    point: np.ndarray, normal: np.ndarray, z: float, offset_px: tuple[int, int], pixel_pitch: float
) -> float:
    """Return the distance in metres from a cell to the pixel at `offset_px` with the depth `z`."""
    dz = z - point[2]
    dx = dz / point[2] * point[0] + offset_px[0] * z * pixel_pitch
    dy = dz / point[2] * point[1] + offset_px[1] * z * pixel_pitch
    offset_m = normal[0] * dx + normal[1] * dy + normal[2] * dz
    return abs(offset_m) + _DISTANCE_WEIGHT * np.sqrt(dx * dx + dy * dy + dz * dz)
