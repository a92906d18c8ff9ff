"""Binary morphology on bool masks."""

from functools import lru_cache

import cv2
import numpy as np


def dilate(mask: np.ndarray, radius: int, shape: int = cv2.MORPH_RECT) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), _make_kernel(radius, shape)).view(bool)


def erode(mask: np.ndarray, radius: int, shape: int = cv2.MORPH_RECT) -> np.ndarray:
    return cv2.erode(mask.view(np.uint8), _make_kernel(radius, shape)).view(bool)


def resize_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a bool mask or int32 labels at `shape` (height, width), by nearest neighbour."""
    if labels.shape == shape[:2]:
        return labels
    values = labels.view(np.uint8) if labels.dtype == bool else labels
    size = shape[1], shape[0]
    return cv2.resize(values, size, interpolation=cv2.INTER_NEAREST_EXACT).view(labels.dtype)


def find_outline_points(mask: np.ndarray) -> np.ndarray:
    """Return outline corners with the same convex hull as the non-empty `mask`, (n, 1, 2)."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return np.concatenate(contours)


def find_holes(mask: np.ndarray) -> list[np.ndarray]:
    """Return the contours of the holes in `mask`."""
    contours, hierarchy = cv2.findContours(
        mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    return [contour for index, contour in enumerate(contours) if hierarchy[0, index, 3] >= 0]


def fill_contours(mask: np.ndarray, contours: list[np.ndarray]) -> np.ndarray:
    """Return a copy of `mask` with the disjoint `contours` filled."""
    return cv2.fillPoly(mask.astype(np.uint8), contours, 1).view(bool) if contours else mask.copy()


@lru_cache
def _make_kernel(radius: int, shape: int) -> np.ndarray:
    return cv2.getStructuringElement(shape, (2 * radius + 1, 2 * radius + 1))
