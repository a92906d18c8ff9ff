"""The learned probability that a merged segment is one whole object."""

import numpy as np

from .networks import load_network
from .pair_features import SHAPE_FEATURE_COUNT, compress_length, compute_shape_features
from .segment_merging import Partition
from .segment_statistics import UP

OBJECTNESS_FEATURE_COUNT = SHAPE_FEATURE_COUNT + 13
_NO_NEIGHBOUR_LOGIT = -8.0


def estimate_objectness(partition: Partition) -> np.ndarray:
    """Return the probability that each label overlaps a true object at IoU 0.5, (N + 1,)."""
    logits = load_network("objectness").predict_logits(compute_objectness_features(partition))
    return 0.5 + 0.5 * np.tanh(logits / 2)


def compute_objectness_features(partition: Partition) -> np.ndarray:
    """Return float32 (N + 1, OBJECTNESS_FEATURE_COUNT), by label."""
    graph, segments = partition.graph, partition.graph.segments[1:]
    # Rows: the best merge with a smaller neighbour, and with a larger one.
    max_logits = np.full((2, len(graph.segments)), _NO_NEIGHBOUR_LOGIT, np.float32)
    for logits, labels in zip(max_logits, partition.pairs.T, strict=True):
        np.maximum.at(logits, labels, partition.logits)
    line_counts = [
        np.bincount(graph.edges.ravel(), graph.adjacency[name].ravel(), len(graph.segments))[1:]
        for name in ("adjacent_count", "touching_count", "occluding_count")
    ]
    line_counts += [segments["truncated_count"], segments["over_plane_count"]]
    cell_counts, outline_counts = segments["cell_count"], segments["outline_count"] + 1
    noise_m = segments["noise_m"] / cell_counts
    step_heights_m = segments["step_height_m"] / (segments["over_plane_count"] + 1)
    features = np.zeros((len(graph.segments), OBJECTNESS_FEATURE_COUNT), np.float32)
    features[:, :SHAPE_FEATURE_COUNT] = compute_shape_features(graph.segments)
    features.T[SHAPE_FEATURE_COUNT:, 1:] = [
        *np.minimum(max_logits[:, 1:], 4),
        *np.array(line_counts) / outline_counts,
        np.log(outline_counts**2 / cell_counts),
        np.log(noise_m),
        np.log(np.sqrt(segments["area_m2"]) / noise_m),
        compress_length(step_heights_m),
        np.arcsinh(step_heights_m / noise_m),
        np.arcsinh(np.minimum(segments["high"][:, UP], 0.3) / noise_m),
    ]
    return features
