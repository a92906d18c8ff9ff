"""Sample a region's 3D points without outliers, and the surface just outside its outline."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ....drivers import Frame
from ....drivers.jit import jit_inline, jit_kernel
from ...preprocessing.depth import compute_point_cloud
from ...region import Region

_SAMPLE_COUNT = 700
_EXTERIOR_OFFSET_PX = 4
"""Beyond the mixed pixels of a depth edge and a typical mask's error."""
_MIN_CLUSTER_FRACTION = 0.05
"""A detached cluster with fewer of the points is an outlier, unless it is close to the rest."""
_MAX_FRAGMENT_GAP = 0.2
"""Close, as a fraction of the main component's bounding-box diagonal."""
_MAX_DEPTH_GAP = 0.7
"""Of the lateral diagonal: the largest depth gap within one object, as between a mug's walls."""
_BINS_PER_E_FOLD = 100
_BIN_COUNT = 1400
"""Logarithmic depth bins 1 % wide, from 1 cm to beyond the largest depth of a `Frame`."""
_MAX_EDGE_SLOPE, _EDGE_NOISE = 0.012, 0.001
"""Of the depth: how far an outline pixel may lie behind the surface two pixels further in."""


class RegionSample(NamedTuple):
    """Points in metres, in the camera's axes."""

    points_m: np.ndarray
    """(N, 3): a regular pixel grid, followed by the ends of its lines, which keep the extent."""
    exterior_m: np.ndarray
    """(N, 3): for a point on the outline, the surface just outside the mask; otherwise zero."""
    grid_count: int
    cloud_m: np.ndarray
    """(H, W, 3): the region's box with a margin."""
    mask: np.ndarray
    """(H, W), aligned with `cloud_m`."""
    step_px: int
    depth_fraction: float
    """The fraction of the mask's pixels that have a depth reading."""

    @property
    def grid_points_m(self) -> np.ndarray:
        """The points that sample the visible area uniformly, (`grid_count`, 3)."""
        return self.points_m[: self.grid_count]

    def select_points(self, is_selected: np.ndarray) -> "RegionSample":
        """Return the sample with only the points for which `is_selected` (N,) is true."""
        if np.count_nonzero(is_selected) == len(is_selected):
            return self
        return RegionSample(
            self.points_m.compress(is_selected, 0),
            self.exterior_m.compress(is_selected, 0),
            int(np.count_nonzero(is_selected[: self.grid_count])),
            *self[3:],
        )


def sample_region(frame: Frame, region: Region) -> RegionSample:
    """Sample about 700 points. Detached mask fragments and depth outliers are excluded."""
    height, width = frame.shape
    left, top, right, bottom = region.box
    x, y = max(left - _EXTERIOR_OFFSET_PX, 0), max(top - _EXTERIOR_OFFSET_PX, 0)
    box = x, y, min(right + _EXTERIOR_OFFSET_PX, width), min(bottom + _EXTERIOR_OFFSET_PX, height)
    cloud_m = compute_point_cloud(frame, box)
    mask = region.crop_mask(box)
    _erase_detached_fragments(mask)
    pixel_count, reading_count = _count_pixels(cloud_m, mask)
    step_px = max(1, int((reading_count / _SAMPLE_COUNT) ** 0.5))
    line_counts = [side // step_px + 1 for side in mask.shape]
    grid_end = math.prod(line_counts)
    # Every pixel of a grid line may be the end of a run.
    points_m, exterior_m = np.empty((2, grid_end * 2 * step_px, 3))
    start, end = _sample_grid(cloud_m, mask, step_px, grid_end, points_m, exterior_m)
    sample = RegionSample(
        points_m[start:end],
        exterior_m[start:end],
        grid_end - start,
        cloud_m,
        mask,
        step_px,
        reading_count / max(pixel_count, 1),
    )
    if start < end:
        sample = sample.select_points(_find_depth_inliers(sample.points_m))
    if sample.grid_count <= len(sample.points_m) // 4:  # A thin object falls between grid points.
        return sample._replace(grid_count=len(sample.points_m))
    return sample


def _erase_detached_fragments(mask: np.ndarray) -> None:
    """Clear the small connected components of `mask` that lie far from the large ones."""
    image = mask.view(np.uint8)
    contours = cv2.findContours(image, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if len(contours) < 2:
        return
    boxes = [cv2.boundingRect(contour) for contour in contours]
    # A contour runs through pixel centres, so it leaves out half a pixel all round.
    areas = [
        cv2.contourArea(c) + w + h - 1 for c, (_, _, w, h) in zip(contours, boxes, strict=True)
    ]
    min_area = _MIN_CLUSTER_FRACTION * max(areas)
    large = [box for box, area in zip(boxes, areas, strict=True) if area >= min_area]
    left, top = min(x for x, _, _, _ in large), min(y for _, y, _, _ in large)
    right, bottom = max(x + w for x, _, w, _ in large), max(y + h for _, y, _, h in large)
    max_gap = _MAX_FRAGMENT_GAP * math.hypot(right - left, bottom - top)
    detached = [
        contour
        for contour, (x, y, w, h), area in zip(contours, boxes, areas, strict=True)
        if max(x - right, y - bottom, left - x - w, top - y - h)
        > max_gap * math.sqrt(area / min_area)
    ]
    if detached:
        cv2.drawContours(image, detached, -1, (0,), cv2.FILLED)


@jit_kernel
def _count_pixels(cloud_m: np.ndarray, mask: np.ndarray) -> tuple[int, int]:
    """Return the number of pixels in `mask`, and of those that have a depth reading."""
    pixel_count = reading_count = 0
    for row in range(mask.shape[0]):
        for column in range(mask.shape[1]):
            pixel_count += mask[row, column]
            reading_count += mask[row, column] & (cloud_m[row, column, 2] > 0)
    return pixel_count, reading_count


@jit_kernel
def _sample_grid(
    cloud_m: np.ndarray,
    mask: np.ndarray,
    step_px: int,
    grid_end: int,
    points_m: np.ndarray,
    exterior_m: np.ndarray,
) -> tuple[int, int]:
    """Fill `points_m` and `exterior_m` as in a `RegionSample`; return the range of filled rows.

    The grid's points are written before the index `grid_end`, and the others from it onwards.
    """
    height, width = mask.shape
    start = end = grid_end
    phase = step_px // 2
    for row in range(height):
        is_grid_row = row % step_px == phase
        grid_column = phase
        for column in range(0 if is_grid_row else phase, width, 1 if is_grid_row else step_px):
            is_grid_column = column == grid_column
            grid_column += step_px * is_grid_column
            if not mask[row, column]:
                continue
            dy = dx = 0
            if is_grid_row and (column == 0 or not mask[row, column - 1]):
                dx = -1
            elif is_grid_row and (column == width - 1 or not mask[row, column + 1]):
                dx = 1
            elif is_grid_column and (row == 0 or not mask[row - 1, column]):
                dy = -1
            elif is_grid_column and (row == height - 1 or not mask[row + 1, column]):
                dy = 1
            elif not (is_grid_row and is_grid_column):
                continue
            if cloud_m[row, column, 2] <= 0:
                continue
            if is_grid_row and is_grid_column:
                start = index = start - 1
            else:
                index, end = end, end + 1
            scale = _clamp_edge_depth(cloud_m, mask, row, column) / cloud_m[row, column, 2]
            y, x = row + _EXTERIOR_OFFSET_PX * dy, column + _EXTERIOR_OFFSET_PX * dx
            has_exterior = 0 <= y < height and 0 <= x < width and not mask[y, x]
            for axis in range(3):
                points_m[index, axis] = cloud_m[row, column, axis] * scale
                exterior_m[index, axis] = cloud_m[y, x, axis] if has_exterior else 0
    return start, end


@jit_inline
def _clamp_edge_depth(cloud_m: np.ndarray, mask: np.ndarray, row: int, column: int) -> float:
    """Return a pixel's depth; near the outline, at most that extrapolated from the interior.

    A time-of-flight pixel on an edge mixes in the background (a flying pixel), and a mask may
    include a border of background.
    """
    height, width = mask.shape
    depth_m = cloud_m[row, column, 2]
    for dy, dx in ((0, 1), (1, 0), (0, -1), (-1, 0)):
        for offset in range(2, 5, 2):
            y, x = row - offset * dy, column - offset * dx
            if 0 <= y < height and 0 <= x < width and mask[y, x]:
                continue
            y, x = row + (offset + 2) * dy, column + (offset + 2) * dx
            if not (0 <= y < height and 0 <= x < width and mask[y, x]):
                break
            outer_m, inner_m = cloud_m[y - 2 * dy, x - 2 * dx, 2], cloud_m[y, x, 2]
            if mask[y - 2 * dy, x - 2 * dx] and min(outer_m, inner_m) > 0:
                slope_m = min(max(outer_m - inner_m, 0), _MAX_EDGE_SLOPE * outer_m)
                allowance = _EDGE_NOISE if offset == 2 else _MAX_EDGE_SLOPE
                depth_m = min(depth_m, outer_m + slope_m * offset / 2 + allowance * outer_m)
    return depth_m


def _find_depth_inliers(points_m: np.ndarray) -> np.ndarray:
    """Return which points (N,) lie in the largest depth cluster or the large clusters near it."""
    counts, is_inlier = np.zeros(_BIN_COUNT, np.int32), np.empty(len(points_m), bool)
    _mark_depth_inliers(points_m, counts, np.zeros((_BIN_COUNT // 2, 3), np.int32), is_inlier)
    return is_inlier


@jit_kernel
def _mark_depth_inliers(
    points_m: np.ndarray, counts: np.ndarray, clusters: np.ndarray, is_inlier: np.ndarray
) -> None:
    """Fill `is_inlier`, using the zeroed histogram `counts` and table `clusters` as buffers.

    A row of `clusters` is a run of bins: its first bin, its last bin and its point count.
    """
    min_x = min_y = np.inf
    max_x = max_y = -np.inf
    max_count = 0
    for index in range(len(points_m)):
        depth_m = points_m[index, 2]
        bin_index = min(max(int(math.log(depth_m * 100) * _BINS_PER_E_FOLD), 1), _BIN_COUNT - 2)
        counts[bin_index] += 1
        max_count = max(max_count, counts[bin_index])
        x, y = points_m[index, 0] / depth_m, points_m[index, 1] / depth_m
        min_x, max_x, min_y, max_y = min(min_x, x), max(max_x, x), min(min_y, y), max(max_y, y)
    min_count = min(1 + len(points_m) // 500, max_count)
    cluster_count = largest = 0
    for bin_index in range(1, _BIN_COUNT - 1):
        if counts[bin_index] >= min_count:
            if counts[bin_index - 1] < min_count:
                clusters[cluster_count, 0] = bin_index
                cluster_count += 1
            clusters[cluster_count - 1, 1] = bin_index
            clusters[cluster_count - 1, 2] += counts[bin_index]
            if clusters[cluster_count - 1, 2] > clusters[largest, 2]:
                largest = cluster_count - 1
    max_gap = _MAX_DEPTH_GAP * math.hypot(max_x - min_x, max_y - min_y) * _BINS_PER_E_FOLD
    first, last = clusters[largest, 0], clusters[largest, 1]
    min_size = _MIN_CLUSTER_FRACTION * len(points_m)
    for index in range(largest - 1, -1, -1):
        if clusters[index, 2] >= min_size and first - clusters[index, 1] <= max_gap:
            first = clusters[index, 0]
    for index in range(largest + 1, cluster_count):
        if clusters[index, 2] >= min_size and clusters[index, 0] - last <= max_gap:
            last = clusters[index, 1]
    near_m = math.exp((first - 1) / _BINS_PER_E_FOLD) / 100
    far_m = math.exp((last + 2) / _BINS_PER_E_FOLD) / 100
    for index in range(len(points_m)):
        is_inlier[index] = near_m <= points_m[index, 2] <= far_m
