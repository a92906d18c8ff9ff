"""Read STL, PLY, OBJ and glTF files through trimesh."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from ...drivers.errors import InputError, TooLargeError
from ..scene.geometry import METRES_PER_UNIT
from .triangle_mesh import MAX_TEXTURE_SIDE_PX, Mesh

MAX_FILE_BYTES = 64 * 2**20
FILE_TYPES = ("stl", "ply", "obj", "glb", "gltf")
_FILE_TYPES_IN_METRES = ("glb", "gltf")
"""Only the glTF specification fixes a unit."""
_MIN_COLOUR_RANGE = 16
"""Of 255. A uniform colour is a CAD program's default material, not the object's appearance."""


def load_mesh(path: str | os.PathLike[str], units: str | None = None) -> Mesh:
    """Read a mesh file, with the materials and buffers that it names in its directory.

    `units` is m, cm, mm or in; only glTF may omit it. Raise `InputError` for an unusable file.
    """
    path = Path(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the mesh {path}: {error.strerror}") from None
    return decode_mesh(data, str(path), units, path.parent)


def decode_mesh(
    data: bytes, file_name: str, units: str | None = None, directory: Path | None = None
) -> Mesh:
    """Decode `data` by the extension of `file_name`. Other files are read only from `directory`."""
    try:
        file_type = Path(file_name).suffix.lower().removeprefix(".")
        if file_type not in FILE_TYPES:
            raise InputError(f"expected a mesh file ending in .{', .'.join(FILE_TYPES)}")
        if len(data) > MAX_FILE_BYTES:
            raise TooLargeError(
                f"the file is over {MAX_FILE_BYTES >> 20} MiB: "
                "export it in a binary format, or with a coarser tessellation"
            )
        if not data:
            raise InputError("the file is empty")
        scale = _get_metres_per_unit(file_type, units)
        vertices, faces, colour_fields = _parse_mesh(data, file_type, directory)
        return Mesh(vertices * scale, faces, **colour_fields)
    except InputError as error:
        raise type(error)(f"{file_name}: {error}") from None


def _get_metres_per_unit(file_type: str, units: str | None) -> float:
    if units is None and file_type in _FILE_TYPES_IN_METRES:
        return 1.0
    choices = ", ".join(METRES_PER_UNIT)
    if units is None:
        raise InputError(f"{file_type.upper()} states no unit: give --mesh-units ({choices})")
    if units not in METRES_PER_UNIT:
        raise InputError(f"--mesh-units must be one of {choices}, not {units!r}")
    return METRES_PER_UNIT[units]


def _parse_mesh(
    data: bytes, file_type: str, directory: Path | None
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Return the vertices, faces and colour fields of all the file's parts as one mesh."""
    import trimesh
    from trimesh.resolvers import FilePathResolver, ZipResolver

    resolver = ZipResolver({}) if directory is None else FilePathResolver(str(directory))
    try:
        mesh = trimesh.load_mesh(io.BytesIO(data), file_type, resolver=resolver, process=False)
        if len(mesh.faces):
            mesh.remove_unreferenced_vertices()
        return np.asarray(mesh.vertices), np.asarray(mesh.faces), _read_colours(mesh.visual)
    except Exception as error:  # trimesh's parsers raise whatever the malformed input provokes.
        cause = f"{type(error).__name__}: {str(error)[:100]}"
        hint = "; a .glb file carries its own buffers" if file_type == "gltf" else ""
        raise InputError(f"not a readable {file_type.upper()} file ({cause}){hint}") from None


def _read_colours(visual: Any) -> dict[str, np.ndarray]:
    """Return the `Mesh` fields for a trimesh visual; none where its colour is uniform."""
    if visual.kind in ("vertex", "face"):
        colours = np.asarray(visual.vertex_colors)[:, :3]
        return {"vertex_colours": colours} if _has_contrast(colours) else {}
    if visual.kind != "texture" or visual.uv is None:
        return {}
    material = visual.material
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is None:
        return {}
    image = image.convert("RGB")
    image.thumbnail((MAX_TEXTURE_SIDE_PX, MAX_TEXTURE_SIDE_PX))
    texture = np.asarray(image)
    return {"uv": visual.uv, "texture": texture} if _has_contrast(texture) else {}


def _has_contrast(colours: np.ndarray) -> bool:
    return bool(np.ptp(colours.reshape(-1, 3), axis=0).max() >= _MIN_COLOUR_RANGE)
