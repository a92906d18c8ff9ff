"""Render a mesh through a pinhole lens with a z-buffer."""

from dataclasses import dataclass

import numpy as np

from ...drivers import Lens
from ...drivers.jit import jit_kernel
from ..scene.geometry import Pose
from .triangle_mesh import Mesh

_NEAR_PLANE_M = 0.001
_MIN_AREA_PX = 1e-12
"""A smaller triangle is degenerate, and its area is a rounding error."""
_EDGE_TOLERANCE = 1e-9
"""In barycentric units, so that rounding leaves no crack between adjacent triangles."""


@dataclass(frozen=True, eq=False)
class MeshRendering:
    """The surface at the N pixels where `depth_m` is positive, in row-major order."""

    depth_m: np.ndarray
    """float32 (H, W); 0 for background."""
    points_m: np.ndarray
    """(N, 3), in the camera's axes."""
    normals: np.ndarray
    """(N, 3), in the camera's axes and towards the camera."""
    colours: np.ndarray | None
    """Unshaded uint8 RGB, (N, 3); None for a mesh without colour."""


def render_mesh(mesh: Mesh, pose: Pose, lens: Lens, shape: tuple[int, int]) -> MeshRendering:
    """Render `mesh` on a grid of `shape`. `pose` maps the object's axes to the camera's."""
    cx = (shape[1] - 1) / 2 if lens.cx is None else lens.cx
    cy = (shape[0] - 1) / 2 if lens.cy is None else lens.cy
    vertices_m = pose.apply(mesh.vertices_m)
    projected = vertices_m.copy()
    rays = vertices_m[:, :2] / np.maximum(vertices_m[:, 2:], _NEAR_PLANE_M)
    projected[:, :2] = rays * (lens.fx, lens.fy) + (cx, cy)
    depth_m, face_indices = np.zeros(shape, np.float32), np.zeros(shape, np.int32)
    weights = np.zeros((*shape, 3), np.float32)
    _rasterise_faces(projected, mesh.faces, depth_m, face_indices, weights)

    is_covered = depth_m > 0
    face_indices, weights = face_indices[is_covered], weights[is_covered]
    corners = mesh.faces[face_indices]

    def interpolate(attribute: np.ndarray) -> np.ndarray:
        return np.einsum("nc,nck->nk", weights, attribute[corners])

    points_m = interpolate(vertices_m)
    normals = pose.rotate(mesh.face_normals[face_indices])
    normals[np.einsum("nk,nk->n", normals, points_m) > 0] *= -1
    colours = None
    if mesh.texture is not None and mesh.uv is not None:
        height, width = mesh.texture.shape[:2]
        u, v = interpolate(mesh.uv).T
        colours = mesh.texture[
            np.floor((1 - v) * height).astype(int) % height, np.floor(u * width).astype(int) % width
        ]
    elif mesh.vertex_colours is not None:
        colours = np.rint(interpolate(mesh.vertex_colours)).astype(np.uint8)
    return MeshRendering(depth_m, points_m, normals, colours)


@jit_kernel
def _rasterise_faces(
    projected: np.ndarray,
    faces: np.ndarray,
    depth_m: np.ndarray,
    face_indices: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Fill in the depth, face index and perspective-correct barycentric weights for each pixel.

    `projected` holds each vertex's column, row and depth in metres, (V, 3).
    """
    height, width = depth_m.shape
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        xa, ya, za = projected[a, 0], projected[a, 1], projected[a, 2]
        xb, yb, zb = projected[b, 0], projected[b, 1], projected[b, 2]
        xc, yc, zc = projected[c, 0], projected[c, 1], projected[c, 2]
        area = (xb - xa) * (yc - ya) - (xc - xa) * (yb - ya)
        if abs(area) < _MIN_AREA_PX or min(za, zb, zc) < _NEAR_PLANE_M:
            continue
        top, bottom = int(np.ceil(min(ya, yb, yc))), int(np.floor(max(ya, yb, yc)))
        left, right = int(np.ceil(min(xa, xb, xc))), int(np.floor(max(xa, xb, xc)))
        for y in range(max(top, 0), min(bottom + 1, height)):
            for x in range(max(left, 0), min(right + 1, width)):
                wa = ((xb - x) * (yc - y) - (xc - x) * (yb - y)) / area
                wb = ((xc - x) * (ya - y) - (xa - x) * (yc - y)) / area
                wc = 1 - wa - wb
                if min(wa, wb, wc) < -_EDGE_TOLERANCE:
                    continue
                z = 1 / (wa / za + wb / zb + wc / zc)
                if depth_m[y, x] == 0 or z < depth_m[y, x]:
                    depth_m[y, x], face_indices[y, x] = z, face
                    weights[y, x, 0] = wa * z / za
                    weights[y, x, 1] = wb * z / zb
                    weights[y, x, 2] = wc * z / zc
