"""A validated triangle mesh in metres, and its stored form."""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import safetensors
import safetensors.numpy

from ...drivers.errors import InputError, TooLargeError

MAX_FACE_COUNT = 1_000_000
MAX_TEXTURE_SIDE_PX = 2048
MIN_DIAGONAL_M, MAX_DIAGONAL_M = 0.005, 5.0
"""A depth camera resolves nothing outside this range, so a size outside it means a wrong unit."""

_DTYPES = {
    "vertices_m": np.float64,
    "faces": np.int32,
    "vertex_colours": np.uint8,
    "uv": np.float32,
    "texture": np.uint8,
}


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles in the object's axes. Construction raises `InputError` for unusable geometry."""

    vertices_m: np.ndarray
    """(V, 3)."""
    faces: np.ndarray
    """Vertex indices, (F, 3). The winding order is ignored."""
    vertex_colours: np.ndarray | None = None
    """uint8 RGB, (V, 3)."""
    uv: np.ndarray | None = None
    """Coordinates in `texture`, (V, 2), from its bottom left corner."""
    texture: np.ndarray | None = None
    """uint8 RGB, (H, W, 3)."""

    def __post_init__(self) -> None:
        for name, array in self._get_arrays().items():
            object.__setattr__(self, name, np.array(array, _DTYPES[name], order="C"))
        self._validate_geometry()
        self._validate_colours()

    @property
    def bounds_m(self) -> np.ndarray:
        """The minimum and maximum corner of the bounding box, (2, 3)."""
        return np.array([self.vertices_m.min(axis=0), self.vertices_m.max(axis=0)])

    @cached_property
    def centre_m(self) -> np.ndarray:
        """The centre of the bounding box, (3,)."""
        return self.bounds_m.mean(axis=0)

    @cached_property
    def radius_m(self) -> float:
        """The largest distance of a vertex from `centre_m`."""
        return float(np.linalg.norm(self.vertices_m - self.centre_m, axis=1).max())

    @cached_property
    def face_normals(self) -> np.ndarray:
        """Unit vectors of either sign, (F, 3); zero for a face with no area."""
        first, second, third = self.vertices_m[self.faces.T]
        normals = np.cross(second - first, third - first)
        return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)

    @property
    def has_colour(self) -> bool:
        return self.texture is not None or self.vertex_colours is not None

    @cached_property
    def digest(self) -> str:
        """A hash of the geometry, in hexadecimal."""
        return hashlib.sha256(self.vertices_m.tobytes() + self.faces.tobytes()).hexdigest()[:16]

    def to_bytes(self) -> bytes:
        """Serialise as safetensors, one tensor for each field that is not None."""
        return safetensors.numpy.save(self._get_arrays())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Deserialise the result of `to_bytes`. Raise `InputError` for anything else."""
        try:
            return cls(**safetensors.numpy.load(data))
        except (safetensors.SafetensorError, TypeError, KeyError) as error:
            raise InputError(f"the stored mesh is malformed: {error}") from None

    def _get_arrays(self) -> dict[str, np.ndarray]:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in arrays.items() if array is not None}

    def _validate_geometry(self) -> None:
        vertices_m, faces = self.vertices_m, self.faces
        if not faces.size or not vertices_m.size:
            raise InputError("the mesh has no triangles")
        if vertices_m.shape[1:] != (3,) or faces.shape[1:] != (3,):
            raise InputError(
                f"the mesh has vertices of shape {vertices_m.shape} and faces of shape "
                f"{faces.shape}; expected 3 columns in each"
            )
        if len(faces) > MAX_FACE_COUNT:
            raise TooLargeError(
                f"the mesh has {len(faces):,} triangles; the limit is {MAX_FACE_COUNT:,}: "
                "export it with a coarser tessellation"
            )
        if faces.min() < 0 or faces.max() >= len(vertices_m):
            raise InputError(f"a face has a vertex index outside 0 to {len(vertices_m) - 1}")
        if not np.isfinite(vertices_m).all():
            raise InputError("the mesh has a vertex coordinate that is not finite")
        diagonal_m = float(np.linalg.norm(np.ptp(vertices_m, axis=0)))
        if not MIN_DIAGONAL_M <= diagonal_m <= MAX_DIAGONAL_M:
            raise InputError(
                f"the mesh measures {diagonal_m:.3g} m across; expected {MIN_DIAGONAL_M} to "
                f"{MAX_DIAGONAL_M:g} m: check --mesh-units"
            )
        if not self.face_normals.any():
            raise InputError("every triangle of the mesh has zero area")

    def _validate_colours(self) -> None:
        vertex_count, uv, texture = len(self.vertices_m), self.uv, self.texture
        if self.vertex_colours is not None and self.vertex_colours.shape != (vertex_count, 3):
            raise InputError(f"vertex_colours must have shape ({vertex_count}, 3)")
        if uv is None and texture is None:
            return
        if uv is None or uv.shape != (vertex_count, 2) or not np.isfinite(uv).all():
            raise InputError(f"a texture needs finite uv of shape ({vertex_count}, 2)")
        if texture is None or texture.shape[2:] != (3,) or not texture.size:
            raise InputError("uv needs a texture of shape (height, width, 3)")
