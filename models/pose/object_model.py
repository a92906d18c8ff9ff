"""All that pose estimation knows about one class."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from ..mesh.views import sample_directions
from ..scene.geometry import compute_level_axes
from .appearance import Appearance
from .surface import Surface

_VIEWPOINT_COUNT, _ROLL_COUNT = 60, 12
"""Start rotations about 27 degrees apart: well inside the basin of convergence of ICP."""
_EQUIVALENT_START_DEG = 12

TYPICAL_UP = np.array([0, -0.8, -0.6])
"""In the camera's axes: within 53 degrees of up for any camera from level to overhead."""


def sample_rotations() -> np.ndarray:
    """Return rotations (720, 3, 3) from camera to object that cover SO(3) evenly."""
    views = np.array([compute_level_axes(axis).T for axis in sample_directions(_VIEWPOINT_COUNT)])
    rolls = Rotation.from_euler("z", np.arange(_ROLL_COUNT)[:, None] * 2 * np.pi / _ROLL_COUNT)
    return (views[:, None] @ rolls.as_matrix()).reshape(-1, 3, 3)


START_ROTATIONS = sample_rotations()


@dataclass(frozen=True, eq=False)
class ObjectModel:
    surface: Surface
    appearance: Appearance | None
    symmetries: np.ndarray
    """Transforms (S, 4, 4) that map the shape nearly onto itself; the first is the identity."""
    is_complete: bool
    """Whether the surface comes from a mesh, and so has no unobserved side."""
    axes_id: str
    """Changes whenever the object's axes do."""
    taught_ups: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    """`TYPICAL_UP` of each real view in the object's axes, (V, 3): how it was seen to stand."""

    @cached_property
    def probe_points_m(self) -> np.ndarray:
        """A small uniform sample of the surface, (N, 3)."""
        return self.surface.points_m[:128].astype(float)

    @cached_property
    def start_rotations(self) -> np.ndarray:
        """The `START_ROTATIONS` (K, 3, 3) that differ by more than a symmetry of the shape."""
        symmetries = Rotation.from_matrix(self.symmetries[:, :3, :3])
        quaternions = Rotation.from_matrix(START_ROTATIONS).as_quat()
        min_cosine = np.cos(np.radians(_EQUIVALENT_START_DEG) / 2)
        is_remaining, indices = np.ones(len(quaternions), bool), []
        for index in np.random.default_rng(0).permutation(len(quaternions)):
            if is_remaining[index]:
                indices.append(index)
                if len(self.symmetries) > 1:
                    equivalents = (symmetries * Rotation.from_quat(quaternions[index])).as_quat()
                    is_remaining &= np.abs(quaternions @ equivalents.T).max(axis=1) < min_cosine
        return START_ROTATIONS[indices]

    @cached_property
    def visible_centroids_m(self) -> np.ndarray:
        """The centroid (K, 3) of the surface that faces each of `start_rotations`."""
        points_m, normals = self.surface.points_m[:500], self.surface.normals[:500]
        areas = np.maximum(-self.start_rotations[:, :, 2] @ normals.T, 1e-6)
        return areas @ points_m / areas.sum(axis=1, keepdims=True)
