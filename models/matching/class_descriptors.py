"""The taught classes and their examples' descriptors, as a model holds them in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..channels import Sight


@dataclass(frozen=True, eq=False)
class Example:
    id: int
    group: str | None
    """The instance or recording that it belongs to."""
    sight: Sight
    descriptors: Mapping[str, np.ndarray]
    """By channel, (1 + augmentations, N, D). A channel that could not describe it is absent."""
    focal_px: float = 0.0
    """0 where it had no lens."""
    is_augmented: bool = True
    """False until the network channels' augmentations have been added in the background."""


@dataclass(frozen=True, eq=False)
class TaughtClass:
    id: int
    label: str
    examples: tuple[Example, ...]
    """In the order taught, which for a video is the order in time."""

    @cached_property
    def sight(self) -> Sight:
        return max(example.sight for example in self.examples)

    def has_descriptors(self, channel_name: str) -> bool:
        return any(channel_name in example.descriptors for example in self.examples)

    def filter_examples(self, channel_name: str) -> list[Example]:
        """Return the examples that have descriptors in a channel."""
        return [example for example in self.examples if channel_name in example.descriptors]

    def stack_descriptors(self, channel_name: str) -> np.ndarray | None:
        """Return all its descriptors in one channel, float32 (N, D), example by example."""
        stacks = [e.descriptors[channel_name] for e in self.filter_examples(channel_name)]
        if not stacks:
            return None
        return np.concatenate([s.reshape(-1, s.shape[-1]) for s in stacks], dtype=np.float32)
