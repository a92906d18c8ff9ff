"""Background subtraction against the support, whose colour is estimated from the frame itself.

The estimate follows every smooth change of the support: uneven light, glare and soft shadows. What
differs from it abruptly is foreground. A patterned support has no such estimate.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ....drivers.jit import jit_kernel
from ..segmentation.depth_grid import select_quantile
from ..segmentation.label_runs import LabelRuns, encode_labels
from .colour import compare_pixels, compute_colour_distance
from .morphology import erode, find_outline_points, resize_labels

_ZONE_STEP = 4
"""Flat zones and the support's colour are computed at every fourth pixel."""
_MAX_ZONE_DIFFERENCE = 5.0
"""Between adjacent cells of one flat zone, in the units of `compute_colour_distance`."""
_MIN_ZONE_FRACTION = 0.2
"""A flat zone with this much of the support is part of it, and not something flat on it."""
_MIN_PLAIN_FRACTION = 0.55
"""With less of it in such zones, the support is patterned."""
_SHADOW_WEIGHT = 0.55
"""A drop in lightness may be a shadow, so it counts less than a rise."""
_MIN_NOISE = 1.6
"""The least spread assumed of the contrast on the support: JPEG and demosaicing artefacts."""


@dataclass(frozen=True, eq=False)
class SupportContrast:
    contrast: np.ndarray
    """Each pixel's difference from the support's colour over its spread, float32 (H, W)."""
    hull: np.ndarray
    """The convex hull of the visible support, bool (H, W)."""
    zones: LabelRuns
    """The flat zones, at every fourth pixel."""


def compute_support_contrast(
    lab: np.ndarray, on_support: np.ndarray, is_hole: np.ndarray
) -> SupportContrast | None:
    """Return the contrast of `lab`, uint8 (H, W, 3); None if the support is patterned or unseen.

    `on_support` and `is_hole`, bool (H, W), mark the support's depth readings and missing ones.
    """
    height, width = on_support.shape
    size = max(width // _ZONE_STEP, 1), max(height // _ZONE_STEP, 1)
    small = cv2.resize(lab, size, interpolation=cv2.INTER_AREA)
    on_support, is_hole = (resize_labels(mask, small.shape) for mask in (on_support, is_hole))
    # The median removes thin lines, such as joints and cables, and keeps step edges.
    median = cv2.medianBlur(small, 5)
    labels, stack = np.zeros(on_support.shape, np.int32), np.empty((on_support.size, 2), np.int32)
    zone_count = _label_flat_zones(median.ravel(), on_support | is_hole, labels, stack)
    zones = encode_labels(labels, zone_count + 1)
    zone_sizes = zones.count_within(on_support)
    is_support_zone = zone_sizes > _MIN_ZONE_FRACTION * zone_sizes.sum()
    if zone_sizes[is_support_zone].sum() <= _MIN_PLAIN_FRACTION * zone_sizes.sum():
        return None
    is_plain = zones.paint_mask(is_support_zone)
    is_sample = erode(is_plain, 1)
    if not is_sample.any():
        return None
    hull = np.zeros((height, width), np.uint8)
    corners = cv2.convexHull(find_outline_points(is_plain))
    scale = np.array([width / size[0], height / size[1]])
    cv2.fillConvexPoly(hull, ((corners + 0.5) * scale).astype(np.int32), 1)

    background = cv2.resize(_inpaint_push_pull(median, is_sample), (width, height))
    contrast = np.empty((height, width), np.float32)
    _subtract_background(lab.ravel(), background.ravel(), contrast.ravel())
    samples = cv2.resize(contrast, size, interpolation=cv2.INTER_NEAREST_EXACT)[is_sample]
    contrast *= np.float32(1 / max(select_quantile(samples, 0.5), _MIN_NOISE))
    return SupportContrast(contrast, hull.view(bool), zones)


@jit_kernel
def _label_flat_zones(
    values: np.ndarray, classes: np.ndarray, zones: np.ndarray, stack: np.ndarray
) -> int:
    """Label the quasi-flat zones within each value of `classes` (h, w) from 1; return their count.

    `values` is the flattened CIELAB image.
    """
    height, width = classes.shape
    count = 0
    for seed in range(height * width):
        row, column = divmod(seed, width)
        if zones[row, column]:
            continue
        count += 1
        zones[row, column], stack[0, 0], stack[0, 1], size = count, row, column, 1
        while size:
            size -= 1
            row, column = stack[size, 0], stack[size, 1]
            for dr, dc in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                r, c = row + dr, column + dc
                if not (0 <= r < height and 0 <= c < width) or zones[r, c]:
                    continue
                # Differences span three cells, so that a blurred edge is not crossed in steps.
                r0, c0 = min(max(row - dr, 0), height - 1), min(max(column - dc, 0), width - 1)
                difference = compare_pixels(values, r * width + c, r0 * width + c0)
                if difference < _MAX_ZONE_DIFFERENCE and classes[r, c] == classes[row, column]:
                    zones[r, c], stack[size, 0], stack[size, 1] = count, r, c
                    size += 1
    return count


def _inpaint_push_pull(image: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Fill `image`, uint8 (h, w, 3), outside `is_known` from coarser levels (Gortler 1996)."""
    # The fourth channel is the weight, by which the others are premultiplied.
    known = cv2.copyTo(cv2.merge([image, is_known.view(np.uint8)]), is_known.view(np.uint8))
    pyramid: list[np.ndarray] = [known.astype(np.float32)]
    while max(pyramid[-1].shape[:2]) > 2:
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    filled = pyramid[-1].sum(axis=(0, 1), keepdims=True)
    filled = filled / filled[..., 3:]
    for level in pyramid[:0:-1]:
        weights = level[..., 3:].repeat(4, axis=2)
        gain = np.minimum(4 * weights, 1)
        coarse = cv2.resize(filled, (level.shape[1], level.shape[0]))
        filled = level * (gain / (weights + 1e-9)) + coarse * (1 - gain)
    filled = cv2.convertScaleAbs(cv2.resize(filled, is_known.shape[::-1]))
    return cv2.copyTo(image, is_known.view(np.uint8), cv2.cvtColor(filled, cv2.COLOR_RGBA2RGB))


@jit_kernel
def _subtract_background(pixels: np.ndarray, expected: np.ndarray, contrast: np.ndarray) -> None:
    """Fill `contrast` (n,) from two flattened CIELAB images (3n,)."""
    for i in range(len(contrast)):
        dl = np.float32(pixels[3 * i]) - np.float32(expected[3 * i])
        da = np.float32(pixels[3 * i + 1]) - np.float32(expected[3 * i + 1])
        db = np.float32(pixels[3 * i + 2]) - np.float32(expected[3 * i + 2])
        contrast[i] = compute_colour_distance(max(dl, np.float32(_SHADOW_WEIGHT) * -dl), da, db)
