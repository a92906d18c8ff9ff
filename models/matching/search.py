"""Distances from a view to every class in one channel: NBNN's image-to-class score."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ..channels.channel import Channel, sample_indices
from ..results import NONE_OF_THESE
from .class_descriptors import Example, TaughtClass
from .class_entry import ClassEntry, ClassSummary, compute_sketches
from .hnsw_graph import GraphLinks
from .index import HNSW_MIN_VECTOR_COUNT, ClassIndex
from .metric import Metric

NEAREST, CENTRE = 0, 1
"""The two distances to a class: to its nearest descriptors, and to its mean. For a `measure`, the
second is how far the amounts lie outside the class's range."""

_MAX_QUERY_COUNT = 32
_MAX_JOINED_VALUES = 2_000_000
"""Up to here, one product over all classes is faster than a shortlist and a product per class."""
_DEFICIT_WEIGHT = 0.65
"""An amount below a class's range counts less than one above it: occlusion can only reduce it."""
_MAX_LOG_RATIO = 0.8
"""The deviation of one amount levels off here, since a depth error can give it any value."""

ClassKey = tuple[int, tuple[Example, ...]]
"""A class's id and examples: all that its index depends on, apart from the metric."""


class _JoinedIndex:
    """The vectors of several classes in one matrix."""

    def __init__(self, class_vectors: Sequence[np.ndarray]) -> None:
        self._index = ClassIndex(np.concatenate(class_vectors))
        self._offsets = np.cumsum([0, *map(len, class_vectors[:-1])])

    def search_classes(self, queries: np.ndarray) -> np.ndarray:
        """Return the squared distance (queries, classes) to each class's nearest vector."""
        return np.minimum.reduceat(self._index.compute_distances(queries), self._offsets, axis=1)


class ChannelIndex:
    """One `ClassIndex` per class.

    It reuses those of `previous` where the examples and the metric are unchanged. `graphs` has the
    HNSW links of classes by id. Links stay usable under a new metric, so a refit keeps them.
    `summaries` has, by class id, those that were stored with `metric`.
    """

    def __init__(
        self,
        channel: Channel,
        metric: Metric,
        classes: Sequence[TaughtClass],
        previous: "ChannelIndex | None" = None,
        graphs: Mapping[int, GraphLinks] | None = None,
        summaries: Mapping[int, ClassSummary] | None = None,
    ) -> None:
        self.channel, self.metric, self._classes = channel, metric, classes
        reusable: dict[ClassKey, ClassEntry | None] = {}
        if previous is not None and previous.metric is metric:
            keys = ((c.id, c.examples) for c in previous._classes)
            reusable = dict(zip(keys, previous._entries, strict=True))
        self._entries: list[ClassEntry | None] = []
        for taught_class in classes:
            entry = reusable.get((taught_class.id, taught_class.examples))
            links = (graphs or {}).get(taught_class.id)
            has_new_links = entry is not None and entry.links is not links
            if has_new_links or (entry is None and taught_class.has_descriptors(channel.name)):
                summary = (summaries or {}).get(taught_class.id)
                entry = ClassEntry(channel, metric, taught_class, links, summary)
            self._entries.append(entry)
        self._present = np.flatnonzero([entry is not None for entry in self._entries])

    @property
    def is_joined(self) -> bool:
        """Whether one product searches all classes, so that a shortlist would save nothing."""
        return self._joined_index is not None

    def list_unindexed_classes(self) -> list[tuple[int, np.ndarray]]:
        """Return the id and vectors of each class that is large enough for a graph and has none."""
        minimum = HNSW_MIN_VECTOR_COUNT.get(self.channel.kind, np.inf)
        return [
            (taught_class.id, entry.index.vectors)
            for taught_class, entry in zip(self._classes, self._entries, strict=True)
            if entry and entry.links is None and entry.row_count >= minimum
        ]

    def get_summaries(self) -> dict[int, ClassSummary]:
        """Return the summary of each class that has descriptors in this channel, by its id."""
        entries = zip(self._classes, self._entries, strict=True)
        return {taught_class.id: entry.summary for taught_class, entry in entries if entry}

    def prepare_query(self, descriptors: np.ndarray) -> np.ndarray:
        """Return the rows to search with: limited in number, and in the metric's space."""
        if len(descriptors) > _MAX_QUERY_COUNT:
            descriptors = descriptors[sample_indices(len(descriptors), _MAX_QUERY_COUNT)]
        return self.metric.transform(self.channel, descriptors.astype(np.float32, copy=False))

    def compute_distances(
        self, queries: Sequence[np.ndarray], class_indices: np.ndarray | None = None
    ) -> np.ndarray:
        """Return mean squared distances (queries, 2, classes), by default to all classes.

        NaN stands for a class that has no descriptors in this channel.
        """
        rows = np.concatenate(queries)
        if class_indices is None:
            class_indices = np.arange(len(self._entries))
        if self._joined_index is not None:
            nearest = self._search_joined(self._joined_index, rows)[:, class_indices]
            return self._add_centre_distances(nearest, rows, class_indices)
        nearest = np.full((len(class_indices), len(rows)), np.nan, np.float32)
        for position, class_index in enumerate(class_indices.tolist()):
            if (entry := self._entries[class_index]) is not None:
                nearest[position] = entry.index.search_nearest(rows)
        if self.channel.kind != "local":
            return self._add_centre_distances(nearest.T, rows, class_indices)
        counts = np.array([len(query) for query in queries])
        means = (np.add.reduceat(nearest, np.cumsum(counts) - counts, axis=1) / counts).T
        return np.stack([means, means], axis=1)

    def estimate_distances(self, query: np.ndarray) -> np.ndarray:
        """Approximate the distances (2, classes) of a one-vector channel, from sketches."""
        nearest = self._search_joined(self._sketch_index, compute_sketches(query))
        return self._add_centre_distances(nearest, query, np.arange(len(self._entries)))[0]

    def compute_example_distances(self, query: np.ndarray, class_index: int) -> dict[int, float]:
        """Return the distance to each example of one class, by the example's id."""
        if (entry := self._entries[class_index]) is None:
            return {}
        examples, offsets = entry.examples, entry.locate_examples()
        distances = np.minimum.reduceat(entry.index.compute_distances(query), offsets, axis=1)
        distances = distances.mean(axis=0)
        return dict(zip((e.id for e in examples), distances.tolist(), strict=True))

    def _search_joined(self, joined_index: _JoinedIndex | None, rows: np.ndarray) -> np.ndarray:
        """Return the nearest distances (rows, classes), with NaN for absent classes."""
        nearest = np.full((len(rows), len(self._entries)), np.nan, np.float32)
        if joined_index is not None:
            nearest[:, self._present] = joined_index.search_classes(rows)
        return nearest

    def _add_centre_distances(
        self, nearest: np.ndarray, rows: np.ndarray, class_indices: np.ndarray
    ) -> np.ndarray:
        centres = np.full((len(rows), len(self._entries)), np.nan, np.float32)
        selected = np.s_[:]  # Indexing with a slice copies nothing.
        if len(class_indices) < len(self._entries):
            is_selected = np.zeros(len(self._entries), bool)
            is_selected[class_indices] = True
            selected = np.flatnonzero(is_selected[self._present])
        present = self._present[selected]
        if self.channel.head is not None and len(self.metric.head):
            indices, head = self._head
            centres[:, indices] = np.exp(-np.clip(rows @ head[:, :-1].T + head[:, -1], -30, 30))
        elif len(present) and self.channel.kind == "measure":
            low, high = (bounds[selected] for bounds in self._ranges)
            excess, deficit = np.tanh(
                np.maximum([rows[:, None] - high, low - rows[:, None]], 0) / _MAX_LOG_RATIO
            ).sum(axis=3)
            centres[:, present] = _MAX_LOG_RATIO * (excess + _DEFICIT_WEIGHT * deficit)
        elif len(present):
            centres[:, present] = self._centre_index.compute_distances(rows, selected)
        centres = centres[:, class_indices]
        if self.channel.kind == "whole":
            # The background class has no meaningful mean, and a new class has no row in the head.
            centres = np.where(
                self._is_background[class_indices] | np.isnan(centres), nearest, centres
            )
        return np.stack([nearest, centres], axis=1)

    @cached_property
    def _present_entries(self) -> list[ClassEntry]:
        return [entry for entry in self._entries if entry is not None]

    @cached_property
    def _is_background(self) -> np.ndarray:
        return np.array([c.label == NONE_OF_THESE for c in self._classes], bool)

    @cached_property
    def _centre_index(self) -> ClassIndex:
        return ClassIndex(np.array([entry.summary.centre for entry in self._present_entries]))

    @cached_property
    def _ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The minimum and maximum (classes, D) of each amount of a `measure`."""
        vectors = [entry.index.vectors for entry in self._present_entries]
        minima, maxima = [v.min(axis=0) for v in vectors], [v.max(axis=0) for v in vectors]
        return np.array(minima), np.array(maxima)

    @cached_property
    def _joined_index(self) -> _JoinedIndex | None:
        """All classes in one matrix, while a call per class would cost more than the arithmetic."""
        value_count = sum(entry.value_count for entry in self._present_entries)
        if self.channel.kind == "local" or not 0 < value_count <= _MAX_JOINED_VALUES:
            return None
        return _JoinedIndex([entry.index.vectors for entry in self._present_entries])

    @cached_property
    def _sketch_index(self) -> _JoinedIndex | None:
        sketches = [entry.summary.sketches for entry in self._present_entries]
        return _JoinedIndex(sketches) if sketches else None

    @cached_property
    def _head(self) -> tuple[np.ndarray, np.ndarray]:
        ids = [taught_class.id for taught_class in self._classes]
        _, indices, rows = np.intersect1d(ids, self.metric.head_class_ids, return_indices=True)
        return indices, self.metric.head[rows]
