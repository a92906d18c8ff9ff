"""The HNSW graphs of a model's large classes: building them, and storing them in its file.

A graph is approximate, so it changes close answers. It therefore comes into use only with a new
revision, in the transaction that stores it, and a reopened model gives the same answers.
"""

from collections.abc import Sequence

from ..fitting.fitted_parameters import compute_class_digest
from ..matching.class_descriptors import TaughtClass
from ..matching.hnsw_graph import GraphLinks, build_links
from ..progress import Progress
from ..snapshot import Graphs, ModelSnapshot
from .database import ModelDatabase

_VERSION = 1


def build_missing_graphs(snapshot: ModelSnapshot, progress: Progress) -> Graphs:
    """Return the snapshot's graphs, and one for each large class that has none."""
    graphs = {name: dict(snapshot.graphs.get(name, {})) for name in snapshot.indices}
    jobs = [
        (name, *job)
        for name, index in snapshot.indices.items()
        for job in index.list_unindexed_classes()
    ]
    for done, (name, class_id, vectors) in enumerate(jobs, 1):
        graphs[name][class_id] = build_links(vectors)
        progress("Indexing", done, len(jobs))
    return graphs


def select_valid_graphs(snapshot: ModelSnapshot, classes: Sequence[TaughtClass]) -> Graphs:
    """Return the snapshot's graphs of those of `classes` whose examples are unchanged."""
    examples = {c.id: c.examples for c in snapshot.classes}
    valid_ids = {c.id for c in classes if examples.get(c.id) == c.examples}
    return {
        name: {class_id: links for class_id, links in graphs.items() if class_id in valid_ids}
        for name, graphs in snapshot.graphs.items()
    }


def read_graphs(
    database: ModelDatabase, names: Sequence[str], classes: Sequence[TaughtClass], identity: str
) -> Graphs:
    """Return the stored graphs in the channels `names` for descriptors of `identity`."""
    owners = {owner for (owner,) in database.query("SELECT owner FROM caches WHERE owner < 0")}
    return {
        name: {
            c.id: GraphLinks(**arrays)
            for c in classes
            if -c.id in owners
            if (arrays := database.read_cache(-c.id, _get_key(name, c, identity)))
        }
        for name in names
    }


def write_graphs(database: ModelDatabase, snapshot: ModelSnapshot, identity: str) -> None:
    """Make the file's graphs those of `snapshot`."""
    sql = "SELECT owner, key FROM caches WHERE owner < 0 AND key GLOB 'graph *'"
    stored = set(database.query(sql))
    current = {
        (-c.id, _get_key(name, c, identity)): graphs[c.id]
        for name, graphs in snapshot.graphs.items()
        for c in snapshot.classes
        if c.id in graphs
    }
    for owner, key in stored - current.keys():
        database.query("DELETE FROM caches WHERE owner = ? AND key = ?", owner, key)
    for owner, key in current.keys() - stored:
        database.write_cache(owner, key, current[owner, key]._asdict())


def _get_key(name: str, taught_class: TaughtClass, identity: str) -> str:
    digest = compute_class_digest(taught_class)[:8].hex()
    return f"graph {name}:{_VERSION} {identity} {digest}"
