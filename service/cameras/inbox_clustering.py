"""Group the inbox's items by the similarity of their signatures."""

import numpy as np

from ...models.channels import resolve_channels
from ...models.channels.channel import unit
from .inbox_store import InboxItem

_MIN_SEQUENCE_SIMILARITY = 0.5
"""Consecutive views of one object stay above it while the object rotates."""
_MIN_SIMILARITY_WITH_BACKBONE, _MIN_SIMILARITY_WITHOUT_BACKBONE = 0.62, 0.988
"""Different simulated categories rarely reach these. Histogram signatures are all similar."""


def cluster_items(items: list[InboxItem], channels: tuple[str, ...]) -> list[list[InboxItem]]:
    """Cluster each track's view sequences by complete linkage, in order of age; newest first."""
    has_backbone = any(channel.network for channel in resolve_channels(channels))
    threshold = _MIN_SIMILARITY_WITH_BACKBONE if has_backbone else _MIN_SIMILARITY_WITHOUT_BACKBONE
    clusters: list[tuple[list[InboxItem], list[np.ndarray]]] = []
    for sequence in _split_sequences(items):
        mean = unit(np.sum([item.signature for item in sequence], axis=0))
        similarities = [
            min(_compute_similarity(mean, other) for other in means) for _, means in clusters
        ]
        if max(similarities, default=0) < threshold:
            clusters.append((sequence, [mean]))
        else:
            members, means = clusters[np.argmax(similarities)]
            members += sequence
            means.append(mean)
    return [members for members, _ in reversed(clusters)]


def _split_sequences(items: list[InboxItem]) -> list[list[InboxItem]]:
    """Return each track's items, split at sudden changes, in case the object was exchanged.

    The oldest come first, so that a new item does not change the existing clusters.
    """
    sequences: list[list[InboxItem]] = []
    latest: dict[tuple[str, int], list[InboxItem]] = {}
    for item in sorted(items, key=lambda item: item.id):
        sequence = latest.get((item.camera, item.track))
        if not sequence or (
            _compute_similarity(sequence[-1].signature, item.signature) < _MIN_SEQUENCE_SIMILARITY
        ):
            sequence = latest[item.camera, item.track] = []
            sequences.append(sequence)
        sequence.append(item)
    return sequences


def _compute_similarity(first: np.ndarray, second: np.ndarray) -> float:
    """Return the cosine of two signatures; 0 if one was stored by a model of another width."""
    return float(first @ second) if first.shape == second.shape else 0.0
