"""Per-segment statistics, chosen so that merging two segments needs no pass over their cells.

Coordinates are the support's, in metres: two horizontal axes, then the height above it.
"""

from typing import Any

import numpy as np

from ....drivers.jit import jit_kernel
from .depth_grid import DepthGrid
from .label_runs import encode_labels
from .plane_fitting import dot

SAMPLE_COUNT = 24
DIRECTIONS = np.array(
    [*((np.cos(a), np.sin(a), 0) for a in np.arange(8) * np.pi / 8), (0, 0, 1)], np.float32
)
"""Extents are measured along eight horizontal directions and upwards."""
UP = len(DIRECTIONS) - 1
_MAX_CONCAVITY_RAD = 0.3
"""Concavity is clipped to this, so that a few edge cells do not dominate its sum."""

Record = Any
"""One element of a structured array, as Numba passes it."""

SEGMENT_DTYPE = np.dtype(
    [
        # Sums over the cells.
        ("cell_count", "f4"),
        ("area_m2", "f4"),
        ("noise_m", "f4"),
        ("concavity", "f4"),
        ("horizontal_count", "f4"),
        ("vertical_count", "f4"),
        ("point", "f4", 3),
        ("normal", "f4", 3),
        # The normal equations of the vertical axis that the normals point away from.
        ("axis_moments", "f4", 6),
        # Cell edges on the outline; then those that touch a plane, pass behind something nearer,
        # leave the image, or have a plane beyond them, and the sum of the heights over that plane.
        ("outline_count", "f4"),
        ("grounded_count", "f4"),
        ("occluded_count", "f4"),
        ("truncated_count", "f4"),
        ("over_plane_count", "f4"),
        ("step_height_m", "f4"),
        # Extents along `DIRECTIONS`, and a uniform sample of points with their normals.
        ("low", "f4", len(DIRECTIONS)),
        ("high", "f4", len(DIRECTIONS)),
        ("samples", "f4", (SAMPLE_COUNT, 6)),
    ]
)
_SUM_COUNT = SEGMENT_DTYPE.itemsize // 4 - 2 * len(DIRECTIONS) - 6 * SAMPLE_COUNT


def measure_segments(
    grid: DepthGrid, labels: np.ndarray, count: int, concavity: np.ndarray, to_support: np.ndarray
) -> np.ndarray:
    """Return `SEGMENT_DTYPE` (count + 1,) by label, without the outline's fields."""
    segments = np.zeros(count + 1, SEGMENT_DTYPE)
    segments["low"], segments["high"] = np.inf, -np.inf
    layers = concavity, grid.noise_m, grid.cloud, grid.normals
    segments["cell_count"] = encode_labels(labels, count + 1).areas
    buffers = np.zeros((2, count + 1), np.int32), np.empty(6, np.float32)
    _accumulate_cells(
        labels, *layers, to_support.astype(np.float32), grid.pitch, segments, *buffers
    )
    return segments


def combine_segments(segments: np.ndarray, new_labels: np.ndarray) -> np.ndarray:
    """Return the statistics after each segment `i` has been merged into `new_labels[i]`."""
    combined = np.zeros(int(new_labels.max()) + 1, SEGMENT_DTYPE)
    _combine_rows(view_as_floats(segments), new_labels, view_as_floats(combined))
    return combined


def view_as_floats(records: np.ndarray) -> np.ndarray:
    """Return a view of records of float32 fields, with those along a new last axis."""
    return records.view(np.float32).reshape(*records.shape, records.itemsize // 4)


@jit_kernel
def _combine_rows(rows: np.ndarray, new_labels: np.ndarray, new_rows: np.ndarray) -> None:
    high_start = _SUM_COUNT + len(DIRECTIONS)
    sample_start = high_start + len(DIRECTIONS)
    for label in range(1, len(rows)):
        old, new = rows[label], new_rows[new_labels[label]]
        weight = old[0] / (old[0] + new[0])
        for k in range(_SUM_COUNT):
            new[k] += old[k]
        for k in range(_SUM_COUNT, sample_start):
            if weight == 1 or (old[k] < new[k]) == (k < high_start):
                new[k] = old[k]
        # Reservoir sampling, with a low-discrepancy sequence in place of random numbers.
        for i in range(SAMPLE_COUNT):
            phase = i * 0.618 + label * 0.414
            if phase - np.floor(phase) < weight:
                for k in range(sample_start + 6 * i, sample_start + 6 * i + 6):
                    new[k] = old[k]


@jit_kernel
def _accumulate_cells(
    labels: np.ndarray,
    concavity: np.ndarray,
    noise_m: np.ndarray,
    cloud: np.ndarray,
    normals: np.ndarray,
    to_support: np.ndarray,
    pitch: float,
    segments: np.ndarray,
    counts: np.ndarray,
    sample: np.ndarray,
) -> None:
    height, width = labels.shape
    visit_counts, sample_counts = counts[0], counts[1]
    for r in range(height):
        for c in range(width):
            label = labels[r, c]
            if not label:
                continue
            segment = segments[label]
            for k in range(3):
                sample[k] = dot(to_support[k], cloud[r, c]) + to_support[k, 3]
                sample[3 + k] = dot(to_support[k], normals[r, c])
                segment["point"][k] += sample[k]
                segment["normal"][k] += sample[3 + k]
            segment["area_m2"] += (cloud[r, c, 2] * pitch) ** 2
            segment["noise_m"] += noise_m[r, c]
            segment["concavity"] += min(
                max(concavity[r, c], -_MAX_CONCAVITY_RAD), _MAX_CONCAVITY_RAD
            )
            segment["horizontal_count"] += sample[5] > 0.92
            segment["vertical_count"] += abs(sample[5]) < 0.25
            nx, ny = sample[3], sample[4]
            moment = nx * sample[1] - ny * sample[0]
            terms = ny * ny, -nx * ny, nx * nx, -ny * moment, nx * moment, moment * moment
            for k, term in enumerate(terms):
                segment["axis_moments"][k] += term
            for k in range(len(DIRECTIONS)):
                extent_m = dot(DIRECTIONS[k], sample)
                segment["low"][k] = min(segment["low"][k], extent_m)
                segment["high"][k] = max(segment["high"][k], extent_m)
            visit_counts[label] += 1
            due_count = visit_counts[label] * SAMPLE_COUNT / segment["cell_count"]
            while sample_counts[label] + 0.5 < due_count:
                for k in range(6):
                    segment["samples"][sample_counts[label], k] = sample[k]
                sample_counts[label] += 1
