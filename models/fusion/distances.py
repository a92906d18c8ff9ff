"""The input of a fusion, and the interface of a fitted one."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import log_softmax

from ..channels import Channel


class DistanceTensor(NamedTuple):
    """The distances of N views to C classes in F channels."""

    channels: Sequence[Channel]
    class_ids: np.ndarray
    """(C,)"""
    distances: np.ndarray
    """(N, F, 2, C): to the nearest descriptors and to the centre; NaN where a side has none."""
    counts: np.ndarray
    """(N, F): the number of descriptors that each view was searched with."""

    @classmethod
    def create_empty(
        cls, channels: Sequence[Channel], class_ids: np.ndarray, view_count: int = 1
    ) -> "DistanceTensor":
        distances = np.full((view_count, len(channels), 2, len(class_ids)), np.nan, np.float32)
        return cls(channels, class_ids, distances, np.zeros((view_count, len(channels))))

    def select_views(self, rows: np.ndarray) -> "DistanceTensor":
        return self._replace(distances=self.distances[rows], counts=self.counts[rows])

    def select_channels(self, channels: Sequence[Channel]) -> "DistanceTensor":
        indices = [self.channels.index(channel) for channel in channels]
        return DistanceTensor(
            channels, self.class_ids, self.distances[:, indices], self.counts[:, indices]
        )

    def get_class_distances(self, class_indices: np.ndarray) -> np.ndarray:
        """Return each view's distances (N, F, 2) to the class given for it."""
        return self.distances[np.arange(len(class_indices)), :, :, class_indices]


class FusionModel(Protocol):
    """A fitted fusion. Each is a named tuple of arrays, which is how it is stored."""

    def compute_logits(self, tensor: DistanceTensor) -> np.ndarray:
        """Return (N, C), whose softmax is the classes' probabilities."""
        ...

    def get_channel_weights(self) -> np.ndarray:
        """Return each channel's fraction of the decision, (F,)."""
        ...

    def _asdict(self) -> dict[str, np.ndarray]: ...


def compute_sample_weights(truth: np.ndarray) -> np.ndarray:
    """Return a weight for each view, one on average, that keeps large classes from dominating."""
    weights = np.bincount(truth)[truth] ** -0.5
    return weights / weights.mean() if len(truth) else weights


def compute_softmax_loss(logits: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean cross-entropy of `logits` (N, C), weighted to balance the classes."""
    losses = -log_softmax(logits, axis=1)[np.arange(len(truth)), truth]
    return float(compute_sample_weights(truth) @ losses / len(truth))
