"""Agglomerative merging of segments into objects, by a learned pair score."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .networks import load_network
from .pair_features import compute_pair_features
from .segment_graph import SegmentGraph

_MIN_LOGIT_BY_ROUND = (3.0, 1.8, 0.8, 0.2, 0.0)
"""The threshold falls round by round, so that uncertain pairs are scored as larger segments."""
_MAX_FRAGMENT_FRACTION = 0.12
_MIN_FRAGMENT_LOGIT = -3.5
"""A fragment joins what it touches on weak evidence: a false object costs more than its pixels."""
_MIN_SEAMLESS_LINE_COUNT = 20
_MAX_SEAMLESS_CONCAVITY_RAD = 0.25
_SEAMLESS_LOGIT = 1.0

PairScorer = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Maps `Partition.pairs`, their features and `Partition.labels` to `Partition.logits`."""


def _score_with_network(
    _pairs: np.ndarray, features: np.ndarray, _labels: np.ndarray
) -> np.ndarray:
    return load_network("pair").predict_logits(features)


@dataclass(frozen=True, eq=False)
class Partition:
    """A grouping of the initial segments, with the scores of the merges that remain possible."""

    labels: np.ndarray
    """The label in `graph` of each initial segment, int32 (N + 1,)."""
    graph: SegmentGraph
    pairs: np.ndarray
    """Labels in `graph`, the larger segment first, int32 (P, 2)."""
    logits: np.ndarray
    """The log odds that each pair is one object, (P,)."""
    is_touching: np.ndarray
    """Whether each pair touches in 3D, (P,)."""


def merge_segments(
    graph: SegmentGraph, scorer: PairScorer = _score_with_network
) -> list[Partition]:
    """Return nested partitions, from the initial segments to the best grouping into objects."""
    partitions = [score_pairs(np.arange(len(graph.segments), dtype=np.int32), graph, scorer)]

    def merge_pairs(is_selected: np.ndarray) -> None:
        """Merge each segment into its likeliest larger neighbour among the selected pairs.

        One choice per segment keeps a fragment that suits two objects from joining them.
        """
        last = partitions[-1]
        if is_selected.any():
            pairs = last.pairs[is_selected][np.argsort(-last.logits[is_selected])]
            labels = _label_trees(pairs, len(last.graph.segments))
            partitions.append(score_pairs(labels[last.labels], last.graph.contract(labels), scorer))

    for min_logit in _MIN_LOGIT_BY_ROUND:
        merge_pairs(partitions[-1].logits > min_logit)
    last = partitions[-1]
    larger_sizes, smaller_sizes = last.graph.segments["cell_count"][last.pairs.T]
    is_fragment = (smaller_sizes < _MAX_FRAGMENT_FRACTION * larger_sizes) & last.is_touching
    merge_pairs(is_fragment & (last.logits > _MIN_FRAGMENT_LOGIT))
    return partitions


def score_pairs(
    labels: np.ndarray, graph: SegmentGraph, scorer: PairScorer = _score_with_network
) -> Partition:
    """Return the partition with these `labels` and `graph`."""
    edge_indices, pairs, features = compute_pair_features(
        graph.segments, graph.edges, graph.adjacency
    )
    logits = scorer(pairs, features, labels)
    touching_counts, adjacent_counts, concavities = (
        graph.adjacency[name][:, 0].take(edge_indices)
        for name in ("touching_count", "adjacent_count", "concavity")
    )
    # A long smooth boundary lies within one surface, even one larger than any in training.
    is_seamless = touching_counts >= np.maximum(0.9 * adjacent_counts, _MIN_SEAMLESS_LINE_COUNT)
    is_seamless &= concavities < _MAX_SEAMLESS_CONCAVITY_RAD * touching_counts
    logits = np.where(is_seamless, np.maximum(logits, _SEAMLESS_LOGIT), logits)
    return Partition(labels, graph, pairs, logits, touching_counts > 0)


def _label_trees(pairs: np.ndarray, count: int) -> np.ndarray:
    """Link each label to its first parent in `pairs` (parent, child); return its tree's index."""
    labels = np.arange(count, dtype=np.int32)
    roots = labels.copy()
    children, first_indices = np.unique(pairs[:, 1], return_index=True)
    roots[children] = pairs[first_indices, 0]
    indices = np.cumsum(roots == labels, dtype=np.int32) - 1
    while ((ancestors := roots[roots]) != roots).any():
        roots = ancestors
    return indices[roots]
