"""Resample the neighbourhood of an object onto a small pinhole grid."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from ...drivers import Frame, ImageKind
from ...drivers.jit import jit_inline, jit_kernel
from ..preprocessing.normals import compute_normals
from ..region import Region

CELLS_PER_DIAMETER = 48
MIN_POINT_COUNT = 24
"""Fewer points do not constrain six degrees of freedom against noise."""

_MIN_CELL_PIXELS = 1.3
"""Wider than a pixel, so that lens distortion leaves no cell empty."""
_MAX_GRID_SIDE = 4 * CELLS_PER_DIAMETER
_MAX_CELL_DEPTH_SPAN = 4.0
"""In cell widths. Pixels further behind a cell's nearest belong to another surface."""
_MIN_TOLERANCE_M = 0.003
_TOLERANCE_PER_DEPTH = 0.002
_TOLERANCE_PER_NOISE = 2.0
"""The fit tolerance covers calibration error, which grows with depth, and measured noise."""
_BLACK_LEVEL, _RELATIVE_BLACK_LEVEL = 20.0, 0.1
"""Of 255, and of the object's mean: added before the logarithm, so that dark noise stays small."""
_OUTLINE_WEIGHT = 0.05
"""Colour and depth are never perfectly registered, so cells on the outline show the background."""
_COLOUR_BLUR_CELLS = 1.0
"""Makes colours comparable despite a few millimetres of misalignment."""
_OPPONENT_AXES = np.array([(1 / 3, 1 / 3, 1 / 3), (1, -1, 0), (-0.5, -0.5, 1)], np.float32)
_SHADING_RIDGE = 0.02


class DepthGrid(NamedTuple):
    """Cell (row, column) sees the rays from `origin + pitch * (column, row)` in x/z and y/z."""

    cloud_m: np.ndarray
    """float32 (H, W, 3): the mean of the nearest surface in each cell; zero without a reading."""
    free_depth_m: np.ndarray
    """float32 (H, W): space nearer than this is certainly empty; zero without a reading."""
    mask: np.ndarray
    """bool (H, W): the object's cells."""
    origin_x: float
    origin_y: float
    pitch: float


@dataclass(frozen=True, eq=False)
class Observation:
    """One object as a camera sees it. Per-point arrays are shuffled, so any prefix is a sample."""

    grid: DepthGrid
    cell_indices: np.ndarray
    """The flat index in `grid` of each point, (N,)."""
    points_m: np.ndarray
    """(N, 3), in the camera's axes."""
    noise_m: float
    image: np.ndarray | None
    """float32 (H, W, 3) on `grid`."""
    image_kind: ImageKind | None

    @cached_property
    def distance_m(self) -> float:
        return float(self.points_m[:, 2].mean())

    @property
    def tolerance_m(self) -> float:
        """The distance from a surface within which a point lies on it."""
        calibration_m = max(_MIN_TOLERANCE_M, _TOLERANCE_PER_DEPTH * self.distance_m)
        return float(np.hypot(calibration_m, _TOLERANCE_PER_NOISE * self.noise_m))

    @cached_property
    def normals(self) -> np.ndarray:
        """Unit normals towards the camera, (N, 3)."""
        cloud_m = self.grid.cloud_m * self.grid.mask[..., None]
        noise_m = np.full(cloud_m.shape[:2], self.noise_m, np.float32)
        normals = self._blur_object(compute_normals(cloud_m, self.grid.pitch, noise_m), 0.8)
        return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-9)

    @cached_property
    def colours(self) -> np.ndarray | None:
        """Log intensity without shading, and two log chromaticities: float32 (N, 3).

        Shading is modelled by first-order spherical harmonics of the normal, so that a face is
        not identified by how it happened to be lit.
        """
        if self.image is None:
            return None
        colours = self._blur_object(self.image, _COLOUR_BLUR_CELLS)
        black_level = _RELATIVE_BLACK_LEVEL * colours.mean() + 1e-6
        black_level += 0 if self.image_kind == "amplitude" else _BLACK_LEVEL
        colours = np.log(np.maximum(colours, 0) + black_level) @ _OPPONENT_AXES.T
        intensity = colours[:, 0] - colours[:, 0].mean()
        normals = self.normals - self.normals.mean(axis=0)
        gram = normals.T @ normals + _SHADING_RIDGE * len(normals) * np.eye(3)
        colours[:, 0] = intensity - normals @ np.linalg.solve(gram, normals.T @ intensity)
        return colours

    def _blur_object(self, layer: np.ndarray, sigma_cells: float) -> np.ndarray:
        """Return `layer` (H, W, 3) at the points, by normalised convolution within the mask."""
        mask = self.grid.mask.astype(np.float32)
        weights = (cv2.erode(mask, np.ones((3, 3), np.uint8)) + _OUTLINE_WEIGHT * mask)[..., None]
        blurred = cv2.GaussianBlur(np.dstack([layer * weights, weights]), (5, 5), sigma_cells)
        values = blurred.reshape(-1, 4).take(self.cell_indices, axis=0)
        return values[:, :3] / values[:, 3:]


def observe_region(
    frame: Frame, region: Region, diameter_m: float | None = None, is_coarse: bool = False
) -> Observation | None:
    """Resample wherever an object of `diameter_m` that contains `region` could be seen.

    Without `diameter_m`, the region's own size is used. `is_coarse` omits the image and the
    averaging of pixels, for tracking. None without a principal point or enough depth readings.
    """
    lens = frame.lens
    if lens is None or not lens.has_centre:
        return None
    left, top, right, bottom = region.box
    step = 1 + int(region.mask.size**0.5) // 32
    depths_m = frame.depth_m[region.window][::step, ::step][region.mask[::step, ::step]]
    depths_m = np.sort(depths_m[depths_m > 0])
    if not len(depths_m):
        return None
    distance_m = float(depths_m[len(depths_m) // 2])
    width_px, height_px = right - left, bottom - top
    diameter_px = np.hypot(width_px, height_px)
    if diameter_m is not None:
        diameter_px = min(diameter_m * lens.fx / distance_m, max(frame.shape))
    cell_px = max(
        diameter_px / CELLS_PER_DIAMETER,
        max(width_px, height_px) / _MAX_GRID_SIDE,
        _MIN_CELL_PIXELS,
    )
    margin_x = round(max(diameter_px - width_px, 0) + 3 * cell_px)
    margin_y = round(max(diameter_px - height_px, 0) + 3 * cell_px)
    window = (
        max(left - margin_x, 0),
        max(top - margin_y, 0),
        min(right + margin_x, frame.shape[1]),
        min(bottom + margin_y, frame.shape[0]),
    )
    stride = max(1, int(cell_px / (_MIN_CELL_PIXELS if is_coarse else 2)))
    rows, columns = slice(window[1], window[3], stride), slice(window[0], window[2], stride)
    rays = np.array(lens.rays(frame.shape)[rows, columns], np.float32, order="C")
    mask = np.zeros((window[3] - window[1], window[2] - window[0]), bool)
    mask[top - window[1] : bottom - window[1], left - window[0] : right - window[0]] = region.mask
    has_image = frame.image is not None and not is_coarse and _is_covered(frame, region)
    image = np.zeros((0, 0, 3), np.float32)
    if frame.image is not None and has_image:
        image = frame.image[rows, columns].astype(np.float32, order="C")
        image = image if image.ndim == 3 else np.dstack([image] * 3)

    pitch = cell_px / lens.fx
    depth_m = frame.depth_m[rows, columns].copy()
    cloud_m, nearest_m, cell_mask, cell_image, origin = _bin_pixels(
        depth_m, rays, mask[::stride, ::stride].copy(), image, pitch
    )
    noise_m = _estimate_noise(cloud_m, cell_mask)
    cell_indices = _select_surface_cells(cloud_m, cell_mask, pitch, noise_m)
    if len(cell_indices) < MIN_POINT_COUNT:
        return None
    np.random.default_rng(0).shuffle(cell_indices)
    free_depth_m = cv2.erode(nearest_m, np.ones((3, 3), np.uint8))
    free_depth_m[cloud_m[..., 2] == 0] = 0
    return Observation(
        DepthGrid(cloud_m, free_depth_m, cell_mask, origin[0], origin[1], pitch),
        cell_indices,
        cloud_m.reshape(-1, 3).take(cell_indices, axis=0).astype(float),
        noise_m,
        cell_image if has_image else None,
        frame.image_kind if has_image else None,
    )


def _is_covered(frame: Frame, region: Region) -> bool:
    """Whether the image has data for most of the region."""
    return frame.coverage is None or frame.coverage[region.window][region.mask].mean() > 0.8


def _bin_pixels(
    depth_m: np.ndarray, rays: np.ndarray, mask: np.ndarray, image: np.ndarray, pitch: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, tuple[float, float]]:
    """Return each cell's mean point, minimum depth, mask and mean colour, and the grid's origin."""
    origin = float(rays[:, 0, 0].min()), float(rays[0, :, 1].min())
    spans = float(rays[-1, :, 1].max()) - origin[1], float(rays[:, -1, 0].max()) - origin[0]
    shape = [min(max(int(span / pitch) + 1, 1), 2 * _MAX_GRID_SIDE) for span in spans]
    nearest_m, cells = np.full(shape, np.inf, np.float32), np.full(mask.shape, -1, np.int32)
    _assign_cells(depth_m, rays, *origin, pitch, cells, nearest_m)
    cloud_m, cell_image = np.zeros((2, *shape, 3), np.float32)
    counts, votes = np.zeros((2, *shape), np.float32)
    sums = cloud_m.reshape(-1, 3), cell_image.reshape(-1, 3), counts.ravel(), votes.ravel()
    max_depth_m = nearest_m.ravel() * np.float32(1 + _MAX_CELL_DEPTH_SPAN * pitch)
    _average_cells(depth_m, rays, mask, image, cells, max_depth_m, *sums)
    return cloud_m, nearest_m, 2 * votes > counts, cell_image, origin


@jit_kernel
def _assign_cells(
    depth_m: np.ndarray,
    rays: np.ndarray,
    origin_x: float,
    origin_y: float,
    pitch: float,
    cells: np.ndarray,
    nearest_m: np.ndarray,
) -> None:
    """Write each pixel's flat cell index into `cells`, and lower `nearest_m` to its depth."""
    height, width = depth_m.shape
    row_count, column_count = nearest_m.shape
    scale = 1 / pitch
    for y in range(height):
        for x in range(width):
            column = int((rays[y, x, 0] - origin_x) * scale)
            row = int((rays[y, x, 1] - origin_y) * scale)
            if depth_m[y, x] > 0 and 0 <= row < row_count and 0 <= column < column_count:
                cells[y, x] = row * column_count + column
                nearest_m[row, column] = min(nearest_m[row, column], depth_m[y, x])


@jit_kernel
def _average_cells(
    depth_m: np.ndarray,
    rays: np.ndarray,
    mask: np.ndarray,
    image: np.ndarray,
    cells: np.ndarray,
    max_depth_m: np.ndarray,
    cloud_m: np.ndarray,
    cell_image: np.ndarray,
    counts: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Average the pixels within `max_depth_m` by flat cell index; `votes` counts masked ones."""
    height, width = depth_m.shape
    for y in range(height):
        for x in range(width):
            cell, z = cells[y, x], depth_m[y, x]
            if cell >= 0 and z < max_depth_m[cell]:
                counts[cell] += 1
                votes[cell] += mask[y, x]
                cloud_m[cell, 0] += rays[y, x, 0] * z
                cloud_m[cell, 1] += rays[y, x, 1] * z
                cloud_m[cell, 2] += z
                if len(image):
                    for channel in range(3):
                        cell_image[cell, channel] += image[y, x, channel]
    for cell in range(len(counts)):
        if counts[cell] > 1:
            for axis in range(3):
                cloud_m[cell, axis] /= counts[cell]
                cell_image[cell, axis] /= counts[cell]


def _estimate_noise(cloud_m: np.ndarray, mask: np.ndarray) -> float:
    """Return the depth's standard deviation on the object, from the median second difference."""
    is_centre = np.zeros_like(mask)
    is_centre[1::2, 1:-1] = mask[1::2, :-2] & mask[1::2, 1:-1] & mask[1::2, 2:]
    indices = np.flatnonzero(is_centre) + np.array([[-1], [0], [1]])
    if not indices.size:
        return 0.0
    x, z = cloud_m.take(3 * indices), cloud_m.take(3 * indices + 2)
    # The cells' means are unevenly spaced, so interpolate by their rays.
    start, middle, end = x / z
    differences_m = np.abs(z[1] - z[0] - (middle - start) / (end - start) * (z[2] - z[0]))
    return float(np.sort(differences_m)[len(differences_m) // 2]) / (0.6745 * 1.5**0.5)


def _select_surface_cells(
    cloud_m: np.ndarray, mask: np.ndarray, pitch: float, noise_m: float
) -> np.ndarray:
    """Return the flat indices of the masked cells that continue a surface in x and in y.

    Flying pixels and a mask's thin overspill onto the background do not.
    """
    indices = np.empty(mask.size, np.int64)
    return indices[: _list_surface_cells(cloud_m, mask, pitch, noise_m, indices)]


@jit_kernel
def _list_surface_cells(
    cloud_m: np.ndarray, mask: np.ndarray, pitch: float, noise_m: float, indices: np.ndarray
) -> int:
    height, width = mask.shape
    count = 0
    for row in range(height):
        for column in range(width):
            if not mask[row, column]:
                continue
            z = cloud_m[row, column, 2]
            max_step_m = 2.5 * pitch * z + 3 * noise_m
            axis_flags = 0
            for dy, dx in ((0, 1), (0, -1), (1, 0), (-1, 0)):
                y, x = row + dy, column + dx
                is_masked = 0 <= y < height and 0 <= x < width and mask[y, x]
                if is_masked and abs(cloud_m[y, x, 2] - z) < max_step_m:
                    axis_flags |= 1 if dx else 2
            if axis_flags == 3:
                indices[count] = row * width + column
                count += 1
    return count


@jit_inline
def find_cell(grid: DepthGrid, x: float, y: float, z: float) -> tuple[int, int]:
    """Return the row and column that see a camera point; (-1, -1) outside the grid."""
    if z > 0:
        row, column = (y / z - grid.origin_y) / grid.pitch, (x / z - grid.origin_x) / grid.pitch
        if 0 <= row < grid.mask.shape[0] and 0 <= column < grid.mask.shape[1]:
            return int(row), int(column)
    return -1, -1
