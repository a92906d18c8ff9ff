"""Conversions between axis-aligned boxes in space and the image."""

from functools import lru_cache
from itertools import combinations, product

import cv2
import numpy as np

from ...drivers import Box, Frame, InputError, Lens
from ...models.preprocessing.depth import compute_point_cloud
from ...models.scene.find import SceneSettings, segment_objects
from ...models.scene.geometry import Pose, Volume, to_vector
from .preview_encoding import Polyline, to_polyline

_CORNERS = list(product((0, 1), repeat=3))
_EDGES = np.array([e for e in combinations(_CORNERS, 2) if np.abs(np.subtract(*e)).sum() == 1])
_EDGE_SAMPLES = np.linspace(0, 1, 25)[:, None]
"""An edge is projected point by point, because distortion curves it."""
_NEAR_PLANE_M = 0.02
_FIELD_OF_VIEW_MARGIN = 1.15
"""Far outside the image, the distortion polynomial maps points back into it."""
_SIMPLIFICATION_TOLERANCE_PX = 0.15
_VOLUME_MARGIN_M = 0.01
_EXTENT_PERCENTILES = (0.5, 99.5)
"""Flying pixels must not extend a volume to the background."""
_MAX_SAMPLES_PER_SIDE = 200


@lru_cache(maxsize=1024)
def project_wireframe(
    volume: Volume, lens: Lens, shape: tuple[int, int], pose: Pose | None
) -> list[Polyline]:
    """Return the visible parts of the edges of `volume`, with the distortion of `lens`.

    `volume` is in the axes of `pose`, or in the camera's if that is None.
    """
    low, high = np.array(volume.min_m), np.array(volume.max_m)
    starts, ends = (low + _EDGES[:, end, None] * (high - low) for end in (0, 1))
    points_m = starts + _EDGE_SAMPLES * (ends - starts)
    if pose:
        points_m = (points_m - pose.translation_m) @ pose.rotation
    rays = points_m[..., :2] / np.maximum(points_m[..., 2:], _NEAR_PLANE_M)
    corner_rays = lens.rays_at(shape, np.array([(0, 0), shape[::-1]]).clip(1) - 1)
    max_ray = _FIELD_OF_VIEW_MARGIN * np.abs(corner_rays).max(0)
    is_visible = (points_m[..., 2] > _NEAR_PLANE_M) & (np.abs(rays) <= max_ray).all(axis=-1)
    matrix = np.array([(lens.fx, 0, lens.cx or 0), (0, lens.fy, lens.cy or 0), (0, 0, 1)], float)
    distortion = np.array(lens.distortion or (0, 0, 0, 0), float)
    zero = np.zeros(3)
    pixels, _ = cv2.projectPoints(points_m.reshape(-1, 3), zero, zero, matrix, distortion)
    edges = zip(pixels.reshape(rays.shape).astype(np.float32), is_visible, strict=True)
    return [
        to_polyline(cv2.approxPolyDP(edge[visible], _SIMPLIFICATION_TOLERANCE_PX, False))
        for edge, visible in edges
        if visible.sum() > 1
    ]


def compute_volume_in_box(frame: Frame, box: Box, height_m: float, pose: Pose | None) -> Volume:
    """Return the volume that contains the points in `box`, and `height_m` above the lowest.

    Up is the support's normal, or towards the camera where no support is in view. The volume is in
    the axes of `pose`, or in the camera's if that is None.
    """
    if frame.lens is None or not frame.lens.has_centre:
        raise InputError("volumes and zones need the camera's lens: give fx, fy, cx and cy")
    left, top, right, bottom = box
    height, width = frame.shape
    if not (0 <= left < right <= width and 0 <= top < bottom <= height):
        raise InputError(f"the rectangle {list(box)} must lie inside the {width}x{height} image")
    step = 1 + max(right - left, bottom - top) // _MAX_SAMPLES_PER_SIDE
    points_m = compute_point_cloud(frame, box)[::step, ::step].reshape(-1, 3)
    points_m = points_m[points_m[:, 2] > 0].astype(float)
    if not len(points_m):
        raise InputError(f"the rectangle {list(box)} contains no depth readings")
    up = segment_objects(frame, SceneSettings(use_image=False)).up
    up = np.array([0, 0, -1.0]) if up is None else up
    heights_m = points_m @ up
    offsets_m = np.maximum(np.percentile(heights_m, 2) + height_m - heights_m, 0)
    points_m = np.vstack([points_m, points_m + offsets_m[:, None] * up])
    low, high = np.percentile(pose.apply(points_m) if pose else points_m, _EXTENT_PERCENTILES, 0)
    return Volume(
        to_vector((low - _VOLUME_MARGIN_M).round(3)), to_vector((high + _VOLUME_MARGIN_M).round(3))
    )
