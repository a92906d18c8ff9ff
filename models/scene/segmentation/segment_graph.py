"""The region adjacency graph of an oversegmentation, extended across holes and occluders."""

from dataclasses import dataclass

import numpy as np

from ....drivers.jit import jit_inline, jit_kernel
from ...preprocessing.normals import compute_discontinuity_threshold
from .depth_grid import DepthGrid
from .plane_fitting import dot
from .segment_statistics import combine_segments, measure_segments, view_as_floats

_MAX_HOLE_WIDTH = 14
"""In cells: the width of a structured-light shadow beside a near object."""
_MAX_BRIDGE_DEPTH_M = 0.25
"""Surfaces on the two sides of an occluder are unrelated if their depths differ by more."""
_MAX_EDGES_PER_SEGMENT = 48
"""On average; it bounds memory. Real scenes have under 10."""

ADJACENCY_DTYPE = np.dtype(
    [
        # Scan lines on which only missing depth lies between the two segments.
        ("adjacent_count", "f4"),
        ("hole_width", "f4"),
        ("gap_m", "f4"),
        ("rise_m", "f4"),
        ("normal_cosine", "f4"),
        ("overhang_m", "f4"),
        # Of those: where the first occludes the second, and where they touch.
        ("occluding_count", "f4"),
        ("touching_count", "f4"),
        ("concavity", "f4"),
        # Scan lines on which an occluder lies between; of those, where both are on one surface.
        ("bridged_count", "f4"),
        ("bridge_gap_m", "f4"),
        ("bridge_normal_cosine", "f4"),
        ("bridge_offset_m", "f4"),
        ("coplanar_count", "f4"),
    ]
)
"""Sums over the scan lines that leave one segment and reach another."""


@dataclass(frozen=True, eq=False)
class SegmentGraph:
    segments: np.ndarray
    """`SEGMENT_DTYPE` (N + 1,), by label; label 0 is no segment."""
    edges: np.ndarray
    """Pairs of labels, the higher first, int32 (E, 2)."""
    adjacency: np.ndarray
    """`ADJACENCY_DTYPE` (E, 2): from each end of an edge towards the other."""

    def contract(self, new_labels: np.ndarray) -> "SegmentGraph":
        """Return the graph after each segment `i` has been merged into `new_labels[i]`."""
        segments = combine_segments(self.segments, new_labels)
        edges, adjacency = (
            np.empty_like(self.edges),
            np.zeros(self.adjacency.shape, ADJACENCY_DTYPE),
        )
        sums, new_sums = view_as_floats(self.adjacency), view_as_floats(adjacency)
        heads, links = _make_edge_lists(len(segments), len(edges))
        count = _contract_edges(self.edges, sums, new_labels, edges, new_sums, heads, links)
        return SegmentGraph(segments, edges[:count], adjacency[:count])


def build_segment_graph(
    grid: DepthGrid,
    labels: np.ndarray,
    count: int,
    plane_labels: np.ndarray,
    concavity: np.ndarray,
    to_support: np.ndarray,
) -> SegmentGraph:
    """Measure the `count` segments of `labels` (h, w), and how they adjoin."""
    segments = measure_segments(grid, labels, count, concavity, to_support)
    capacity = count * min(count, _MAX_EDGES_PER_SEGMENT)
    edges, adjacency = np.empty((capacity, 2), np.int32), np.zeros((capacity, 2), ADJACENCY_DTYPE)
    layers = plane_labels, concavity, grid.cloud, grid.normals, grid.noise_m
    up = to_support[2].astype(np.float32)
    outputs = segments, edges, adjacency, *_make_edge_lists(len(segments), capacity)
    edge_count = _scan_outlines(labels, *layers, up, grid.pitch, *outputs)
    return SegmentGraph(segments, edges[:edge_count], adjacency[:edge_count])


def _make_edge_lists(label_count: int, capacity: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the empty `heads` and `links` of `_find_edge`."""
    return np.full(label_count, -1), np.empty(capacity, np.int64)


@jit_inline
def _find_edge(edges: np.ndarray, heads: np.ndarray, links: np.ndarray, a: int, b: int) -> int:
    """Return the index of the edge between labels `a` and `b`, adding it if new; -1 when full.

    The edges of a label form a linked list: `heads[label]`, then `links[edge]`, until -1.
    `heads[0]` is the index of the last edge added.
    """
    high, low = (a, b) if a > b else (b, a)
    edge = heads[high]
    while edge >= 0 and edges[edge, 1] != low:
        edge = links[edge]
    if edge < 0 and heads[0] + 1 < len(edges):
        edge = heads[0] + 1
        edges[edge, 0], edges[edge, 1], links[edge] = high, low, heads[high]
        heads[0] = heads[high] = edge
    return int(edge)


@jit_kernel
def _contract_edges(
    edges: np.ndarray,
    sums: np.ndarray,
    new_labels: np.ndarray,
    new_edges: np.ndarray,
    new_sums: np.ndarray,
    heads: np.ndarray,
    links: np.ndarray,
) -> int:
    """Fill `new_edges` and `new_sums`, adding up parallel edges; return their count."""
    for edge in range(len(edges)):
        a, b = int(new_labels[edges[edge, 0]]), int(new_labels[edges[edge, 1]])
        if a != b:
            new_edge = _find_edge(new_edges, heads, links, a, b)
            for end in range(2):
                for k in range(sums.shape[2]):
                    new_sums[new_edge, end ^ (a < b), k] += sums[edge, end, k]
    return heads[0] + 1


@jit_kernel
def _scan_outlines(
    labels: np.ndarray,
    plane_labels: np.ndarray,
    concavity: np.ndarray,
    cloud: np.ndarray,
    normals: np.ndarray,
    noise_m: np.ndarray,
    up: np.ndarray,
    pitch: float,
    segments: np.ndarray,
    edges: np.ndarray,
    adjacency: np.ndarray,
    heads: np.ndarray,
    links: np.ndarray,
) -> int:
    """Scan outwards from every outline cell along rows and columns; return the edge count.

    Fills `edges`, `adjacency` and the outline fields of `segments`.
    """
    height, width = labels.shape
    for row in range(height):
        for column in range(width):
            label = labels[row, column]
            if not label:
                continue
            for dr, dc in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                r, c = row + dr, column + dc
                if 0 <= r < height and 0 <= c < width and labels[r, c] == label:
                    continue
                segment, start = segments[label], cloud[row, column]
                segment["outline_count"] += 1
                inner = _step_inwards(labels, row, column, -dr, -dc)
                normal = normals[inner]
                max_step_m = compute_discontinuity_threshold(start[2], pitch, noise_m[row, column])
                hole_width, occluder, occluder_m = 0, 0, 0.0
                while hole_width <= _MAX_HOLE_WIDTH:
                    if not (0 <= r < height and 0 <= c < width):
                        segment["truncated_count"] += not occluder
                        break
                    other, end = labels[r, c], cloud[r, c]
                    if not other and not plane_labels[r, c]:
                        hole_width += 1
                        r, c = r + dr, c + dc
                        continue
                    nearer_m = start[2] - end[2]
                    if not occluder:
                        segment["occluded_count"] += other != label and nearer_m > max_step_m
                    if not occluder and not other:
                        outer = cloud[_step_inwards(plane_labels, r, c, dr, dc)]
                        segment["grounded_count"] += abs(nearer_m) < 1.5 * max_step_m
                        segment["over_plane_count"] += 1
                        segment["step_height_m"] += dot(up, cloud[inner]) - dot(up, outer)
                    if other == label or not other:
                        break
                    edge = -1
                    if other != occluder and (not occluder or occluder_m < end[2] + max_step_m):
                        edge = _find_edge(edges, heads, links, label, other)
                    if edge >= 0:
                        sums = adjacency[edge, 1 if label < other else 0]
                        other_normal = normals[_step_inwards(labels, r, c, dr, dc)]
                        cosine = dot(normal, other_normal)
                        gap_m = np.sqrt(
                            dot(end, end) + dot(start, start) - 2 * dot(end, start) + 1e-6
                        )
                        overhang_m = dot(normal, end) - dot(normal, start)
                        if not occluder:
                            sums["adjacent_count"] += 1
                            sums["hole_width"] += hole_width
                            sums["gap_m"] += gap_m
                            sums["rise_m"] += dot(up, end) - dot(up, start)
                            sums["normal_cosine"] += cosine
                            sums["overhang_m"] += overhang_m
                            sums["occluding_count"] += nearer_m < -max_step_m
                            if abs(nearer_m) <= max_step_m and hole_width < 3:
                                sums["touching_count"] += 1
                                sums["concavity"] += max(concavity[row, column], concavity[r, c])
                        elif abs(nearer_m) < _MAX_BRIDGE_DEPTH_M:
                            other_overhang_m = dot(other_normal, end) - dot(other_normal, start)
                            offset_m = abs(overhang_m + other_overhang_m) / 2
                            is_coplanar = offset_m < 0.004 + 0.08 * gap_m and cosine > 0.9
                            sums["bridged_count"] += 1
                            sums["bridge_gap_m"] += gap_m
                            sums["bridge_normal_cosine"] += cosine
                            sums["bridge_offset_m"] += offset_m
                            sums["coplanar_count"] += is_coplanar
                    # Only something nearer, or resting on the segment, can occlude the rest of it.
                    if nearer_m < -max_step_m and dot(normal, end) < dot(normal, start):
                        break
                    hole_width, occluder, occluder_m = 0, other, end[2]
                    r, c = r + dr, c + dc
    return heads[0] + 1


@jit_inline
def _step_inwards(labels: np.ndarray, r: int, c: int, dr: int, dc: int) -> tuple[int, int]:
    """Return the cell up to two steps along (dr, dc) with the same label, clear of edge blur."""
    for _ in range(2):
        is_inside = 0 <= r + dr < labels.shape[0] and 0 <= c + dc < labels.shape[1]
        if is_inside and labels[r + dr, c + dc] == labels[r, c]:
            r, c = r + dr, c + dc
    return r, c
