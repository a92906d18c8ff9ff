"""Geometric features of segment pairs: the evidence that two belong to one object."""

from typing import Any

import numpy as np

from ....drivers.jit import jit_inline, jit_kernel
from .plane_fitting import dot
from .segment_statistics import SAMPLE_COUNT, UP, Record

SHAPE_FEATURE_COUNT = 15
PAIR_FEATURE_COUNT = 2 * SHAPE_FEATURE_COUNT + 42
_MAX_GAP_M = 0.3
"""Segments whose footprints are farther apart are never one object."""


def compute_pair_features(
    segments: np.ndarray, edges: np.ndarray, adjacency: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Describe the edges of a `SegmentGraph` that may be merged.

    Returns their indices (P,), their labels with the larger segment first (P, 2), and their
    features, float32 (P, PAIR_FEATURE_COUNT).
    """
    edge_indices, pairs = np.empty(len(edges), np.int32), np.empty_like(edges)
    features = np.empty((len(edges), PAIR_FEATURE_COUNT), np.float32)
    shape_features = compute_shape_features(segments)
    count = _describe_edges(
        segments, shape_features, edges, adjacency, edge_indices, pairs, features
    )
    return edge_indices[:count], pairs[:count], features[:count]


def compute_shape_features(segments: np.ndarray) -> np.ndarray:
    """Return float32 (N + 1, SHAPE_FEATURE_COUNT), by label."""
    features = np.zeros((len(segments), SHAPE_FEATURE_COUNT), np.float32)
    _describe_segments(segments, features)
    return features


@jit_kernel
def _describe_segments(segments: np.ndarray, features: np.ndarray) -> None:
    for label in range(1, len(segments)):
        for k, value in enumerate(_compute_segment_features(segments[label])):
            features[label, k] = value


@jit_kernel
def _describe_edges(
    segments: np.ndarray,
    shape_features: np.ndarray,
    edges: np.ndarray,
    adjacency: np.ndarray,
    edge_indices: np.ndarray,
    pairs: np.ndarray,
    features: np.ndarray,
) -> int:
    count = 0
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        forward, backward = adjacency[edge, 0], adjacency[edge, 1]
        line_count = forward["adjacent_count"] + backward["adjacent_count"]
        line_count += forward["bridged_count"] + backward["bridged_count"]
        if line_count < 2 or _compute_overlap(segments[a], segments[b]) <= -_MAX_GAP_M:
            continue
        if segments[a]["cell_count"] <= segments[b]["cell_count"]:
            a, b, forward, backward = b, a, backward, forward
        edge_indices[count], pairs[count, 0], pairs[count, 1] = edge, a, b
        for k in range(SHAPE_FEATURE_COUNT):
            features[count, k] = shape_features[a, k]
            features[count, SHAPE_FEATURE_COUNT + k] = shape_features[b, k]
        boundary = _compute_boundary_features(forward, backward, segments[a], segments[b])
        for k, value in enumerate(boundary + _compute_layout_features(segments[a], segments[b])):
            features[count, 2 * SHAPE_FEATURE_COUNT + k] = value
        count += 1
    return count


@jit_inline
def compress_length(length_m: Any) -> Any:
    """Return the symmetric logarithm of a length: linear within 1 cm, logarithmic beyond."""
    return np.copysign(np.log(1 + abs(length_m) * 100.0), length_m)


@jit_inline
def _compute_segment_features(segment: Record) -> tuple[float, ...]:
    """Return size, flatness, orientation, outline and symmetry features of one segment."""
    cells, outline = np.float64(segment["cell_count"]), segment["outline_count"] + 1.0
    max_width, min_width = _compute_widths(segment, segment)
    return (
        np.log(cells),
        np.log(segment["area_m2"] + 1e-6),
        np.sqrt(dot(segment["normal"], segment["normal"])) / cells,
        segment["normal"][2] / cells,
        segment["concavity"] / cells,
        segment["horizontal_count"] / cells,
        segment["vertical_count"] / cells,
        segment["grounded_count"] / outline,
        segment["occluded_count"] / outline,
        compress_length(min(abs(segment["low"][UP]), 0.2)),
        compress_length(segment["high"][UP] - segment["low"][UP]),
        compress_length(max_width),
        compress_length(min_width),
        compress_length(_compute_convexity(segment, segment)[0]),
        compress_length(_compute_axis_residual(segment, segment)),
    )


@jit_inline
def _compute_boundary_features(
    forward: Record, backward: Record, a: Record, b: Record
) -> tuple[float, ...]:
    """Return features of the boundary: smooth, creased, discontinuous or occluded."""
    adjacent = forward["adjacent_count"] + backward["adjacent_count"] + 1e-3
    touching = forward["touching_count"] + backward["touching_count"] + 1e-3
    bridged = forward["bridged_count"] + backward["bridged_count"] + 1e-3
    coplanar = forward["coplanar_count"] + backward["coplanar_count"] + 1e-3
    return (
        np.log(1 + adjacent),
        adjacent / (a["outline_count"] + 1),
        adjacent / (b["outline_count"] + 1),
        touching / adjacent,
        touching / (b["outline_count"] + 1),
        (forward["concavity"] + backward["concavity"]) / touching,
        forward["occluding_count"] / adjacent,
        backward["occluding_count"] / adjacent,
        np.log(1 + (forward["hole_width"] + backward["hole_width"]) / adjacent),
        compress_length((forward["gap_m"] + backward["gap_m"]) / adjacent),
        compress_length((forward["rise_m"] - backward["rise_m"]) / adjacent),
        (forward["normal_cosine"] + backward["normal_cosine"]) / adjacent,
        compress_length(forward["overhang_m"] / adjacent * 6),
        compress_length(backward["overhang_m"] / adjacent * 6),
        np.log(1 + bridged),
        np.log(1 + coplanar),
        coplanar / (bridged + 1),
        coplanar / (b["outline_count"] + 1),
        compress_length((forward["bridge_gap_m"] + backward["bridge_gap_m"]) / bridged),
        (forward["bridge_normal_cosine"] + backward["bridge_normal_cosine"]) / bridged,
        compress_length((forward["bridge_offset_m"] + backward["bridge_offset_m"]) / bridged * 3),
    )


@jit_inline
def _compute_layout_features(a: Record, b: Record) -> tuple[float, ...]:
    """Return features of the relative position, joint convexity and joint symmetry."""
    a_protrusion_m = b_protrusion_m = -1.0
    for k in range(UP):
        b_protrusion_m = max(b_protrusion_m, b["high"][k] - a["high"][k], a["low"][k] - b["low"][k])
        a_protrusion_m = max(a_protrusion_m, a["high"][k] - b["high"][k], b["low"][k] - a["low"][k])
    dx = b["point"][0] / b["cell_count"] - a["point"][0] / a["cell_count"]
    dy = b["point"][1] / b["cell_count"] - a["point"][1] / a["cell_count"]
    dz = b["point"][2] / b["cell_count"] - a["point"][2] / a["cell_count"]
    max_width, min_width = _compute_widths(a, b)
    b_ahead_m, b_behind_m, b_coplanar = _compute_convexity(a, b)
    a_ahead_m, a_behind_m, a_coplanar = _compute_convexity(b, a)
    return (
        compress_length(a_protrusion_m),
        compress_length(b_protrusion_m),
        compress_length(_compute_overlap(a, b)),
        compress_length(np.sqrt(dx * dx + dy * dy)),
        compress_length(dz),
        compress_length(b["high"][UP] - a["high"][UP]),
        compress_length(abs(b["high"][UP] - a["high"][UP]) * 3),
        compress_length(b["low"][UP] - a["low"][UP]),
        compress_length(b["low"][UP] - a["high"][UP]),
        compress_length(a["low"][UP] - b["high"][UP]),
        compress_length(max_width),
        compress_length(min_width),
        compress_length(_compute_axis_residual(a, b)),
        compress_length(b_ahead_m * 3),
        compress_length(b_behind_m),
        b_coplanar,
        compress_length(a_ahead_m * 3),
        compress_length(a_behind_m),
        a_coplanar,
        dot(a["normal"], b["normal"]) / (a["cell_count"] * np.float64(b["cell_count"])),
        compress_length(np.sqrt(a["area_m2"] / np.float64(a["cell_count"]))),
    )


@jit_inline
def _compute_overlap(a: Record, b: Record) -> float:
    """Return how far two footprints overlap, in metres; negative for a gap."""
    overlap_m = 1e3
    for k in range(UP):
        overlap_m = min(overlap_m, a["high"][k] - b["low"][k], b["high"][k] - a["low"][k])
    return overlap_m


@jit_inline
def _compute_widths(a: Record, b: Record) -> tuple[float, float]:
    """Return the maximum and minimum width of the joint footprint, in metres."""
    max_width, min_width = 0.0, 1e3
    for k in range(UP):
        width = max(a["high"][k], b["high"][k]) - min(a["low"][k], b["low"][k])
        max_width, min_width = max(max_width, width), min(min_width, width)
    return max_width, min_width


@jit_inline
def _compute_convexity(a: Record, b: Record) -> tuple[float, float, float]:
    """Return how far `b` lies ahead of and behind the tangent planes of `a`, in metres.

    The third value is the fraction of `b` on them. No point of a convex body is ahead of one.
    """
    samples, other_samples = a["samples"], b["samples"]
    ahead_m = behind_m = coplanar_count = 0.0
    for i in range(SAMPLE_COUNT):
        for j in range(i % 2, SAMPLE_COUNT, 2):
            offset_m = 0.0
            for k in range(3):
                offset_m += samples[i, 3 + k] * (other_samples[j, k] - samples[i, k])
            ahead_m += max(offset_m, 0.0)
            behind_m += max(-offset_m, 0.0)
            coplanar_count += abs(offset_m) < 0.008
    pair_count = SAMPLE_COUNT * SAMPLE_COUNT / 2
    return ahead_m / pair_count, behind_m / pair_count, coplanar_count / pair_count


@jit_inline
def _compute_axis_residual(a: Record, b: Record) -> float:
    """Return the RMS distance in metres of the normals from their best common vertical axis.

    It is small for parts of one solid of revolution, such as the two sides of a bowl.
    """
    first, second = a["axis_moments"], b["axis_moments"]
    w, v = 1.0 / a["cell_count"], 1.0 / b["cell_count"]
    xx, xy = w * first[0] + v * second[0] + 1e-4, w * first[1] + v * second[1]
    yy = w * first[2] + v * second[2] + 1e-4
    x, y = w * first[3] + v * second[3], w * first[4] + v * second[4]
    explained = (yy * x * x - 2 * xy * x * y + xx * y * y) / (xx * yy - xy * xy)
    return np.sqrt(max(w * first[5] + v * second[5] - explained, 0.0) / (xx + yy))
