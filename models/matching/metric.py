"""The space in which a channel's descriptors are compared, learned from the taught examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..channels.channel import Channel, sample_indices, unit
from ..results import NONE_OF_THESE
from .class_descriptors import TaughtClass

_LOCAL_WIDTH = 40
_MAX_NUISANCE_AXES = 96
_MAX_ROW_COUNT = 6000
_SHRINKAGE = 1.5
"""The isotropic variance that is added to the within-class covariance, over that one's mean."""
_PRIOR_VIEW_COUNT = 20
"""More isotropic variance, as from this many views. It matters while there are few examples."""
_PRIOR_CLASS_COUNT = 4
"""The origin of a centred channel counts as the mean of this many further classes."""
_EMPTY = np.empty((0, 0), np.float32)


class Metric(NamedTuple):
    """An empty one leaves descriptors unchanged."""

    axes: np.ndarray = _EMPTY
    """(K, D). Local descriptors are projected onto these; others are attenuated along them."""
    origin: np.ndarray = _EMPTY
    """(1, D), subtracted first."""
    head: np.ndarray = _EMPTY
    """A linear classifier's weights and bias for each of `head_class_ids`, (C, D + 1)."""
    head_class_ids: np.ndarray = np.empty(0, np.int64)

    def transform(self, channel: Channel, descriptors: np.ndarray) -> np.ndarray:
        if len(self.origin):
            descriptors = unit(descriptors - self.origin)
        if not len(self.axes):
            return descriptors
        projections = descriptors @ self.axes.T
        if channel.kind == "local":
            return projections
        return unit(descriptors - projections @ self.axes)


def fit_metric(channel: Channel, classes: Sequence[TaughtClass]) -> Metric:
    stacks = {c: rows for c in classes if (rows := c.stack_descriptors(channel.name)) is not None}
    if not stacks or channel.kind == "measure":
        return Metric()
    if channel.head is not None:
        labels = np.repeat(np.arange(len(stacks)), [len(rows) for rows in stacks.values()])
        weights, biases = channel.head(np.concatenate(list(stacks.values())), labels, len(stacks))
        head = np.column_stack([weights, biases]).astype(np.float32)
        return Metric(head=head, head_class_ids=np.array([c.id for c in stacks]))
    if channel.kind == "local":
        return Metric(compute_principal_axes(_sample_rows(list(stacks.values())), _LOCAL_WIDTH))
    named = [rows for c, rows in stacks.items() if c.label != NONE_OF_THESE]
    if not named:
        return Metric()
    means = [rows.mean(axis=0, keepdims=True) for rows in named]
    residuals = _sample_rows([rows - mean for rows, mean in zip(named, means, strict=True)])
    origin = np.sum(means, axis=0) / (len(means) + _PRIOR_CLASS_COUNT)
    axes = compute_nuisance_axes(residuals, channel.typical)
    return Metric(axes, origin if channel.is_centred else _EMPTY)


def compute_principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` principal components (count, D) of `rows` (N, D)."""
    centred = rows - rows.mean(axis=0)
    return np.ascontiguousarray(np.linalg.eigh(centred.T @ centred)[1].T[::-1][:count])


def compute_nuisance_axes(residuals: np.ndarray, typical: float) -> np.ndarray:
    """Return A (K, D) such that x - A'Ax whitens the within-class `residuals` (N, D).

    This is shrinkage LDA's whitening, with a randomised SVD (Halko et al. 2011). It attenuates only
    directions in which views of one class differ, so it remains valid for classes taught later.
    """
    row_count, width = residuals.shape
    rank = min(_MAX_NUISANCE_AXES, row_count, width)
    basis = residuals.T @ np.random.default_rng(0).standard_normal((row_count, rank), np.float32)
    basis = np.linalg.qr(residuals.T @ (residuals @ np.linalg.qr(basis)[0]))[0]
    projections = residuals @ basis
    energies, rotation = np.linalg.eigh(projections.T @ projections)
    floor = (_SHRINKAGE * np.square(residuals).sum() + _PRIOR_VIEW_COUNT * typical) / width
    gains = np.sqrt(floor / (floor + energies.clip(0)))
    return np.ascontiguousarray((basis @ rotation * np.sqrt(1 - gains)).T, np.float32)


def _sample_rows(stacks: list[np.ndarray]) -> np.ndarray:
    quota = max(_MAX_ROW_COUNT // len(stacks), 1)
    return np.concatenate([rows[sample_indices(len(rows), quota)] for rows in stacks])
