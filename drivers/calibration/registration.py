"""Register an image from another camera to the depth pixel grid."""

from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from ..errors import InputError
from ..frame import Frame
from ..lens import Lens

_CELL_PX = 2
"""Depth pixels to a side of an occlusion cell: enough that a near surface leaves no gaps."""
_OCCLUSION_RATIO, _OCCLUSION_MARGIN_M = 1.05, 0.01
"""A point this far behind the nearest of its cell is occluded; a slanted surface is not."""
_MAX_HOLE_PX = 9
"""Holes in depth up to this wide still receive colour."""


@dataclass(frozen=True, eq=False)
class ImageCameraCalibration:
    """The image camera: its lens, and `rotation @ p + translation_m` takes depth points to it."""

    lens: Lens
    rotation: np.ndarray
    translation_m: np.ndarray

    def __post_init__(self) -> None:
        rotation, translation_m = self.rotation, self.translation_m
        if rotation.shape != (3, 3) or not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02):
            raise InputError("the calibration's rotation from depth to image is not a rotation")
        if translation_m.shape != (3,) or not np.abs(translation_m).max() < 100:
            raise InputError("the calibration's translation must be three numbers in metres")
        if self.lens.cx is None:
            raise InputError("registering an image needs its principal point")


def register_image(frame: Frame, image: np.ndarray, camera: ImageCameraCalibration) -> Frame:
    """Return `frame` with `image`, as `camera` saw it, on the depth grid.

    Pixels outside that camera's view, occluded from it or far from any depth are black and lie
    outside the frame's `coverage`. Small holes in depth take their colour as if they were as far
    as their farthest neighbour, so they leave no speckle.
    """
    if frame.lens is None or not frame.lens.has_centre:
        raise InputError("registering an image needs the depth camera's intrinsics")
    kernel = np.ones((_MAX_HOLE_PX, _MAX_HOLE_PX), np.uint8)
    depth_m = cv2.copyTo(
        frame.depth_m, (frame.depth_m > 0).view(np.uint8), cv2.dilate(frame.depth_m, kernel)
    )
    x, y, z = _transform_points(camera, frame.lens.rays(frame.shape), depth_m)
    lens = camera.lens
    # Linear sampling would alias an image much finer than the depth grid.
    if (factor := min(int(lens.fx / frame.lens.fx), *image.shape[:2])) > 1:
        image = cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
        lens = scale_lens(lens, 1 / factor)
    column, row, in_view = _project_rays(x, y, lens, image.shape[:2])
    in_view &= (depth_m > 0) & (z > 0)
    measured = in_view & (frame.depth_m > 0)
    coverage = in_view & ~_find_occluded(
        column, row, z, measured, max(_CELL_PX * lens.fx / frame.lens.fx, 1)
    )
    sampled = cv2.remap(image, column, row, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    registered = cv2.copyTo(sampled, coverage.view(np.uint8))
    return replace(frame, image=registered, image_kind=None, coverage=coverage)


def scale_lens(lens: Lens, zoom: float) -> Lens:
    """Return the lens of the same view at `zoom` times the size."""
    if zoom == 1:
        return lens
    cx, cy = (None if c is None else (c + 0.5) * zoom - 0.5 for c in (lens.cx, lens.cy))
    return Lens(lens.fx * zoom, lens.fy * zoom, cx, cy, lens.distortion)


def _transform_points(
    camera: ImageCameraCalibration, rays: np.ndarray, depth_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return x/z, y/z and z of each depth pixel in the image camera's axes."""
    ray_x, ray_y = rays[..., 0].copy(), rays[..., 1].copy()
    x, y, z = (cv2.addWeighted(ray_x, a, ray_y, b, c) for a, b, c in camera.rotation.tolist())
    for axis, shift_m in zip((x, y, z), camera.translation_m.tolist(), strict=True):
        axis *= depth_m
        axis += shift_m
    divisor = np.maximum(z, 1e-3)
    return x / divisor, y / divisor, z


def _project_rays(
    x: np.ndarray, y: np.ndarray, lens: Lens, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the column and row that each ray falls on, and whether that is in the image."""
    in_lens = True
    if any(lens.distortion):
        k1, k2, p1, p2, k3, k4, k5, k6 = map(float, (*lens.distortion, 0, 0, 0, 0)[:8])
        r2 = x * x + y * y
        in_lens = r2 < (max_r2 := _compute_max_r2(k1, k2, k3, k4, k5, k6))
        r2 = np.minimum(r2, max_r2)
        gain = _compute_radial_gain(r2, k1, k2, k3, k4, k5, k6) + 2 * p1 * y + 2 * p2 * x
        x, y = x * gain + p2 * r2, y * gain + p1 * r2
    column = x * np.float32(lens.fx) + np.float32(lens.cx)
    row = y * np.float32(lens.fy) + np.float32(lens.cy)
    inside = (column > -0.5) & (column < shape[1] - 0.5) & (row > -0.5) & (row < shape[0] - 0.5)
    return column, row, inside & in_lens


def _compute_radial_gain(r2: np.ndarray, *k: float) -> np.ndarray:
    return (1 + r2 * (k[0] + r2 * (k[1] + r2 * k[2]))) / (1 + r2 * (k[3] + r2 * (k[4] + r2 * k[5])))


@lru_cache(maxsize=8)
def _compute_max_r2(*k: float) -> float:
    """Return the squared radius past which the polynomial maps far rays back into the image."""
    radius = np.linspace(0, 4, 400)
    with np.errstate(all="ignore"):
        is_increasing = np.diff(radius * _compute_radial_gain(radius**2, *k)) > 0
    return float(radius[-1 if is_increasing.all() else max(is_increasing.argmin() - 1, 0)] ** 2)


def _find_occluded(
    column: np.ndarray, row: np.ndarray, z: np.ndarray, is_occluder: np.ndarray, cell_px: float
) -> np.ndarray:
    """Return the points that lie behind an `is_occluder` point, as the image camera sees them."""
    if not is_occluder.any():
        return is_occluder
    cell_x, cell_y = (
        (np.clip(coordinate, 0, coordinate.max(where=is_occluder, initial=0)) / cell_px).astype(
            np.int32
        )
        for coordinate in (column, row)
    )
    cell = (cell_y * (cell_x.max() + 1) + cell_x).astype(np.intp)
    nearest_m = np.full(cell.max() + 1, np.inf, np.float32)
    np.minimum.at(nearest_m, cell.ravel(), np.where(is_occluder, z, np.float32(np.inf)).ravel())
    return z > (nearest_m * _OCCLUSION_RATIO + _OCCLUSION_MARGIN_M).take(cell)
