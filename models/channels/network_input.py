"""The images that the network channels pass to the backbone."""

import math
from typing import Literal

import cv2
import numpy as np

from ..backbones.backbone import GRID_SIZE, INPUT_PX
from ..view import View, resample_square

InputMode = Literal["masked", "context", "depth"]
"""The image with its background removed; the image as it is; the surface normals as colours."""

_BACKGROUND_RGB = (124, 116, 104)
"""The mean colour of the network's training images."""
_BACKGROUND = np.full((INPUT_PX, INPUT_PX, 3), _BACKGROUND_RGB, np.uint8)
_PADDING_FACTOR = 1.08
_MAX_ALIGNED_AREA_RATIO = 0.8
"""An object is aligned with the axes if that shrinks its bounding box to below this fraction."""


def render_input(view: View, mode: InputMode) -> tuple[np.ndarray, np.ndarray]:
    """Return the uint8 RGB input image, and the object's fraction of each patch (GRID_SIZE**2,).

    An elongated object is rotated by up to 45 degrees onto the nearest axis, so that four taught
    rolls cover all angles. It is then stretched half-way to a square: more patches cover it, and
    its aspect ratio remains visible.
    """
    mask = view.mask.view(np.uint8)
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    hull = cv2.convexHull(np.concatenate(contours))[:, 0].astype(np.float32)
    roll_deg = view.roll_deg if mode == "context" else _align_roll(hull, view.roll_deg)
    rotation = _make_rotation(roll_deg)
    rotated_hull = hull @ rotation
    low, high = rotated_hull.min(axis=0), rotated_hull.max(axis=0)
    size_px = high - low + 1
    steps_px = np.sqrt(size_px * size_px.max()) * _PADDING_FACTOR / INPUT_PX
    axes = rotation * steps_px
    origin = rotation @ (low + high) / 2 - axes.sum(axis=1) * (INPUT_PX - 1) / 2
    to_source = np.column_stack([axes, origin])

    image = view.frame.image
    if mode == "depth" or image is None:
        image = _render_normals(view, rotation)
    elif image.ndim == 2:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    image = resample_square(image, to_source, steps_px.min(), INPUT_PX, _BACKGROUND_RGB)
    alpha = resample_square(mask.astype(np.float32), to_source, 1, INPUT_PX)
    if mode != "context":
        image = cv2.blendLinear(image, _BACKGROUND, alpha, 1 - alpha)
    return image, cv2.resize(alpha, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA).ravel()


def _align_roll(hull: np.ndarray, roll_deg: float) -> float:
    """Return the angle near `roll_deg` that aligns the minimum-area rectangle of `hull` (N, 2)."""
    _, (width, height), rectangle_deg = cv2.minAreaRect(hull)
    box_area = np.prod(np.ptp(hull @ _make_rotation(roll_deg), axis=0) + 1)
    if (width + 1) * (height + 1) >= _MAX_ALIGNED_AREA_RATIO * box_area:
        return roll_deg
    return roll_deg + (rectangle_deg - roll_deg + 45) % 90 - 45


def _make_rotation(angle_deg: float) -> np.ndarray:
    """Return (2, 2), whose columns are the input's axes in the view's pixels."""
    cosine, sine = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    return np.array([[cosine, -sine], [sine, cosine]])


def _render_normals(view: View, rotation: np.ndarray) -> np.ndarray:
    """Return the smoothed surface's orientation as uint8 RGB, in the axes of `rotation`.

    This is shading, not measurement: it is blurred across depth edges and holes on purpose, since
    the network would take sensor noise for texture.
    """
    depth_m = view.frame.depth_m
    measured = (view.mask & (depth_m > 0)).astype(np.float32)
    sigma_px = max(1.0, math.sqrt(np.count_nonzero(view.mask)) / 70)
    total, weight = (cv2.GaussianBlur(a, (0, 0), sigma_px) for a in (depth_m * measured, measured))
    distance_m = view.distance_m or 1.0
    surface = (total + 1e-4 * distance_m) / (weight + 1e-4) * (view.focal_px / distance_m)
    slopes = [cv2.Sobel(surface, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1))]
    slope_x, slope_y = (float(x) * slopes[0] + float(y) * slopes[1] for x, y in rotation.T)
    scale = 127 / np.sqrt(slope_x * slope_x + slope_y * slope_y + 1)
    return cv2.convertScaleAbs(cv2.merge([slope_x * scale, slope_y * scale, scale]), beta=127)
