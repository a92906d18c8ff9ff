"""The interface between the network channels and a pretrained vision transformer."""

from typing import Protocol

import numpy as np

GRID_SIZE = 8
"""Patches along each side of the input."""
PATCH_PX = 14
INPUT_PX = GRID_SIZE * PATCH_PX


class Backbone(Protocol):
    """A feature extractor. Any number of threads may use one at a time."""

    @property
    def identity(self) -> str:
        """Names the weights and their precision. Descriptors of two identities do not compare."""
        ...

    @property
    def multithreaded(self) -> "Backbone":
        """The same network on several cores, for a caller that has the machine to itself."""
        ...

    def compute_tokens(self, image: np.ndarray, patch_indices: np.ndarray) -> np.ndarray:
        """Return tokens (3, 1 + N, D) for a uint8 RGB image (INPUT_PX, INPUT_PX, 3).

        Only the patches at `patch_indices` (N,), counted row by row, enter the network, whose time
        is proportional to N. The first axis is the layer, from a middle one to the last. The class
        token precedes the patch tokens.
        """
        ...
