"""Marker-controlled watershed (Meyer 1992), with a compactness term and a foreground constraint."""

import numpy as np

from ....drivers.jit import jit_inline, jit_kernel
from .colour import compare_pixels

BACKGROUND = -1
_LEVEL_COUNT = 256
_LEVELS_PER_UNIT = 4
_COST_PER_PIXEL = 0.7
"""Added for each pixel from the marker, so that where there is no edge the outline stays midway."""


def flood_markers(lab: np.ndarray, markers: np.ndarray, is_foreground: np.ndarray) -> None:
    """Give each 0 in `markers`, int32 (H, W), the label that reaches it most cheaply, in place.

    Crossing between two pixels of `lab` costs their colour distance. `BACKGROUND` never enters
    `is_foreground`, so a pixel that no other label can reach stays 0.
    """
    labels = markers.reshape(-1, copy=False)
    open_pixels = np.flatnonzero(labels == 0)
    # A bucket queue: one linked list of (pixel, source pixel, next entry) for each level.
    entries = np.empty((4 * len(open_pixels), 3), np.int32)
    ends = np.full((_LEVEL_COUNT, 2), -1, np.int32)
    queued_levels, distances = np.zeros((2, len(labels)), np.int16)
    queued_levels[open_pixels] = _LEVEL_COUNT
    image = lab.ravel(), is_foreground.ravel(), markers.shape[1]
    _flood_pixels(*image, labels, open_pixels, entries, ends, queued_levels, distances)


@jit_kernel
def _flood_pixels(
    values: np.ndarray,
    is_blocked: np.ndarray,
    width: int,
    labels: np.ndarray,
    open_pixels: np.ndarray,
    entries: np.ndarray,
    ends: np.ndarray,
    queued_levels: np.ndarray,
    distances: np.ndarray,
) -> None:
    """`queued_levels` holds each open pixel's lowest level so far, and 0 once it has a label."""
    count = level = 0
    for pixel in open_pixels:
        best_source = -1
        for source in _get_neighbours(pixel, width, len(labels)):
            if labels[source] > 0 or (labels[source] == BACKGROUND and not is_blocked[pixel]):
                new_level = _compute_level(values, pixel, source, 0)
                if new_level < queued_levels[pixel]:
                    best_source, queued_levels[pixel] = source, new_level
        if best_source >= 0:
            _push_entry(entries, ends, count, pixel, best_source, int(queued_levels[pixel]))
            count += 1
    while level < _LEVEL_COUNT:
        entry = ends[level, 0]
        if entry < 0:
            level += 1
            continue
        pixel, source, ends[level, 0] = int(entries[entry, 0]), entries[entry, 1], entries[entry, 2]
        if labels[pixel]:
            continue
        label, distance = labels[source], int(distances[source] + 1)
        labels[pixel], distances[pixel], queued_levels[pixel] = label, distance, 0
        for target in _get_neighbours(pixel, width, len(labels)):
            if queued_levels[target] and (label > 0 or not is_blocked[target]):
                new_level = _compute_level(values, pixel, target, distance)
                if new_level < queued_levels[target]:
                    _push_entry(entries, ends, count, target, pixel, new_level)
                    queued_levels[target], level = new_level, min(level, new_level)
                    count += 1


@jit_inline
def _get_neighbours(pixel: int, width: int, size: int) -> tuple[int, int, int, int]:
    """Return the flat indices of the four neighbours; `pixel` itself for one beyond the border."""
    column = pixel % width
    return (
        pixel - (column > 0),
        pixel + (column < width - 1),
        pixel - width * (pixel >= width),
        pixel + width * (pixel + width < size),
    )


@jit_inline
def _compute_level(values: np.ndarray, first: int, second: int, distance_px: int) -> int:
    cost = compare_pixels(values, first, second) + _COST_PER_PIXEL * distance_px
    return min(int(_LEVELS_PER_UNIT * cost), _LEVEL_COUNT - 1)


@jit_inline
def _push_entry(
    entries: np.ndarray, ends: np.ndarray, index: int, pixel: int, source: int, level: int
) -> None:
    """Append entry `index` to the list of `level`."""
    entries[index, 0], entries[index, 1], entries[index, 2] = pixel, source, -1
    if ends[level, 0] < 0:
        ends[level, 0] = index
    else:
        entries[ends[level, 1], 2] = index
    ends[level, 1] = index
