"""Fit a camera's pose to corresponding points."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from ....drivers import InputError
from ..geometry import Pose

_MIN_SPREAD_M = 0.005
_MIN_SPREAD_RATIO = 0.03
"""Points whose second principal deviation is below either limit count as collinear."""
_MAX_SCALE_RATIO = 1.25
"""No depth camera has a larger scale error; every pair of units differs by more."""
_MIN_MIRROR_RESIDUAL_M = 0.01
_MIN_MIRROR_RESIDUAL_RATIO = 4
"""Nearly coplanar points fit their mirror image too, so a mirrored fit must be clearly better."""


@dataclass(frozen=True, eq=False)
class PoseFit:
    pose: Pose
    errors_m: np.ndarray
    """The distance between each transformed camera point and its corresponding point, (N,)."""

    @property
    def residual_m(self) -> float:
        """The root mean square of `errors_m`."""
        return float(np.sqrt(np.mean(self.errors_m**2)))


def fit_pose(pairs: np.ndarray, name: str = "world") -> PoseFit:
    """Fit a rigid transform to `pairs`, (N, 6): camera x, y, z then the user's, in metres.

    Uses the Kabsch algorithm. Raise `InputError` for points that do not determine a pose, or that
    no rigid transform explains (different units, a mirrored axis).
    """
    pairs = np.asarray(pairs, float).reshape(-1, 6)
    if len(pairs) < 3:
        raise InputError(f"a pose needs at least 3 point pairs, not {len(pairs)}")
    if not (np.abs(pairs) < 1e9).all():
        raise InputError("every coordinate must be a finite number")
    centre = pairs.mean(axis=0)
    camera_points, user_points = np.hsplit(pairs - centre, 2)
    _check_spread(camera_points, user_points)
    rotation = Rotation.align_vectors(user_points, camera_points)[0].as_matrix()
    errors_m = np.linalg.norm(camera_points @ rotation.T - user_points, axis=1)
    fit = PoseFit(Pose(rotation, centre[3:] - rotation @ centre[:3], name), errors_m)
    mirror_residual_m = Rotation.align_vectors(-user_points, camera_points)[1] / len(pairs) ** 0.5
    if fit.residual_m > max(_MIN_MIRROR_RESIDUAL_RATIO * mirror_residual_m, _MIN_MIRROR_RESIDUAL_M):
        raise InputError(
            "the points fit only as mirror images: your frame must be right-handed, "
            "so negate one axis or swap two columns"
        )
    return fit


def _check_spread(camera_points: np.ndarray, user_points: np.ndarray) -> None:
    """Raise `InputError` if the centred point sets (N, 3) differ in scale or are collinear."""
    ratio = np.linalg.norm(user_points) / (np.linalg.norm(camera_points) or math.nan)
    if ratio > 0 and not 1 / _MAX_SCALE_RATIO < ratio < _MAX_SCALE_RATIO:
        raise InputError(
            f"your points are spread {ratio:.3g} times as widely as the camera's: "
            "check their units, and that each line holds one pair"
        )
    for owner, points in (("the camera's", camera_points), ("your", user_points)):
        first_m, second_m, _ = np.linalg.svd(points, compute_uv=False) / len(points) ** 0.5
        if second_m < max(_MIN_SPREAD_M, _MIN_SPREAD_RATIO * first_m):
            raise InputError(
                f"{owner} points lie on one line or spot, which leaves the rotation undetermined: "
                "spread them over the working area"
            )
