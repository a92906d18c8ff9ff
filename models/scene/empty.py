"""The background model of a fixed camera: its depth with no objects in view."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from ...drivers import Frame, InputError
from ..preprocessing.depth import repair_depth

MAX_FRAME_COUNT = 30


@dataclass(frozen=True, eq=False)
class EmptyScene:
    nearest_m: np.ndarray
    """The background's nearest depth at each pixel, float32 (H, W); inf where it has none."""

    @classmethod
    def of(cls, frames: Iterable[Frame]) -> "EmptyScene":
        """Return the lower quartile of the depth of up to `MAX_FRAME_COUNT` frames."""
        depths = [repair_depth(frame).depth_m for frame in islice(frames, MAX_FRAME_COUNT)]
        if not any(depth.any() for depth in depths):
            raise InputError("the empty scene has no frame with valid depth")
        if len({depth.shape for depth in depths}) > 1:
            raise InputError("the empty scene's frames differ in size")
        stack = np.stack(depths)
        stack[stack == 0] = np.inf
        stack.sort(axis=0)
        # Edges jitter by a pixel between frames. Erosion turns inf into the largest float.
        nearest_m = cv2.erode(stack[len(stack) // 4], np.ones((3, 3), np.uint8))
        return cls(np.where(nearest_m < 1e4, nearest_m, np.float32(np.inf)))

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.save(file, self.nearest_m)

    @classmethod
    def load(cls, path: Path) -> "EmptyScene":
        try:
            with path.open("rb") as file:
                nearest_m = np.lib.format.read_array(file)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read the empty scene {path}: {error}") from None
        if nearest_m.ndim != 2 or nearest_m.dtype != np.float32:
            raise InputError(f"{path} is not a snapshot of an empty scene")
        return cls(nearest_m)
