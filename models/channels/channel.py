"""What a channel is: one way to turn a view into descriptors, and how to compare those."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import numpy as np

from ..augmentation import Augmentation
from ..view import View

Codebook = Mapping[str, np.ndarray]
"""What a channel learned from the taught examples; empty for most."""

Head = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]
"""From vectors (N, D), their classes (N,) and the class count to weights (C, D) and biases (C,)."""

CODEBOOK_EXAMPLES = 32

ROLLS = (Augmentation(roll_deg=-14), Augmentation(roll_deg=14))


class Sight(IntEnum):
    """A frame's modality. Each level includes the ones below it."""

    DEPTH = 0
    GREY = 1
    COLOUR = 2

    @classmethod
    def of(cls, view: View) -> "Sight":
        if not view.has_image:
            return cls.DEPTH
        return cls.COLOUR if view.cutout.image_kind == "colour" else cls.GREY


@dataclass(frozen=True)
class Channel:
    name: str
    describe: Callable[[View, Codebook], np.ndarray]
    """Returns descriptors (N, D), or none (0, D) where this view cannot be described."""
    kind: Literal["local", "whole", "measure"]
    """`local`: many descriptors of parts, matched by NBNN. `whole`: one vector, compared by angle.
    `measure`: one vector of logarithms of physical amounts, compared with a class's range."""
    needs: Sight = Sight.DEPTH
    version: int = 1
    """Raise it when the descriptors change: models then describe their examples again."""
    variations: tuple[Augmentation, ...] = ()
    """The augmentations in which each example is also taught."""
    weight: float = 1.0
    """Its prior weight in the fusion, which cross-validation adjusts."""
    typical: float = 0.3
    """The squared distance between two views of one object."""
    novelty_weight: float = 1.0
    """Its weight in the novelty score. It is fixed, because no unknown object is ever taught."""
    learn: Callable[[Sequence[View]], Codebook] | None = None
    head: Head | None = None
    """A linear classifier that scores the classes of a `whole` channel in place of their means."""
    network: str | None = None
    """The network input that it uses, if any. Channels with the same one share a forward pass."""
    is_centred: bool = False
    """Whether descriptors have zero mean over objects in general. The metric then moves the origin
    towards the mean of the taught classes, which removes what all of them have in common."""

    def codebook(self, views: Sequence[View]) -> Codebook:
        """Learn from those of `views` that have the modality that the channel needs."""
        usable = [view for view in views if Sight.of(view) >= self.needs]
        return self.learn(usable) if self.learn and usable else {}

    def descriptors(self, view: View, codebook: Codebook) -> np.ndarray | None:
        """Return float32 (N, D), or None where the view lacks what the channel needs."""
        if Sight.of(view) < self.needs or (self.learn and not codebook):
            return None
        descriptors = self.describe(view, codebook)
        return descriptors.astype(np.float32, copy=False) if len(descriptors) else None

    def compute_augmented_descriptors(self, view: View, codebook: Codebook) -> np.ndarray | None:
        """Return what a model stores of an example: float16 (1 + variations, N, D).

        A network channel on depth is augmented only for examples without an image, where it is the
        main channel. For the others, that would double the time to teach.
        """
        original = self.descriptors(view, codebook)
        if original is None:
            return None
        is_secondary = self.network and self.needs == Sight.DEPTH and view.has_image
        stack = [original]
        for augmentation in () if is_secondary else self.variations:
            augmented = self.descriptors(view.apply_augmentation(augmentation), codebook)
            stack.append(original if augmented is None else np.resize(augmented, original.shape))
        return np.array(stack, np.float16)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale along the last axis to length one; zeros stay zeros."""
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    return vectors / (lengths[..., None] + np.float32(1e-9))


def sample_indices(count: int, budget: int) -> np.ndarray:
    """Return at most `budget` of the indices below `count`, evenly spaced."""
    sample_count = min(count, budget)
    return (2 * np.arange(sample_count) + 1) * count // max(2 * sample_count, 1)
