"""Convert a point cloud to a Frame: directly if it is organised, else by z-buffer projection."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..frame import Frame
from ..lens import Lens
from .depth_units import DepthUnits, check_stated_scale
from .image_size import check_size
from .organised_cloud import recover_depth_and_lens

AXES_NOTE = "the cloud's axes are"
"""The start of the entry in `Frame.assumed` for a cloud that was rotated to the optical axes."""

# The rotation to the optical axes from each convention in which a camera's cloud is saved.
_ROTATION_BY_AXES = {
    "": np.eye(3),
    "x right, y up, z backward": np.diag([1.0, -1.0, -1.0]),
    "x forward, y left, z up": np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]]),
}
_MAX_RAY_SLOPE = 2.0
"""The largest x/z or y/z: a field of view of 127 degrees."""
_MIN_VISIBLE_FRACTION = 0.95
_MIN_POINT_COUNT = 16
_MAX_SIDE_PX = 2048
_SAMPLE_COUNT = 2000
_MAX_GRID_ERROR_PX = 0.1
"""The median distance from a pixel centre within which points came from a pinhole's grid."""
_POINTS_PER_PIXEL = 2.0
"""For scattered points: enough to leave few holes."""
_NEIGHBOUR_COUNT = 12


def unpack_rgb(packed: np.ndarray) -> np.ndarray:
    """Return uint8 (..., 3) from PCL's 4-byte 0x00RRGGBB, which may be typed as a float."""
    channels = np.ascontiguousarray(packed).view(np.uint8).reshape(*packed.shape, 4)
    return np.ascontiguousarray(channels[..., 2::-1])


def convert_cloud_to_frame(
    points: np.ndarray,
    image: np.ndarray | None = None,
    *,
    lens: Lens | None = None,
    size: tuple[int, int] | None = None,
    depth_scale: float | None = None,
    assumed: tuple[str, ...] = (),
    **fields: Any,
) -> Frame:
    """Return the Frame of `points`: (H, W, 3) if organised, else (N, 3), with the camera at 0.

    `image` has uint8 RGB or a float32 intensity for each point. An unorganised cloud is projected
    through `lens` onto an image of `size` (width, height); without them, through a pinhole fitted
    to the spacing of the points. `depth_scale` is metres per unit; by default 1.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        points = np.asarray(points, np.float32)
        is_valid = np.isfinite(points).all(axis=-1) & points.any(axis=-1)
    axes = _detect_axes(points[is_valid])
    if axes:
        assumed += (f"{AXES_NOTE} {axes}",)
        with np.errstate(over="ignore", invalid="ignore"):
            points = points @ _ROTATION_BY_AXES[axes].T.astype(np.float32)
    if points.ndim == 3:
        depth, fitted_lens = recover_depth_and_lens(*np.moveaxis(points, 2, 0))
        lens = fitted_lens or lens
    else:
        if axes is None:
            raise InputError(
                "the points do not lie in one camera's field of view: "
                "save them in the camera's own axes, not in a world or object frame"
            )
        is_valid &= _is_in_view(points)
        points, image = points[is_valid], None if image is None else image[is_valid]
        if len(points) < _MIN_POINT_COUNT:
            raise InputError(f"the cloud has {len(points)} points; expected {_MIN_POINT_COUNT}")
        lens_name = "the stated lens"
        if lens is None or lens.cx is None or size is None:
            lens, size = _fit_pinhole(points[:, :2] / points[:, 2:].astype(float))
            lens_name = "a pinhole fitted to its points"
        depth, image = _project_points(points, image, lens, size)
        lens = replace(lens, distortion=(), measured_rays=None)
        assumed += (f"the unorganised cloud is projected to a depth image through {lens_name}",)
        if image is not None:
            fields["coverage"] = depth > 0
    if depth_scale:
        check_stated_scale(depth, depth_scale)
    return DepthUnits(depth_scale).frame(depth, assumed, image=image, lens=lens, **fields)


def _is_in_view(points: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(points[:, 0]), np.abs(points[:, 1])) / _MAX_RAY_SLOPE < points[:, 2]


def _detect_axes(points: np.ndarray) -> str | None:
    """Return the convention in which `points`, (N, 3), lie before the camera; None if none."""
    sample = points[:: len(points) // _SAMPLE_COUNT + 1].astype(float)
    candidates = [
        axes
        for axes, rotation in _ROTATION_BY_AXES.items()
        if _is_in_view(sample @ rotation.T).sum() >= _MIN_VISIBLE_FRACTION * len(sample)
    ]
    return candidates[0] if candidates else None


def _fit_pinhole(rays: np.ndarray) -> tuple[Lens, tuple[int, int]]:
    """Return a lens and an image size that hold `rays`, (N, 2), at about one to a pixel."""
    from scipy.spatial import KDTree

    # Duplicates would make the spacing zero, and the tree slow.
    distinct = np.unique(rays.astype(np.float32).view(np.uint64)).view(np.float32).reshape(-1, 2)
    if len(distinct) < _MIN_POINT_COUNT:
        raise InputError(f"the points lie on {len(distinct)} rays; expected {_MIN_POINT_COUNT}")
    sample = distinct[:: len(distinct) // _SAMPLE_COUNT + 1].astype(float)
    distances, indices = KDTree(distinct, balanced_tree=False).query(sample, _NEIGHBOUR_COUNT + 1)
    offsets = np.abs(distinct[np.asarray(indices)[:, 1:5]] - sample[:, None]).reshape(-1, 2)
    grid = [_fit_grid(sample[:, axis], offsets[:, axis], offsets[:, 1 - axis]) for axis in (0, 1)]
    extent = np.ptp(rays, axis=0)
    if grid[0] and grid[1] and max(extent / (grid[0][0], grid[1][0])) < 2 * _MAX_SIDE_PX:
        pitch, origin = np.transpose([grid[0], grid[1]])
    else:
        area_per_point = np.pi * np.median(distances[:, -1]) ** 2 / _NEIGHBOUR_COUNT
        side = max(np.sqrt(_POINTS_PER_PIXEL * area_per_point), extent.max() / _MAX_SIDE_PX)
        pitch, origin = np.full(2, side), np.zeros(2)
    first, last = (np.rint((bound - origin) / pitch) for bound in (rays.min(0), rays.max(0)))
    focal_px, centre_px = 1 / pitch, -origin / pitch - first
    width, height = (last - first + 1).astype(int).tolist()
    return Lens(*focal_px.round(3).tolist(), *centre_px.round(3).tolist()), (width, height)


def _fit_grid(
    positions: np.ndarray, along: np.ndarray, across: np.ndarray
) -> tuple[float, float] | None:
    """Return the pitch and origin of the regular grid that `positions` lie on, if they do.

    `along` and `across` are the offsets to nearest neighbours. They give a first pitch, which
    linear regression refines over a range that doubles each time.
    """
    steps = along[along > 4 * across]
    if steps.size < _MIN_POINT_COUNT:
        return None
    pitch, origin = float(np.median(steps)), float(np.sort(positions)[positions.size // 2])
    for radius_px in 2 ** np.arange(3, 13):
        indices = np.rint((positions - origin) / pitch)
        is_near = np.abs(indices) <= radius_px
        if is_near.any() and np.ptp(indices[is_near]) > 0:
            pitch, origin = np.polyfit(indices[is_near], positions[is_near], 1).tolist()
    indices = (positions - origin) / pitch
    is_grid = np.median(np.abs(indices - np.rint(indices))) < _MAX_GRID_ERROR_PX
    return (pitch, origin) if is_grid else None


def _project_points(
    points: np.ndarray, image: np.ndarray | None, lens: Lens, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the depth and the image of the nearest point at each pixel."""
    width, height = size
    check_size(width, height, "the projected cloud")
    pixels_px = points[:, :2] / points[:, 2:] * (lens.fx, lens.fy) + np.array([lens.cx, lens.cy])
    columns, rows = np.rint(pixels_px).astype(int).T
    inside = np.flatnonzero((columns >= 0) & (columns < width) & (rows >= 0) & (rows < height))
    pixels, z = rows[inside] * width + columns[inside], points[inside, 2]
    depth = np.full(height * width, np.inf, np.float32)
    np.minimum.at(depth, pixels, z)
    if image is not None:
        is_nearest = z == depth[pixels]
        projected = np.zeros((height * width, *image.shape[1:]), image.dtype)
        projected[pixels[is_nearest]] = image[inside[is_nearest]]
        image = projected.reshape(height, width, *image.shape[1:])
    return np.nan_to_num(depth, posinf=0).reshape(height, width), image
