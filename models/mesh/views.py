"""Render a mesh as the frames that a depth camera would capture of it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...drivers import Frame, Lens
from ..scene.geometry import Pose, compute_level_axes
from .rasteriser import MeshRendering, render_mesh
from .triangle_mesh import Mesh

MESH_GROUP = "rendered from the mesh"
"""The group of the examples that were rendered from a class's mesh."""

_DISTANCE_RADII = 7.0
"""A typical working distance: 0.7 m for an object 20 cm across."""
_FILL_FRACTION = 0.8
_AMBIENT_LIGHT = 0.7
_BACKGROUND_LEVEL = 128
_TEACHING_VIEW_COUNT, _TEACHING_VIEW_SIDE_PX = 42, 160
"""Viewpoints about 30 degrees apart."""
_MIN_PIXEL_COUNT = 64
"""A sheet seen edge-on shows nothing to learn."""


class MeshView(NamedTuple):
    frame: Frame
    """With the object's mask, and a colour image only if the mesh has colours."""
    pose: Pose
    """From the mesh's axes to the camera's."""
    rendering: MeshRendering


def sample_directions(count: int) -> np.ndarray:
    """Return unit vectors (count, 3) spread evenly over the sphere: a Fibonacci lattice."""
    z = 1 - (2 * np.arange(count) + 1) / count
    azimuths = np.arange(count) * np.pi * (3 - 5**0.5)
    radii = np.sqrt(1 - z * z)
    return np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), z])


def render_view(mesh: Mesh, direction: np.ndarray, side_px: int) -> MeshView:
    """Render `mesh` along the unit vector `direction` of its axes, with its z axis upwards."""
    axes = compute_level_axes(direction)
    angle_rad = np.arctan2(axes[0, 2], -axes[1, 2])
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    rotation = np.array([(cos, sin, 0), (-sin, cos, 0), (0, 0, 1)]) @ axes
    pose = Pose(
        rotation, (0, 0, _DISTANCE_RADII * mesh.radius_m) - rotation @ mesh.centre_m, "camera"
    )
    focal_px, centre_px = _FILL_FRACTION * side_px * _DISTANCE_RADII / 2, (side_px - 1) / 2
    lens = Lens(focal_px, focal_px, centre_px, centre_px)
    rendering = render_mesh(mesh, pose, lens, (side_px, side_px))
    mask, image = rendering.depth_m > 0, None
    if rendering.colours is not None:
        shading = _AMBIENT_LIGHT + (1 - _AMBIENT_LIGHT) * np.abs(rendering.normals[:, 2:])
        image = np.full((side_px, side_px, 3), _BACKGROUND_LEVEL, np.uint8)
        image[mask] = rendering.colours * shading
    return MeshView(Frame(rendering.depth_m, image, lens=lens, mask=mask), pose, rendering)


def render_teaching_views(mesh: Mesh) -> Iterator[MeshView]:
    """Yield views from all sides, from which the class is recognised without a real example."""
    for direction in sample_directions(_TEACHING_VIEW_COUNT):
        view = render_view(mesh, direction, _TEACHING_VIEW_SIDE_PX)
        if len(view.rendering.points_m) >= _MIN_PIXEL_COUNT:
            yield view
