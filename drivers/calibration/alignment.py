"""Test whether a colour image is registered to depth, by comparing their edges.

The image's normalised gradient is averaged over the occluding edges of depth, for a grid of zooms
and shifts. A registered image has its maximum at the identity.
"""

from enum import Enum, auto

import cv2
import numpy as np

_GRID_SIDE = 160
"""Edges are compared at about this size, where a Kinect's ragged outlines stay within a cell."""
_MIN_SIDE_PX, _MAX_ASPECT_RATIO = 240, 2.5
"""A smaller image may be a crop, whose few edges coincide under many transforms."""
_MIN_STEP_RATIO = 1.04
"""Neighbouring cells whose depths differ by this factor lie on an occluding edge."""
_MIN_EDGE_COUNT, _MAX_EDGE_COUNT = 100, 300
_NOISE_GRADIENT = 3
"""In grey levels. It keeps the normalisation from amplifying sensor noise."""
_ZOOMS = 1.04 ** np.arange(-8, 14)
"""From 0.73 to 1.67. A Kinect's colour is at 0.9, and a RealSense D435's at 1.57."""
_MAX_SHIFT = 8
_PADDING = 2 * _MAX_SHIFT + 1
"""Cells of mean gradient around the grid, for edges that a transform moves outside it."""
_MIN_CONTRAST = 1.5
"""The identity's score over the mean shift's, above which the edges coincide."""
_PEAK_FRACTION = 0.9
"""An identity that scores this fraction of the best shift lies on the same peak."""
_MAX_ALIGNED_GAIN, _MIN_MISALIGNED_GAIN = 1.5, 2.8
"""Standard deviations by which the best transform beats the identity.

Registered frames of four data sets reach 2.0; unregistered Kinect frames give 3.2 to 5.5.
"""
_NEIGHBOURS = ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:]))
"""For each axis, the slices of the cells before and after a step."""


class Alignment(Enum):
    ALIGNED = auto()
    MISALIGNED = auto()
    UNKNOWN = auto()


def assess_alignment(
    depth_m: np.ndarray, image: np.ndarray, is_exhaustive: bool = False
) -> Alignment:
    """Compare depth (H, W) with uint8 RGB `image` of the same aspect ratio and any size.

    Unless `is_exhaustive`, zooms are not tried where no shift improves on the identity.
    """
    long_side, short_side = max(depth_m.shape), min(depth_m.shape)
    if short_side < _MIN_SIDE_PX or long_side > _MAX_ASPECT_RATIO * short_side:
        return Alignment.UNKNOWN
    stride = round(long_side / _GRID_SIDE)
    cells_m = np.ascontiguousarray(depth_m[stride // 2 :: stride, stride // 2 :: stride])
    edges = _find_depth_edges(cells_m)
    if edges.shape[1] < _MIN_EDGE_COUNT:
        return Alignment.UNKNOWN
    axes, rows, columns = edges[:, :: -(-edges.shape[1] // _MAX_EDGE_COUNT)]
    height, width = cells_m.shape
    windows = np.lib.stride_tricks.sliding_window_view(
        _compute_gradients(image, width, height), (2 * _MAX_SHIFT + 1,) * 2, (1, 2)
    )

    def score_shifts(zoom: float) -> np.ndarray:
        top, left = (
            np.rint((cells - side / 2) * zoom + side / 2 + _PADDING - _MAX_SHIFT)
            .clip(0, side + _PADDING)
            .astype(int)
            for cells, side in ((rows, height), (columns, width))
        )
        return windows[axes, top, left].mean(axis=0)

    shift_scores = score_shifts(1.0)
    within_one_cell = slice(_MAX_SHIFT - 1, _MAX_SHIFT + 2)
    identity_score = shift_scores[within_one_cell, within_one_cell].max()
    has_contrast = identity_score > _MIN_CONTRAST * shift_scores.mean()
    if has_contrast and not is_exhaustive and identity_score > _PEAK_FRACTION * shift_scores.max():
        return Alignment.ALIGNED
    scores = np.array([score_shifts(zoom) for zoom in _ZOOMS])
    gain = scores.max() - identity_score
    if gain > _MIN_MISALIGNED_GAIN * scores.std():
        return Alignment.MISALIGNED
    is_aligned = has_contrast and gain < _MAX_ALIGNED_GAIN * scores.std()
    return Alignment.ALIGNED if is_aligned else Alignment.UNKNOWN


def _find_depth_edges(depth_m: np.ndarray) -> np.ndarray:
    """Return (3, N): the axis of each occluding step, and the row and column before it."""
    # A hole beside an edge is the shadow on the background, so it takes the farthest neighbour.
    filled_m = cv2.dilate(depth_m, np.ones((5, 5), np.uint8))
    cv2.copyTo(depth_m, (depth_m > 0).view(np.uint8), filled_m)
    is_edge = np.zeros((2, *depth_m.shape), bool)
    for axis, (before, after) in enumerate(_NEIGHBOURS):
        near_m = np.minimum(filled_m[before], filled_m[after])
        far_m = np.maximum(filled_m[before], filled_m[after])
        is_edge[axis][before] = (near_m > 0) & (far_m > near_m * _MIN_STEP_RATIO)
    return np.array(np.unravel_index(np.flatnonzero(is_edge), is_edge.shape))


def _compute_gradients(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return the gradient along each axis over its local mean: (2, H, W) plus the padding."""
    cells = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    gradients = np.empty((2, height + 2 * _PADDING, width + 2 * _PADDING), np.float32)
    for axis, (before, after) in enumerate(_NEIGHBOURS):
        difference = cv2.cvtColor(cv2.absdiff(cells[before], cells[after]), cv2.COLOR_RGB2GRAY)
        gradient = difference / (cv2.boxFilter(difference, cv2.CV_32F, (11, 11)) + _NOISE_GRADIENT)
        gradients[axis] = gradient.mean()
        rows, columns = (slice(_PADDING, _PADDING + side) for side in gradient.shape)
        gradients[axis, rows, columns] = gradient
    return gradients
