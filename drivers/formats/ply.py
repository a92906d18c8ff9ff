"""PLY point clouds: one frame a file. Faces, which the RealSense Viewer adds, are ignored."""

from pathlib import Path

import numpy as np
from trimesh.exchange.ply import load_ply

from ..errors import InputError, TooLargeError
from ..frame import MAX_PIXELS
from ..source_types import Source, SourceOptions
from .cloud_source import open_cloud

_MAX_FILE_BYTES = 64 * MAX_PIXELS


def open_recording(path: Path, options: SourceOptions) -> Source:
    return open_cloud("ply", path, options, _read_cloud)


@np.errstate(all="ignore")
def _read_cloud(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise TooLargeError(f"it is larger than the limit of {_MAX_FILE_BYTES:,} bytes")
    with path.open("rb") as file:
        contents = load_ply(file, fix_texture=False, skip_materials=True)
    element = contents["metadata"]["_ply_raw"].get("vertex", {})
    points = np.asarray(contents.get("vertices", ()), float)
    if points.shape != (element.get("length"), 3):
        raise InputError(f"it is truncated: it does not hold {element.get('length', 0):,} points")
    if (colours := contents.get("vertex_colors")) is not None and colours.shape[1] >= 3:
        rgb = np.nan_to_num(colours[:, :3])
        is_normalised = rgb.dtype.kind == "f" and rgb.max() <= 1
        return points, np.rint(rgb * 255 if is_normalised else rgb).clip(0, 255).astype(np.uint8)
    if "intensity" in element["properties"]:
        intensity = np.ravel(element["data"]["intensity"]).astype(np.float32)
        return points, np.nan_to_num(intensity, posinf=0, neginf=0)
    return points, None
