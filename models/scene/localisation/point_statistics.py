"""Statistics of small point sets, compiled because NumPy's per-call overhead would dominate."""

import cv2
import numpy as np

from ....drivers.jit import jit_inline, jit_kernel


def compute_moments(points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean (3,) and covariance (3, 3) of at least one point, (N, 3)."""
    mean_m, covariance = np.empty(3), np.empty((3, 3))
    _fill_moments(points_m, mean_m, covariance)
    return mean_m, covariance


def compute_principal_axes(points_m: np.ndarray) -> tuple[list[float], np.ndarray]:
    """Return the descending variances of `points_m` (N, 3), and their axes as rows (3, 3)."""
    _, variances, axes = cv2.eigen(compute_moments(points_m)[1])
    return variances[:, 0].tolist(), axes


def compute_bounds(points_m: np.ndarray, axes: np.ndarray, trimmed_count: int) -> np.ndarray:
    """Return the extent (2, 3) along the rows of `axes`, without the outermost `trimmed_count`."""
    extremes_m = np.empty((trimmed_count + 1, 2, 3))
    _fill_extremes(points_m, axes, extremes_m)
    return extremes_m[-1]


@jit_inline
def select_rank(values: np.ndarray, count: int, rank: int) -> float:
    """Return the `rank`th smallest of the first `count` values, reordering them (quickselect)."""
    low, high = 0, count - 1
    while low < high:
        pivot, left, right = values[rank], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < rank:
            low = left
        if rank < left:
            high = right
    return values[rank]


@jit_kernel
def _fill_moments(points_m: np.ndarray, mean_m: np.ndarray, covariance: np.ndarray) -> None:
    count = len(points_m)
    for a in range(3):
        total = 0.0
        for index in range(count):
            total += points_m[index, a]
        mean_m[a] = total / count
        for b in range(a + 1):
            total = 0.0
            for index in range(count):
                total += (points_m[index, a] - mean_m[a]) * (points_m[index, b] - mean_m[b])
            covariance[a, b] = covariance[b, a] = total / count


@jit_kernel
def _fill_extremes(points_m: np.ndarray, axes: np.ndarray, extremes_m: np.ndarray) -> None:
    """Fill (K, 2, 3) with the K lowest and K highest coordinates on each axis, outermost first."""
    for axis in range(3):
        for rank in range(len(extremes_m)):
            extremes_m[rank, 0, axis], extremes_m[rank, 1, axis] = np.inf, -np.inf
        x, y, z = axes[axis, 0], axes[axis, 1], axes[axis, 2]
        lower_m, upper_m = np.inf, -np.inf
        for index in range(len(points_m)):
            low_m = high_m = (
                points_m[index, 0] * x + points_m[index, 1] * y + points_m[index, 2] * z
            )
            if lower_m <= low_m <= upper_m:
                continue
            for rank in range(len(extremes_m)):
                lower_m, upper_m = extremes_m[rank, 0, axis], extremes_m[rank, 1, axis]
                lower_m, low_m = min(lower_m, low_m), max(lower_m, low_m)
                upper_m, high_m = max(upper_m, high_m), min(upper_m, high_m)
                extremes_m[rank, 0, axis], extremes_m[rank, 1, axis] = lower_m, upper_m
