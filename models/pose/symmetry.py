"""Find the rotational symmetries of a shape, by registering it to itself."""

import numpy as np

from .hypotheses import build_transforms, select_distinct
from .icp import refine_hypotheses
from .object_model import START_ROTATIONS
from .surface import Surface

_MIN_SYMMETRY_FIT = 0.7
"""Low enough to include near symmetries, such as a mug's, which one view may not resolve."""
_MAX_SYMMETRY_COUNT = 96
_MIN_SEPARATION = 0.03
"""Of the diameter: about 7 degrees round a can."""


def find_symmetries(surface: Surface) -> np.ndarray:
    """Return transforms (S, 4, 4) that map `surface` nearly onto itself, the identity first."""
    points_m = surface.points_m[:256].astype(float)
    centre_m = surface.points_m.mean(axis=0, dtype=float)
    rotations = np.concatenate([np.eye(3)[None], START_ROTATIONS])
    transforms = build_transforms(rotations, centre_m, centre_m)
    scales_m = surface.diameter_m * np.array([0.2, 0.15, 0.1, 0.06, 0.04, 0.03, 0.03])
    fits = refine_hypotheses(surface, points_m[:96], transforms, scales_m, False)
    transforms[0], fits[0] = np.eye(4), np.inf
    is_symmetry = fits > _MIN_SYMMETRY_FIT
    transforms, fits = transforms[is_symmetry], fits[is_symmetry]
    min_distance_m = _MIN_SEPARATION * surface.diameter_m
    return transforms[
        select_distinct(transforms, fits, points_m[:12], min_distance_m, _MAX_SYMMETRY_COUNT)
    ]
