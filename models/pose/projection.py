"""Project a posed model into the image, for drawing."""

from typing import NamedTuple

import cv2
import numpy as np

from ...drivers import Lens
from ..scene.localisation.object_pose import ObjectPose

_AXIS_LENGTH = 0.4
"""Of the model's largest extent."""
_OUTLINE_CELLS = 48
"""Across the model: coarser than its surfels, so that they cover the silhouette."""


class PoseDrawing(NamedTuple):
    """In depth pixels: column, row."""

    axes: np.ndarray
    """(4, 2): the object's origin, then the tips of its x, y and z axes."""
    outlines: list[np.ndarray]
    """Closed polylines (N, 2) round the silhouette of the whole model, occluded parts included."""


def project_pose(pose: ObjectPose, lens: Lens) -> PoseDrawing:
    """Project the axes and the silhouette of `pose` through the lens of its frame."""
    extent_m = float(np.ptp(pose.model_points_m[:200], axis=0).max())
    tips_m = np.vstack([np.zeros(3), _AXIS_LENGTH * extent_m * np.eye(3)])
    rays = _compute_rays(pose, pose.model_points_m)
    cell = extent_m / _OUTLINE_CELLS / _get_centre_depth_m(pose)
    cell = max(cell, float(np.ptp(rays, axis=0).max()) / (4 * _OUTLINE_CELLS))
    # Drawn at twice the cell resolution, so that closing the gaps keeps the outline tight.
    origin = rays.min(axis=0) - 3 * cell
    columns, rows = np.rint(2 * (rays - origin) / cell).astype(int).T
    silhouette = np.zeros((rows.max() + 7, columns.max() + 7), np.uint8)
    silhouette[rows, columns] = 1
    silhouette = cv2.morphologyEx(silhouette, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    contours = cv2.findContours(silhouette, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    outlines = [
        _convert_to_pixels(cv2.approxPolyDP(contour, 1.0, True)[:, 0] * cell / 2 + origin, lens)
        for contour in contours
        if cv2.contourArea(contour) > _OUTLINE_CELLS
    ]
    return PoseDrawing(_convert_to_pixels(_compute_rays(pose, tips_m), lens), outlines)


def _get_centre_depth_m(pose: ObjectPose) -> float:
    centre_m = pose.model_points_m[:200].mean(axis=0)
    return max(float(pose.to_camera[2, :3] @ centre_m + pose.to_camera[2, 3]), 0.01)


def _compute_rays(pose: ObjectPose, points_m: np.ndarray) -> np.ndarray:
    """Return x/z and y/z (N, 2) of points (N, 3) in the object's axes."""
    points_m = points_m @ pose.to_camera[:3, :3].T + pose.to_camera[:3, 3]
    return points_m[:, :2] / np.maximum(points_m[:, 2:], 0.01)


def _convert_to_pixels(rays: np.ndarray, lens: Lens) -> np.ndarray:
    matrix = np.array([(lens.fx, 0, lens.cx or 0), (0, lens.fy, lens.cy or 0), (0, 0, 1)])
    points = np.column_stack([rays, np.ones(len(rays))])
    zero = np.zeros(3)
    return cv2.projectPoints(points, zero, zero, matrix, np.array(lens.distortion, float))[0][:, 0]
