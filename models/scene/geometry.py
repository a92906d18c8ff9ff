"""Rigid transforms between frames of reference, and axis-aligned volumes."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...drivers import InputError

Vector = tuple[float, float, float]

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
_ORTHONORMALITY_TOLERANCE = 2e-3
"""Accepts a rotation matrix typed with three decimals."""


def to_vector(values: np.ndarray) -> Vector:
    x, y, z = values.tolist()
    return x, y, z


def compute_level_axes(up: np.ndarray) -> np.ndarray:
    """Return a right-handed orthonormal basis as rows (3, 3), of which the last is `up`."""
    x, y, z = up.tolist()
    if abs(x) > 0.9:
        norm = math.hypot(x, z)
        first, second = (-x * y / norm, norm, -y * z / norm), (-z / norm, 0.0, x / norm)
    else:
        norm = math.hypot(y, z)
        first, second = (norm, -x * y / norm, -x * z / norm), (0.0, z / norm, -y / norm)
    return np.array([first, second, (x, y, z)])


@dataclass(frozen=True, eq=False)
class Pose:
    """A rigid transform into the frame called `name`: `rotation @ point + translation_m`.

    A camera's pose maps camera points to the user's frame; an object's pose maps object points.
    """

    rotation: np.ndarray
    translation_m: np.ndarray
    name: str = "world"

    def __post_init__(self) -> None:
        try:
            rotation = np.array(self.rotation, float).reshape(3, 3)
            translation_m = np.array(self.translation_m, float).reshape(3)
        except (TypeError, ValueError):
            raise InputError("a pose needs a 3x3 rotation and 3 numbers in translation_m") from None
        if not np.isfinite(translation_m).all():
            raise InputError("the pose's translation_m must be finite")
        deviation = np.abs(rotation @ rotation.T - np.eye(3)).max()
        if not deviation <= _ORTHONORMALITY_TOLERANCE or np.linalg.det(rotation) < 0:
            raise InputError("the pose's rotation must be orthonormal and right-handed")
        if not isinstance(self.name, str) or not self.name.strip() or not self.name.isprintable():
            raise InputError(f"the pose's name must be one line of text, not {self.name!r}")
        object.__setattr__(self, "rotation", rotation)
        object.__setattr__(self, "translation_m", translation_m)

    def apply(self, points_m: np.ndarray) -> np.ndarray:
        """Return points (..., 3) in the frame called `name`."""
        return points_m @ self.rotation.T + self.translation_m

    def rotate(self, directions: np.ndarray) -> np.ndarray:
        """Return directions (..., 3) in the frame called `name`."""
        return directions @ self.rotation.T

    def to_matrix(self) -> np.ndarray:
        """Return the homogeneous transform, (4, 4)."""
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self.rotation, self.translation_m
        return matrix

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, name: str = "world") -> "Pose":
        """Build from a homogeneous transform, (4, 4)."""
        return cls(matrix[:3, :3], matrix[:3, 3], name)

    def fields(self) -> dict[str, object]:
        """Return the JSON object that `save` writes."""
        rotation, translation_m = self.rotation.tolist(), self.translation_m.tolist()
        return {"name": self.name, "rotation": rotation, "translation_m": translation_m}

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(json.dumps(self.fields(), indent=2) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Pose":
        """Read the JSON file that `save` and `rangesight calibrate` write."""
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise InputError(f"cannot read the pose {path}: {error.strerror}") from None
        return cls.from_json(data, str(path))

    @classmethod
    def from_json(cls, data: str | bytes, source_name: str, default_name: str = "world") -> "Pose":
        """Parse `translation_m` with `rotation` or `quaternion_xyzw`, and an optional `name`.

        Raise `InputError` with `source_name` in the message.
        """
        try:
            fields = json.loads(data)
            rotation = fields.get("rotation") or convert_quaternion(fields["quaternion_xyzw"])
            return cls(rotation, fields["translation_m"], fields.get("name", default_name))
        except InputError as error:
            raise InputError(f"{source_name}: {error}") from None
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            raise InputError(
                f"{source_name} must be JSON with translation_m, and rotation or quaternion_xyzw"
            ) from None


def convert_quaternion(quaternion_xyzw: tuple[float, float, float, float]) -> np.ndarray:
    """Return the rotation matrix (3, 3) of a unit quaternion. Raise `InputError` for any other."""
    from scipy.spatial.transform import Rotation

    norm = np.linalg.norm(quaternion_xyzw)
    if not abs(norm - 1) <= 5 * _ORTHONORMALITY_TOLERANCE:
        raise InputError(f"quaternion_xyzw has length {norm:.3g}; expected 1")
    return Rotation.from_quat(quaternion_xyzw).as_matrix()


@dataclass(frozen=True)
class Volume:
    """A box along the axes of the user's frame, or of the camera's where there is no pose."""

    min_m: Vector
    max_m: Vector

    def __post_init__(self) -> None:
        sized = len(self.min_m) == len(self.max_m) == 3
        if not sized or not all(a < b for a, b in zip(self.min_m, self.max_m, strict=True)):
            raise InputError(
                f"a volume's min_m {list(self.min_m)} must be below its max_m {list(self.max_m)} "
                "in each of x, y and z"
            )

    def contains(self, points_m: np.ndarray | Vector) -> np.ndarray:
        """Return which of the points (..., 3) lie inside."""
        points_m = np.asarray(points_m)
        inside = np.True_
        for axis, (low, high) in enumerate(zip(self.min_m, self.max_m, strict=True)):
            inside = inside & (points_m[..., axis] >= low) & (points_m[..., axis] <= high)
        return np.asarray(inside)
