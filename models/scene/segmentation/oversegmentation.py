"""Cut depth at discontinuities and concave creases, so that no segment spans two objects."""

import cv2
import numpy as np

from ....drivers.jit import jit_kernel
from ...preprocessing.normals import compute_discontinuity_threshold
from .depth_grid import DepthGrid
from .label_runs import find_components

MAX_SEGMENT_COUNT = 10_000
"""Several for each object at the limit of objects. The smallest are dropped beyond it."""
_MAX_SMOOTH_ANGLE_RAD = 0.2
"""A more concave cell is on a crease."""
_CHORD_RADIUS = 2
"""Concavity is measured over this many cells to each side."""
_NECK_WIDTH = 7
"""In cells. Objects of one height touch at a narrower neck, with no crease across it."""
_MIN_SEED_CELL_COUNT = 4
_MIN_THIN_CELL_COUNT = 6
_GROWTH_PASS_COUNT = 5
_STRICT_PASS_COUNT = 2
"""The first passes are strict, so that both segments reach a crease before one crosses it."""


def oversegment_depth(
    grid: DepthGrid, candidates: np.ndarray
) -> tuple[np.ndarray, int, np.ndarray]:
    """Segment the `candidates` cells, bool (h, w), by seeded region growing.

    Smooth areas are the seeds, and grow over the creases. Structures too thin for a seed become
    segments of their own; flying pixels stay unlabelled. Returns the labels, int32 (h, w) from 1
    with 0 for none, their count, and each cell's concavity in radians, float32 (h, w).
    """
    shape, pitch, noise_m = grid.depth_m.shape, grid.pitch, grid.noise_m
    concavity, continuous = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
    _measure_concavity(grid.depth_m, candidates, pitch, noise_m, concavity, continuous)
    labels, queue = np.zeros(shape, np.int32), np.empty((candidates.size, 3), np.int32)
    smooth = cv2.erode(continuous * (concavity < _MAX_SMOOTH_ANGLE_RAD), np.ones((2, 2), np.uint8))
    broad = cv2.erode(smooth, np.ones((_NECK_WIDTH, _NECK_WIDTH), np.uint8))
    count = _append_components(labels, 0, broad, _MIN_SEED_CELL_COUNT)
    _flood_fill(labels, smooth, queue)
    for seeds, min_size in ((smooth, _MIN_SEED_CELL_COUNT), (continuous, _MIN_THIN_CELL_COUNT)):
        count = _append_components(labels, count, seeds & (labels == 0), min_size)
        _grow_segments(labels, candidates, grid.cloud, grid.normals, pitch, noise_m, queue)
    return labels, count, concavity


def _append_components(labels: np.ndarray, count: int, cells: np.ndarray, min_size: int) -> int:
    """Label the components of the unlabelled `cells` after `count`; return the new count."""
    components = find_components(cells, connectivity=4)
    kept_count = min(int(np.count_nonzero(components.areas >= min_size)), MAX_SEGMENT_COUNT - count)
    if kept_count:
        components.rank_by_area(kept_count, count + 1).paint_labels(labels)
    return count + kept_count


@jit_kernel
def _measure_concavity(
    depth_m: np.ndarray,
    candidates: np.ndarray,
    pitch: float,
    noise_m: np.ndarray,
    concavity: np.ndarray,
    continuous: np.ndarray,
) -> None:
    """Fill `concavity` with each cell's largest concave angle in radians, and mask `continuous`.

    The angle comes from the cell's distance behind the chord through two neighbours, less the
    noise. Only the far side of a discontinuity is masked out, which preserves thin objects.
    """
    height, width = depth_m.shape
    for r in range(height):
        for c in range(width):
            if not candidates[r, c]:
                continue
            z = depth_m[r, c]
            min_depth_m = z - compute_discontinuity_threshold(z, pitch, noise_m[r, c])
            is_continuous = True
            for dr, dc in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                if 0 <= r + dr < height and 0 <= c + dc < width:
                    is_continuous &= not 0 < depth_m[r + dr, c + dc] < min_depth_m
            continuous[r, c] = is_continuous
            if min(min(r, height - 1 - r), min(c, width - 1 - c)) < _CHORD_RADIUS:
                continue
            max_angle = -1.0
            for dr, dc in (
                (0, _CHORD_RADIUS),
                (_CHORD_RADIUS, 0),
                (_CHORD_RADIUS, _CHORD_RADIUS),
                (_CHORD_RADIUS, -_CHORD_RADIUS),
            ):
                a, b = depth_m[r - dr, c - dc], depth_m[r + dr, c + dc]
                if a > 0 and b > 0:
                    chord_m = 2 * pitch * z * np.sqrt(dr * dr + dc * dc)
                    sagitta_m = z - 2 * a * b / (a + b) - 0.7 * noise_m[r, c]
                    max_angle = max(
                        max_angle, 4 * sagitta_m * chord_m / (chord_m**2 + (a - b) ** 2)
                    )
            concavity[r, c] = max_angle


@jit_kernel
def _flood_fill(labels: np.ndarray, cells: np.ndarray, queue: np.ndarray) -> None:
    """Extend `labels` in place through the `cells` mask, breadth first."""
    height, width = labels.shape
    head = tail = 0
    for r in range(height):
        for c in range(width):
            if labels[r, c]:
                queue[tail, 0], queue[tail, 1] = r, c
                tail += 1
    while head < tail:
        row, column = queue[head, 0], queue[head, 1]
        head += 1
        for dr, dc in ((0, 1), (1, 0), (0, -1), (-1, 0)):
            r, c = row + dr, column + dc
            if 0 <= r < height and 0 <= c < width and cells[r, c] and not labels[r, c]:
                queue[tail, 0], queue[tail, 1], labels[r, c] = r, c, labels[row, column]
                tail += 1


@jit_kernel
def _grow_segments(
    labels: np.ndarray,
    candidates: np.ndarray,
    cloud: np.ndarray,
    normals: np.ndarray,
    pitch: float,
    noise_m: np.ndarray,
    pending: np.ndarray,
) -> None:
    """Give each unlabelled cell, in place, to the neighbour whose tangent plane is nearest."""
    height, width = labels.shape
    count = 0
    for r in range(height):
        for c in range(width):
            if candidates[r, c] and not labels[r, c]:
                pending[count, 0], pending[count, 1] = r, c
                count += 1
    for iteration in range(_GROWTH_PASS_COUNT):
        for i in range(count):
            row, column = pending[i, 0], pending[i, 1]
            z = cloud[row, column, 2]
            max_step_m = compute_discontinuity_threshold(z, pitch, float(noise_m[row, column]))
            best, min_cost = 0, max_step_m * (0.15 if iteration < _STRICT_PASS_COUNT else 1.0)
            for r in range(max(row - 1, 0), min(row + 2, height)):
                for c in range(max(column - 1, 0), min(column + 2, width)):
                    if labels[r, c] and abs(cloud[r, c, 2] - z) < max_step_m:
                        offset_m = 0.0
                        for k in range(3):
                            offset_m += normals[r, c, k] * (cloud[row, column, k] - cloud[r, c, k])
                        cost = abs(offset_m) + 0.1 * abs(cloud[r, c, 2] - z)
                        if cost < min_cost:
                            best, min_cost = labels[r, c], cost
            pending[i, 2] = best
        remaining_count = 0
        for i in range(count):
            labels[pending[i, 0], pending[i, 1]] = pending[i, 2]
            if not pending[i, 2]:
                pending[remaining_count, 0], pending[remaining_count, 1] = (
                    pending[i, 0],
                    pending[i, 1],
                )
                remaining_count += 1
        if remaining_count == count and iteration >= _STRICT_PASS_COUNT:
            break
        count = remaining_count
