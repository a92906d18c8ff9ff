"""One class in one channel: a summary for shortlisting it, and its index, built on first use."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from ..channels.channel import Channel, unit
from .class_descriptors import TaughtClass
from .hnsw_graph import GraphLinks
from .index import ClassIndex
from .metric import Metric

SKETCH_WIDTH = 48


class ClassSummary(NamedTuple):
    """In the metric's space."""

    centre: np.ndarray
    """float32 (D,): the normalised mean of the class's vectors."""
    sketches: np.ndarray
    """float32 (examples, at most `SKETCH_WIDTH`): a projection of each unaugmented vector."""


class ClassEntry:
    """With a stored `summary`, the descriptors are transformed only once the class is searched."""

    def __init__(
        self,
        channel: Channel,
        metric: Metric,
        taught_class: TaughtClass,
        links: GraphLinks | None = None,
        summary: ClassSummary | None = None,
    ) -> None:
        self._channel, self._metric, self._class, self.links = channel, metric, taught_class, links
        self.examples = taught_class.filter_examples(channel.name)
        self.value_count = sum(example.descriptors[channel.name].size for example in self.examples)
        # Links are validated when the index is built, and that must happen on opening.
        self.summary = summary if summary and links is None else self._compute_summary()

    @property
    def row_count(self) -> int:
        return self.value_count // self.examples[0].descriptors[self._channel.name].shape[-1]

    @cached_property
    def index(self) -> ClassIndex:
        rows = self._class.stack_descriptors(self._channel.name)
        assert rows is not None
        return ClassIndex(self._metric.transform(self._channel, rows), self.links)

    def locate_examples(self) -> np.ndarray:
        """Return the first row of each of `examples` in `index`."""
        shapes = [example.descriptors[self._channel.name].shape for example in self.examples]
        return np.cumsum([0, *(shape[0] * shape[1] for shape in shapes[:-1])])

    def _compute_summary(self) -> ClassSummary:
        vectors = self.index.vectors
        originals = (
            vectors[:0] if self._channel.kind == "local" else vectors[self.locate_examples()]
        )
        return ClassSummary(unit(vectors.mean(axis=0)), compute_sketches(originals))


def compute_sketches(vectors: np.ndarray) -> np.ndarray:
    """Project `vectors` (N, D) to at most `SKETCH_WIDTH` dimensions."""
    width = vectors.shape[1]
    if width <= SKETCH_WIDTH:
        return vectors
    return vectors @ make_random_projection(width, SKETCH_WIDTH)


@cache
def make_random_projection(width: int, count: int) -> np.ndarray:
    """Return a fixed Gaussian projection (width, count), which preserves distances on average."""
    return np.random.default_rng(width).standard_normal((width, count), np.float32) / count**0.5
