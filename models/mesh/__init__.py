"""CAD meshes: reading, storing and rendering them."""

from .triangle_mesh import Mesh

__all__ = ["Mesh"]
