"""3D shape context: log-polar histograms of the point cloud about sampled centres.

After Frome et al. 2004 as Bar-Hillel et al. 2011 adapt it: 5 radial, 5 elevation and 7 azimuth
bins in the camera's axes, with no normal and no density weights. Their radius is 70 mm; ours
grows with objects larger than theirs, whose neighbourhoods would otherwise all be planar.
"""

import math

import numpy as np

from ...drivers.jit import jit_kernel
from ..view import View
from .channel import ROLLS, Channel, Codebook, sample_indices, unit
from .histograms import MAX_DESCRIPTOR_COUNT, SIDE_PX

RADIUS_M = 0.07
_RADIAL_BINS, _ELEVATION_BINS, _AZIMUTH_BINS = 5, 5, 7
_MAX_POINT_COUNT = 400


def compute_shape_contexts(centres: np.ndarray, points: np.ndarray, radius_m: float) -> np.ndarray:
    """Count `points` (3, N) in the bins about each of `centres` (K, 3): (K, 175).

    Rings grow by a factor of the square root of two. Bins are found by counting the edges passed,
    which vectorises where arctangents would not.
    """
    counts = np.zeros(
        (len(centres), _RADIAL_BINS * _ELEVATION_BINS * _AZIMUTH_BINS + 1), np.float32
    )
    _count_points(centres, points, radius_m, np.empty(points.shape[1], np.int32), counts)
    return counts[:, :-1]


@jit_kernel
def _count_points(
    centres: np.ndarray, points: np.ndarray, radius_m: float, bins: np.ndarray, counts: np.ndarray
) -> None:
    squared_radius = np.float32(radius_m**2)
    for k in range(len(centres)):
        cx, cy, cz = centres[k, 0], centres[k, 1], centres[k, 2]
        for i in range(points.shape[1]):
            x, y, z = points[0, i] - cx, points[1, i] - cy, points[2, i] - cz
            squared_xy = x * x + y * y
            squared = squared_xy + z * z
            length, length_xy = math.sqrt(squared), math.sqrt(squared_xy)
            ring = band = sector = 0
            for edge in range(1, _RADIAL_BINS):
                ring += squared > squared_radius * np.float32(0.5**edge)
            for edge in range(1, _ELEVATION_BINS):
                band += z > length * np.float32(math.cos(math.pi * edge / _ELEVATION_BINS))
            for edge in range(_AZIMUTH_BINS // 2):
                sector += x < length_xy * np.float32(
                    math.cos(math.pi * (2 * edge + 1) / _AZIMUTH_BINS)
                )
            sector = _AZIMUTH_BINS - sector if y < 0 and sector else sector
            inside = 0 < squared <= squared_radius
            bins[i] = (
                (ring * _ELEVATION_BINS + band) * _AZIMUTH_BINS + sector
                if inside
                else counts.shape[1] - 1
            )
        for i in range(len(bins)):
            counts[k, bins[i]] += 1


def _describe_view(view: View, _: Codebook) -> np.ndarray:
    points = view.canvas(SIDE_PX).points_m
    if len(points) < 2:
        return np.empty((0, _RADIAL_BINS * _ELEVATION_BINS * _AZIMUTH_BINS))
    # A fixed shuffle, by the golden ratio: a regular stride over a grid would alias.
    points = points[np.argsort(np.arange(len(points)) * 0.618034 % 1)[:_MAX_POINT_COUNT]]
    radius_m = max(RADIUS_M, math.sqrt(points.var(axis=0).sum()))
    centres = points[sample_indices(min(len(points), MAX_DESCRIPTOR_COUNT), MAX_DESCRIPTOR_COUNT)]
    return unit(np.sqrt(compute_shape_contexts(centres, np.ascontiguousarray(points.T), radius_m)))


CHANNELS = (
    Channel("shape-context", _describe_view, "local", variations=ROLLS, weight=3, typical=0.1),
)
