"""Nearest-neighbour search among the descriptors of one class in one channel."""

import numpy as np

from .hnsw_graph import GraphLinks, assemble_graph

HNSW_MIN_VECTOR_COUNT = {"local": 6000, "whole": 1000}
"""By kind of channel. Below this, a graph saves too little time to justify its copy of the vectors.
A `local` channel has many queries per view, which share one pass over the matrix."""
_MAX_BLOCK_VALUES = 1 << 20
_MAX_SERIAL_BLAS_VALUES = 400_000
"""OpenBLAS runs a larger matrix-vector product on its thread pool, which then spins on the cores
that the next forward pass needs."""

Rows = np.ndarray | slice


class ClassIndex:
    """Immutable vectors (N, D), searched through the HNSW graph `links` or else exactly."""

    def __init__(self, vectors: np.ndarray, links: GraphLinks | None = None) -> None:
        self.vectors, self.links = np.ascontiguousarray(vectors, np.float32), links
        self._half_norms = np.einsum("ij,ij->i", self.vectors, self.vectors) / 2
        self._graph = links and assemble_graph(self.vectors, links)

    def __len__(self) -> int:
        return len(self.vectors)

    def search_nearest(self, queries: np.ndarray) -> np.ndarray:
        """Return the squared distance from each of `queries` (Q, D) to its nearest vector."""
        if self._graph is not None:
            width = self.vectors.shape[1]
            # hnswlib would return a wrong answer instead of raising.
            if queries.shape[1] != width or not np.isfinite(queries).all():
                raise ValueError(f"queries must be finite and {width} wide")
            return self._graph.knn_query(queries, k=1, num_threads=1)[1][:, 0]
        step = max(_MAX_BLOCK_VALUES // len(self), 1)
        if len(queries) > step:
            starts = range(0, len(queries), step)
            return np.concatenate([self.search_nearest(queries[i : i + step]) for i in starts])
        norms = np.einsum("ij,ij->i", queries, queries)
        return np.maximum(norms - 2 * self._compute_scores(queries).max(axis=1), 0)

    def compute_distances(self, queries: np.ndarray, rows: Rows = np.s_[:]) -> np.ndarray:
        """Return the squared distances (Q, N) to the vectors in `rows`."""
        norms = np.einsum("ij,ij->i", queries, queries)
        return np.maximum(norms[:, None] - 2 * self._compute_scores(queries, rows), 0)

    def _compute_scores(self, queries: np.ndarray, rows: Rows = np.s_[:]) -> np.ndarray:
        scores = _compute_dot_products(queries, self.vectors[rows])
        scores -= self._half_norms[rows]
        return scores


def _compute_dot_products(queries: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return (Q, N) for `queries` (Q, D) and `vectors` (N, D)."""
    if len(queries) > 1 or vectors.size <= _MAX_SERIAL_BLAS_VALUES:
        return queries @ vectors.T
    step = max(_MAX_SERIAL_BLAS_VALUES // vectors.shape[1], 1)
    return np.hstack([queries @ vectors[i : i + step].T for i in range(0, len(vectors), step)])
