"""Class summaries, which are stored with the fit so that opening need not index every class."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..channels import Channel
from ..fitting.fitted_parameters import compute_class_digest
from ..matching.class_descriptors import TaughtClass
from ..matching.class_entry import SKETCH_WIDTH, ClassSummary
from ..snapshot import ModelSnapshot, Summaries


def encode_summaries(snapshot: ModelSnapshot) -> dict[str, np.ndarray]:
    """Return the arrays that hold the summaries of the `whole` channels of `snapshot`."""
    digests, arrays = _compute_digests(snapshot.classes), {}
    for name, index in snapshot.indices.items():
        if index.channel.kind == "whole" and (summaries := index.get_summaries()):
            rows = [(digests[class_id], len(s.sketches)) for class_id, s in summaries.items()]
            arrays |= {
                f"summary/{name}/classes": np.array(rows, np.int64),
                f"summary/{name}/centres": np.array([s.centre for s in summaries.values()]),
                f"summary/{name}/sketches": np.vstack([s.sketches for s in summaries.values()]),
            }
    return arrays


def decode_summaries(
    arrays: Mapping[str, np.ndarray], channels: Sequence[Channel], classes: Sequence[TaughtClass]
) -> Summaries:
    """Return the summaries of the classes whose examples are unchanged. Raises `ValueError`."""
    class_ids = {digest: class_id for class_id, digest in _compute_digests(classes).items()}
    summaries = {}
    for name in (c.name for c in channels if f"summary/{c.name}/classes" in arrays):
        rows, centres, sketches = (
            arrays[f"summary/{name}/{key}"] for key in ("classes", "centres", "sketches")
        )
        digests, counts = rows.T
        if (
            counts.min() < 1
            or sketches.shape != (counts.sum(), min(centres.shape[1], SKETCH_WIDTH))
            or centres.ndim != 2
            or not all(a.dtype == np.float32 and np.isfinite(a).all() for a in (centres, sketches))
        ):
            raise ValueError(f"the cached class summaries of {name} are invalid")
        parts = zip(
            digests.tolist(), centres, np.split(sketches, counts.cumsum()[:-1]), strict=True
        )
        summaries[name] = {
            class_ids[digest]: ClassSummary(*part) for digest, *part in parts if digest in class_ids
        }
    return summaries


def _compute_digests(classes: Sequence[TaughtClass]) -> dict[int, int]:
    """Return a 56-bit hash of each class's examples, by class id."""
    return {c.id: int.from_bytes(compute_class_digest(c)[:7]) for c in classes}
