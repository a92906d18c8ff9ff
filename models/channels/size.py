"""The object's size in metres, and its height above the surface behind it."""

import math

import cv2
import numpy as np

from ..view import View
from .channel import Channel, Codebook

_SAMPLE_COUNT = 600
_TRIMMED_FRACTION = 0.02
"""Extents ignore this fraction of the points at each end, which outline errors produce."""
_MIN_POINT_COUNT = 8
_THICKNESS_FLOOR = 0.2
"""A fraction of the length. A flat face's thickness is noise, whose logarithm would dominate."""
_RING_PX = (3, 6)
"""The supporting surface is sampled between these distances from the mask."""
_MAX_RING_SPREAD = 0.25
"""The interquartile range of its depth, as a fraction of the height, if it faces the camera."""
_HEIGHT_FLOOR_M = 0.01


def _describe_size(view: View, _: Codebook) -> np.ndarray:
    """Return log extents in metres (1, 5) along principal axes: two of the silhouette, three in 3D.

    Where most of the object has no reading, as with glass, the silhouette stands in for both.
    """
    depth_m, mask = view.frame.depth_m, view.mask
    if view.cutout.lens is None or not depth_m.any():
        return np.empty((0, 5))
    distance_m = view.distance_m or float(np.median(depth_m[depth_m > 0]))
    indices = np.flatnonzero(mask)
    indices = indices[:: max(len(indices) // _SAMPLE_COUNT, 1) | 1]
    pixels = np.column_stack(np.divmod(indices, mask.shape[1]))
    rays = (pixels - pixels.mean(axis=0)) / view.focal_px
    silhouette_m = np.hypot(_measure_extents(rays), 1 / view.focal_px) * distance_m

    depths_m = depth_m.ravel()[indices]
    offsets_m = np.abs(depths_m - distance_m)
    is_inlier = (depths_m > 0) & (offsets_m < 1.2 * silhouette_m[0])
    extents_m = np.append(silhouette_m, 0)
    if np.count_nonzero(is_inlier) >= max(_MIN_POINT_COUNT, len(indices) / 2):
        # A mask that spills over the outline adds background points: reject them by their MAD.
        is_inlier &= offsets_m < 4 * np.median(offsets_m[is_inlier]) + 0.15 * silhouette_m[1]
        points_m = np.column_stack([rays * depths_m[:, None], depths_m])[is_inlier]
        extents_m = np.hypot(_measure_extents(points_m), distance_m / view.focal_px)
    extents_m[2] += _THICKNESS_FLOOR * extents_m[0]
    return np.log(np.concatenate([silhouette_m, extents_m]))[None]


def _measure_extents(points: np.ndarray) -> np.ndarray:
    """Return the trimmed extents (D,) of `points` (N, D) along their principal axes."""
    centred = points - points.mean(axis=0)
    coordinates = np.sort(np.linalg.eigh(centred.T @ centred)[1].T[::-1] @ centred.T)
    trimmed_count = int(_TRIMMED_FRACTION * len(points))
    return coordinates[:, -1 - trimmed_count] - coordinates[:, trimmed_count]


def _describe_height(view: View, _: Codebook) -> np.ndarray:
    """Return the log depth step in metres (1, 1) to a surrounding surface that faces the camera.

    Seen from straight above, nothing else distinguishes cartons that differ only in height.
    """
    depth_m, mask = view.frame.depth_m, view.mask.view(np.uint8)
    inner, outer = (cv2.dilate(mask, np.ones((2 * r + 1,) * 2, np.uint8)) for r in _RING_PX)
    ring_m = np.sort(depth_m[(outer > inner) & (depth_m > 0)])
    if view.distance_m is None or len(ring_m) < _MIN_POINT_COUNT:
        return np.empty((0, 1))
    low_m, median_m, high_m = ring_m[np.arange(1, 4) * len(ring_m) // 4]
    height_m = median_m - view.distance_m
    if high_m - low_m >= _MAX_RING_SPREAD * height_m:
        return np.empty((0, 1))
    return np.array([[math.log(height_m + _HEIGHT_FLOOR_M)]])


CHANNELS = (
    Channel(
        "size", _describe_size, "measure", version=2, weight=3, typical=0.02, novelty_weight=0.3
    ),
    # A stacked or hand-held object can have any step, so this never makes one unknown.
    Channel("height", _describe_height, "measure", weight=2, typical=0.01, novelty_weight=0),
)
