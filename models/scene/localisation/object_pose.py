"""The values that pose estimation adds to a result."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..geometry import Vector

Quaternion = tuple[float, float, float, float]


@dataclass(frozen=True)
class Symmetry:
    """A rotation of the object that the frame cannot detect, in the object's axes."""

    axis: Vector
    point_m: Vector
    """A point on the axis."""
    order: int | None
    """The rotation is by multiples of 360 / `order` degrees; None means by any angle."""


@dataclass(frozen=True, eq=False)
class ObjectPose:
    """Maps the object's axes to the result's `reference`: `rotation @ point + translation_m`."""

    rotation: tuple[Vector, Vector, Vector]
    """By rows."""
    translation_m: Vector
    quaternion_xyzw: Quaternion
    score: float
    """From 0 to 1: how well the posed model agrees with the observed depth and free space."""
    symmetries: tuple[Symmetry, ...]
    """The rotations that neither shape nor appearance resolves in this frame."""
    to_camera: np.ndarray = field(repr=False)
    """The homogeneous transform from the object's axes to the camera's, (4, 4)."""
    model_points_m: np.ndarray = field(repr=False)
    """The model's surface in the object's axes, (N, 3), for drawing."""


@dataclass(frozen=True)
class Pick:
    """When and where a robot can pick an object. Other objects are identified by their `order`."""

    order: int
    """From 1. An object comes after all that lie on it; otherwise the highest is first."""
    rests_on: tuple[int, ...] = ()
    covered_by: tuple[int, ...] = ()
    kind: Literal["grasp", "suction"] | None = None
    """None where there is neither a taught grasp with a pose, nor a flat uncovered patch."""
    position_m: Vector | None = None
    quaternion_xyzw: Quaternion | None = None
    """The tool's axes in `reference`. For suction, z points into the surface."""
    clearance_m: float | None = None
    """For suction: the radius of the flat, uncovered disc round `position_m`, up to 30 mm."""
