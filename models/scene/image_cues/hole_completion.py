"""Extend depth regions over the missing depth next to them, by local colour models."""

import cv2
import numpy as np

from ....drivers.jit import jit_kernel
from ..segmentation.label_runs import find_components
from .layers import Layers
from .morphology import dilate, erode

_MAX_EXTENSION_PX = 25
_RIM_WIDTH_PX = 3
"""Stereo matching loses about this much of an object all round its outline."""
_CLOSING_RADIUS_PX = 12
"""Missing depth in a narrower concavity, such as the lid of a can, is part of the object."""
_BIN_WIDTH = 12
"""In 8-bit CIELAB chroma; bins of lightness are twice as wide."""
_CHROMA_BIN_COUNT = 22
_BIN_COUNT = _CHROMA_BIN_COUNT**3 // 2
_HISTOGRAM_FLOOR = 0.001
"""A colour that neither histogram has counts as background."""
_MIN_OBJECT_PROBABILITY = 0.65
_MIN_NEAR_PROBABILITY = 0.2
"""Enough on the rim and in concavities."""
_SMOOTHING_PX = 5


def complete_regions(layers: Layers) -> np.ndarray:
    """Return `layers.depth_labels` with each region extended over the holes that resemble it."""
    labels, margin = layers.depth_labels.copy(), _MAX_EXTENSION_PX
    if not layers.is_hole.any():
        return labels
    bins = np.empty(labels.shape, np.uint16)
    _quantise_colours(layers.lab.ravel(), bins.ravel())
    boxes = layers.depth_runs.compute_boxes()
    for label in np.flatnonzero(boxes[:, 2]).tolist():
        left, top, right, bottom = boxes[label].tolist()
        window = np.s_[
            max(top - margin, 0) : bottom + margin, max(left - margin, 0) : right + margin
        ]
        mask, is_hole = layers.depth_labels[window] == label, layers.is_hole[window].copy()
        # A dilation's cost grows with its radius, so each continues the one before.
        with_rim = dilate(mask, _RIM_WIDTH_PX)
        dilated = dilate(with_rim, _CLOSING_RADIUS_PX - _RIM_WIDTH_PX)
        is_candidate = is_hole & dilate(dilated, margin - _CLOSING_RADIUS_PX)
        if not is_candidate.any():
            continue
        probability = _estimate_probability(bins[window], mask, ~(mask | is_hole))
        is_similar = is_candidate & (probability > round(255 * _MIN_OBJECT_PROBABILITY))
        is_similar = dilate(erode(is_similar | mask, 1), 1)
        is_near = with_rim | erode(dilated, _CLOSING_RADIUS_PX)
        is_near &= probability > round(255 * _MIN_NEAR_PROBABILITY)
        is_added = (is_similar | is_near) & is_hole & (labels[window] == 0)
        components = find_components(mask | is_added, connectivity=4)
        if components.count > 2:
            is_added &= components.paint_mask(components.count_within(mask) > 0)
        np.copyto(labels[window], label, where=is_added)
    return labels


def _estimate_probability(
    bins: np.ndarray, is_object: np.ndarray, is_other: np.ndarray
) -> np.ndarray:
    """Return the smoothed posterior of the object's colour histogram against its surroundings'.

    It is uint8, with 255 for a probability of 1.
    """
    counts, bins = np.zeros((2, _BIN_COUNT), np.int32), np.ascontiguousarray(bins)
    _accumulate_histograms(bins.ravel(), is_object.ravel(), is_other.ravel(), counts)
    histograms = np.divide(
        counts, np.maximum(counts.sum(axis=1, keepdims=True), 1), dtype=np.float32
    )
    posterior = histograms[0] / (histograms[0] + histograms[1] + _HISTOGRAM_FLOOR)
    table = np.zeros(1 << 16, np.uint8)
    table[:_BIN_COUNT] = 255 * posterior + 0.5
    return cv2.blur(cv2.LUT(bins, table), (_SMOOTHING_PX, _SMOOTHING_PX))


@jit_kernel
def _quantise_colours(values: np.ndarray, bins: np.ndarray) -> None:
    """Fill `bins` (n,) with the histogram bin of each pixel of flattened CIELAB `values` (3n,)."""
    for i in range(len(bins)):
        lightness, a, b = values[3 * i], values[3 * i + 1], values[3 * i + 2]
        index = lightness // np.uint8(2 * _BIN_WIDTH) * _CHROMA_BIN_COUNT + a // np.uint8(
            _BIN_WIDTH
        )
        bins[i] = index * _CHROMA_BIN_COUNT + b // np.uint8(_BIN_WIDTH)


@jit_kernel
def _accumulate_histograms(
    bins: np.ndarray, is_object: np.ndarray, is_other: np.ndarray, counts: np.ndarray
) -> None:
    for i in range(len(bins)):
        if is_object[i] or is_other[i]:
            counts[np.uint8(is_other[i]), bins[i]] += 1
