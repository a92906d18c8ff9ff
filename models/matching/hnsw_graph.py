"""HNSW graphs (Malkov and Yashunin 2018) as plain arrays that are safe to load from any file.

hnswlib follows links without checking them, so loading its own format from an untrusted file can
crash the process. Only the links are stored here, and each is validated before hnswlib sees it.
"""

from typing import Any, NamedTuple

import hnswlib
import numpy as np

_HNSW_M = 12
_HNSW_EF_CONSTRUCTION = 60
_HNSW_EF_SEARCH = 32
_MAX_LEVEL = 32


class GraphLinks(NamedTuple):
    """A graph without its vectors. Each row of links is a neighbour count, then the neighbours."""

    levels: np.ndarray
    """int32 (N,): the highest layer of each node."""
    base_links: np.ndarray
    """uint32 (N, 1 + 2 M): layer 0."""
    upper_links: np.ndarray
    """uint32 (levels.sum(), 1 + M): node by node, from layer 1 up."""


def build_links(vectors: np.ndarray) -> GraphLinks:
    """Build the graph of float32 `vectors` (N, D), deterministically."""
    graph = _create_graph(vectors)
    graph.add_items(np.ascontiguousarray(vectors), num_threads=1)
    state = _get_state(graph)
    nodes = state["data_level0"].view(np.uint32).reshape(len(vectors), -1)
    return GraphLinks(
        state["element_levels"].astype(np.int32),
        nodes[:, : 1 + 2 * _HNSW_M].copy(),
        state["link_lists"].view(np.uint32).reshape(-1, 1 + _HNSW_M).copy(),
    )


def assemble_graph(vectors: np.ndarray, links: GraphLinks) -> hnswlib.Index:
    """Return a searchable graph. Raises `ValueError` unless `links` is a graph of N nodes."""
    node_count = len(vectors)
    _validate_links(links, node_count)
    labels = np.arange(node_count, dtype=np.uint64)
    nodes = np.hstack(
        [
            links.base_links,
            np.ascontiguousarray(vectors, np.float32).view(np.uint32),
            labels[:, None].view(np.uint32),
        ]
    )
    state = _get_state(_create_graph(vectors))
    if nodes[0].nbytes != state["size_data_per_element"]:
        raise ValueError("this version of hnswlib has an unsupported memory layout")
    state |= {
        "cur_element_count": node_count,
        "ep_added": True,
        "enterpoint_node": int(links.levels.argmax()),
        "max_level": int(links.levels.max()),
        "ef": _HNSW_EF_SEARCH,
        "label_lookup_external": labels,
        "label_lookup_internal": labels.astype(np.uint32),
        "element_levels": links.levels,
        "data_level0": nodes.ravel().view(np.int8),
        "link_lists": links.upper_links.ravel().view(np.int8),
    }
    return hnswlib.Index(state)


def _create_graph(vectors: np.ndarray) -> hnswlib.Index:
    graph = hnswlib.Index("l2", vectors.shape[1])
    graph.init_index(len(vectors), M=_HNSW_M, ef_construction=_HNSW_EF_CONSTRUCTION, random_seed=0)
    return graph


def _get_state(graph: Any) -> dict[str, Any]:
    """Return hnswlib's parameters and arrays, which its constructor also accepts."""
    return graph.__getstate__()[0]


def _validate_links(links: GraphLinks, node_count: int) -> None:
    levels = links.levels
    if (levels.dtype, levels.shape) != (np.int32, (node_count,)) or not (
        levels.min() >= 0 and levels.max() <= _MAX_LEVEL
    ):
        raise ValueError(f"graph levels must be {node_count} int32 from 0 to {_MAX_LEVEL}")
    upper_layers = np.nonzero(np.arange(_MAX_LEVEL) < levels[:, None])[1] + 1
    for rows, layers, max_degree in (
        (links.base_links, np.zeros(node_count), 2 * _HNSW_M),
        (links.upper_links, upper_layers, _HNSW_M),
    ):
        if (rows.dtype, rows.shape) != (np.uint32, (len(layers), 1 + max_degree)):
            raise ValueError(f"graph links are {rows.dtype} {rows.shape}; expected uint32 rows")
        degrees, neighbours = rows[:, :1], rows[:, 1:]
        if (degrees > max_degree).any() or (neighbours >= node_count).any():
            raise ValueError(f"a graph link exceeds {max_degree} neighbours or {node_count} nodes")
        if ((levels[neighbours] < layers[:, None]) & (np.arange(max_degree) < degrees)).any():
            raise ValueError("a graph link points to a node that is not in its layer")
