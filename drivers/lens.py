"""Camera geometry: the ray that each depth pixel looks along."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache

import cv2
import numpy as np

from .errors import InputError


@dataclass(frozen=True)
class Lens:
    """Intrinsics in pixels of the depth grid.

    `cx` and `cy` are None where unknown, as in most crops. `distortion` is in OpenCV's order
    (k1, k2, p1, p2, ...). `measured_rays`, float32 (H, W, 2), holds x/z and y/z from a camera's
    own calibration and overrides the formula; the other fields then describe it roughly.
    """

    fx: float
    fy: float
    cx: float | None = None
    cy: float | None = None
    distortion: tuple[float, ...] = ()
    measured_rays: np.ndarray | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name, focal_px in (("fx", self.fx), ("fy", self.fy)):
            if not 1 <= focal_px <= 1e6:
                raise InputError(f"{name} must be a focal length in pixels, not {focal_px}")
        if (self.cx is None) != (self.cy is None):
            raise InputError("cx and cy must be given together")
        for name, centre_px in (("cx", self.cx), ("cy", self.cy)):
            if centre_px is not None and not abs(centre_px) <= 1e6:
                raise InputError(f"{name} must be a position in pixels, not {centre_px}")
        if len(self.distortion) not in (0, 4, 5, 8, 12, 14):
            raise InputError(
                f"distortion needs 4, 5, 8, 12 or 14 coefficients, not {len(self.distortion)}"
            )
        if not all(map(math.isfinite, self.distortion)):
            raise InputError(f"distortion must be finite, not {self.distortion}")
        if any(self.distortion) and self.cx is None:
            raise InputError("distortion needs the principal point: give cx and cy too")
        if self.measured_rays is not None and not np.isfinite(self.measured_rays).all():
            raise InputError("the lens's rays must be finite")

    @property
    def has_centre(self) -> bool:
        """Whether the direction of rays is known, so that positions can be measured."""
        return self.cx is not None or self.measured_rays is not None

    @property
    def is_pinhole(self) -> bool:
        return self.measured_rays is None and not any(self.distortion)

    def rays(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return x/z and y/z per pixel, read-only float32 (H, W, 2).

        Without a principal point the grid's centre is used: valid for sizes, not for positions.
        """
        if self.measured_rays is not None:
            return self.measured_rays
        return _compute_rays(self, shape[0], shape[1])

    def rays_at(self, shape: tuple[int, ...], pixels: np.ndarray) -> np.ndarray:
        """Return the rays (N, 2) of whole pixels (N, 2), column then row, on a grid of `shape`."""
        if self.measured_rays is not None:
            return self.measured_rays[pixels[:, 1], pixels[:, 0]].astype(float)
        cx = (shape[1] - 1) / 2 if self.cx is None else self.cx
        cy = (shape[0] - 1) / 2 if self.cy is None else self.cy
        rays = (pixels - np.array([cx, cy])) / (self.fx, self.fy)
        if not any(self.distortion):
            return rays
        # OpenCV's default five iterations leave pixels of error in an SR4000's corners.
        return cv2.undistortPoints(
            rays[:, None],
            np.eye(3),
            np.array(self.distortion),
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-7),
        )[:, 0]

    def cropped(self, box: tuple[int, int, int, int]) -> "Lens":
        """Return the lens of the part of the grid inside `box`."""
        left, top, right, bottom = box
        rays = self.measured_rays
        return replace(
            self,
            cx=None if self.cx is None else self.cx - left,
            cy=None if self.cy is None else self.cy - top,
            measured_rays=None if rays is None else rays[top:bottom, left:right],
        )


@lru_cache(maxsize=8)
def _compute_rays(lens: Lens, height: int, width: int) -> np.ndarray:
    pixels = np.indices((height, width))[::-1].reshape(2, -1).T
    rays = lens.rays_at((height, width), pixels).reshape(height, width, 2)
    rays = np.ascontiguousarray(rays, np.float32)
    rays.flags.writeable = False
    return rays
