"""The feature-lab paper's descriptors: each turns a whole crop into one vector."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SIDE_PX = 128
"""Windowed descriptors stretch a crop to this square, and use windows half as wide."""

_PAIR_COUNT = 1000
_SHAPE_BIN_COUNT = 200
_MIN_RANGE_M = 0.002
"""The minimum range that a shape histogram spans, so that a flat face has a finite density."""


def compute_hog(image: np.ndarray) -> np.ndarray:
    """Return the histogram of oriented gradients (Dalal and Triggs 2005) of a float32 image.

    3x3 blocks, each of 2x2 cells with 9 unsigned orientations, normalised by L2-Hys.
    """
    square = _resize_to_square(image)
    dx = cv2.Sobel(square, cv2.CV_32F, 1, 0, ksize=1)
    dy = cv2.Sobel(square, cv2.CV_32F, 0, 1, ksize=1)
    orientation = np.floor(np.arctan2(dy, dx, dtype=float) * (9 / np.pi)).astype(np.intp) % 9
    cells = _compute_cell_histograms(orientation, cv2.magnitude(dx, dy), bins=9, cells=4)
    blocks = np.moveaxis(sliding_window_view(cells, (2, 2), (0, 1)), 2, -1).reshape(9, 36)
    return _normalise_rows(np.minimum(_normalise_rows(blocks), 0.2)).astype(np.float32).ravel()


def compute_sobel_normals(points: np.ndarray) -> np.ndarray:
    """Return unit normals (H, W, 3) that face the camera, from Sobel tangents of a point grid.

    They are zero where a neighbour has no reading (z = 0). The kernel's smoothing matters: on
    time-of-flight noise, the unsmoothed `compute_normals` more than doubles this channel's error.
    """
    tangent_x = cv2.Sobel(points, cv2.CV_32F, 1, 0, borderType=cv2.BORDER_REPLICATE)
    tangent_y = cv2.Sobel(points, cv2.CV_32F, 0, 1, borderType=cv2.BORDER_REPLICATE)
    normals = np.cross(tangent_y, tangent_x)
    is_valid = cv2.erode((points[..., 2] > 0).view(np.uint8), np.ones((3, 3), np.uint8))
    length = np.sqrt(np.einsum("hwi,hwi->hw", normals, normals))
    return normals * (is_valid / np.maximum(length, 1e-20))[..., None]


def compute_normal_histogram(normals: np.ndarray) -> np.ndarray:
    """Return 4x4 overlapping windows, each a histogram of 4 tilts by 4 azimuths.

    Tilt is the angle from the line back to the camera. The azimuths are centred on right, down,
    left and up, where upright objects have their faces, so that noise does not split those.
    """
    x, y, z = cv2.split(_resize_to_square(normals))
    length_xy = cv2.magnitude(x, y)
    tilt = np.minimum(np.arctan2(length_xy, -z) * (8 / np.pi), 3).astype(np.intp)
    azimuth = np.rint(np.arctan2(y, x) * (2 / np.pi)).astype(np.intp) % 4
    cells = _compute_cell_histograms(
        tilt * 4 + azimuth, cv2.magnitude(length_xy, z), bins=16, cells=6
    )
    windows = sliding_window_view(cells, (3, 3), (0, 1)).sum((3, 4)).reshape(16, 16)
    return _normalise_rows(np.sqrt(windows)).astype(np.float32).ravel()


def compute_shape_distribution(
    points: np.ndarray, density: bool = True, seed: int = 0
) -> np.ndarray:
    """Return histograms of distance and of depth difference over random pairs of (N, 3) points.

    Each spans its own sample's range, so as a density (per metre) it carries the object's size,
    and as plain probabilities it does not. After Osada et al. 2002.
    """
    if len(points) < 2:
        return np.zeros(2 * (_SHAPE_BIN_COUNT - 2), np.float32)
    first, second = np.random.default_rng(seed).integers(len(points), size=(2, _PAIR_COUNT))
    differences = points[first] - points[second]
    histograms = []
    for lengths in (np.linalg.norm(differences, axis=1), np.abs(differences[:, 2])):
        width_m = max(float(lengths.max()), _MIN_RANGE_M) / _SHAPE_BIN_COUNT
        bins = np.minimum(lengths / width_m, _SHAPE_BIN_COUNT - 1).astype(np.intp)
        probabilities = np.bincount(bins, minlength=_SHAPE_BIN_COUNT) / _PAIR_COUNT
        histograms.append(
            np.convolve(probabilities / (width_m if density else 1), [1 / 3] * 3, "valid")
        )
    return np.concatenate(histograms, dtype=np.float32)


def detect_canny_edges(grey: np.ndarray) -> np.ndarray:
    """Return Canny's edges as a bool image, after stretching the contrast to 8 bits."""
    levels = cv2.normalize(grey, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return cv2.Canny(levels, 100, 200) > 0


def _resize_to_square(image: np.ndarray) -> np.ndarray:
    is_downscale = min(image.shape[:2]) > SIDE_PX
    method = cv2.INTER_AREA if is_downscale else cv2.INTER_LINEAR
    return cv2.resize(image, (SIDE_PX, SIDE_PX), interpolation=method)


def _compute_cell_histograms(
    bin_indices: np.ndarray, weight: np.ndarray, bins: int, cells: int
) -> np.ndarray:
    """Return (cells, cells, bins) sums of `weight` over an even grid."""
    cell = np.arange(SIDE_PX) * cells // SIDE_PX
    flat_indices = (cell[:, None] * cells + cell) * bins + bin_indices
    return np.bincount(flat_indices.ravel(), weight.ravel(), cells**2 * bins).reshape(
        cells, cells, bins
    )


def _normalise_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
