"""Data augmentation: the ways in which a view in use differs from the view that was taught."""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from ..drivers import Frame
from ..drivers.jit import jit_kernel
from .preprocessing.depth import get_lens_or_default

_MIN_PIXEL_COUNT = 16
"""An augmentation that would leave fewer object pixels leaves the mask as it is."""
_MAX_SLOPE = 6.0
"""Depth change per pixel width above which neighbours lie on different surfaces (80 degrees)."""


class Augmentation(NamedTuple):
    """One synthetic variant of a view. The defaults change nothing."""

    roll_deg: float = 0.0
    """Roll about the line of sight."""
    scale: float = 1.0
    """Fraction of the resolution, as from a greater distance."""
    grey: bool = False
    gain: float = 1.0
    """Factor on all pixel values."""
    tint: tuple[float, float] = (1.0, 1.0)
    """Further factors on red and blue."""
    occluded_fraction: float = 0.0
    """Fraction of the mask that a straight edge cuts off."""
    occlusion_deg: float = 0.0
    """The side that is cut off: 0 is right, 90 is bottom."""
    dilation: float = 0.0
    """Outline error, as a fraction of the square root of the mask's area; negative erodes."""
    viewpoint_deg: tuple[float, float] = (0.0, 0.0)
    """Rotation of the object about the image's vertical and horizontal axes."""


def augment_frame(frame: Frame, augmentation: Augmentation) -> Frame:
    """Apply all but the roll to a pinhole cut-out that has a mask and an 8-bit image, if any."""
    if any(augmentation.viewpoint_deg):
        frame = _rotate_viewpoint(frame, *augmentation.viewpoint_deg)
    if augmentation.scale < 1:
        frame = downscale_frame(frame, augmentation.scale)
    assert frame.mask is not None
    mask = _dilate_mask(frame.mask, augmentation.dilation)
    mask = _occlude_mask(mask, augmentation.occluded_fraction, augmentation.occlusion_deg)
    if np.count_nonzero(mask) < _MIN_PIXEL_COUNT:
        mask = frame.mask
    image = None if frame.image is None else _adjust_colours(frame.image, augmentation)
    return replace(frame, image=image, image_kind=None, mask=mask)


def downscale_frame(frame: Frame, scale: float) -> Frame:
    """Resize a pinhole cut-out by `scale`, below 1. Depth and mask are never interpolated."""
    size = (max(round(frame.shape[1] * scale), 1), max(round(frame.shape[0] * scale), 1))

    def resize_nearest(layer: np.ndarray) -> np.ndarray:
        return cv2.resize(layer, size, interpolation=cv2.INTER_NEAREST_EXACT)

    image, lens = frame.image, get_lens_or_default(frame)
    focal_px = max(lens.fx * scale, 1)
    mask = np.ones(frame.shape, np.uint8) if frame.mask is None else frame.mask.astype(np.uint8)
    return Frame(
        resize_nearest(frame.depth_m),
        None if image is None else cv2.resize(image, size, interpolation=cv2.INTER_AREA),
        frame.image_kind,
        replace(lens, fx=focal_px, fy=focal_px, cx=None, cy=None),
        resize_nearest(mask),
    )


def _adjust_colours(image: np.ndarray, augmentation: Augmentation) -> np.ndarray:
    gain, (red, blue) = augmentation.gain, augmentation.tint
    if image.ndim == 2:
        return cv2.convertScaleAbs(image, alpha=gain)
    image = cv2.transform(image, np.diag([gain * red, gain, gain * blue]))
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if augmentation.grey else image


def _dilate_mask(mask: np.ndarray, dilation: float) -> np.ndarray:
    if not dilation:
        return mask
    radius_px = max(round(abs(dilation) * math.sqrt(np.count_nonzero(mask))), 1)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)
    result = (cv2.dilate if dilation > 0 else cv2.erode)(mask.astype(np.uint8), kernel) > 0
    # Erosion would remove a thin object altogether, which no segmenter's error resembles.
    return result if 2 * np.count_nonzero(result) > np.count_nonzero(mask) else mask


def _occlude_mask(mask: np.ndarray, fraction: float, direction_deg: float) -> np.ndarray:
    if not fraction or not mask.any():
        return mask
    rows, columns = np.ogrid[: mask.shape[0], : mask.shape[1]]
    angle = math.radians(direction_deg)
    offsets = columns * math.cos(angle) + rows * math.sin(angle)
    return mask & (offsets <= np.quantile(offsets[mask], 1 - fraction))


def _rotate_viewpoint(frame: Frame, yaw_deg: float, pitch_deg: float) -> Frame:
    """Render the masked surface after a rotation about its centroid, in weak perspective.

    A frame with readings on less than half of its mask is returned unchanged.
    """
    assert frame.mask is not None
    measured = frame.mask & (frame.depth_m > 0)
    if np.count_nonzero(measured) < max(np.count_nonzero(frame.mask) / 2, _MIN_PIXEL_COUNT):
        return frame
    distance_m = float(np.median(frame.depth_m[measured]))
    pixel_m = distance_m / get_lens_or_default(frame).fx
    side_px = max(frame.shape)
    relief = (frame.depth_m - distance_m) / pixel_m
    weight = (measured & (np.abs(relief) < side_px)).astype(np.float32)
    # Normalised convolution at two scales: the fine one removes noise, the coarse one fills holes.
    layers = cv2.merge([relief * weight, weight])
    layers = cv2.GaussianBlur(layers, (0, 0), 1.5) + 0.01 * cv2.blur(layers, (21, 21))
    relief = layers[..., 0] / (layers[..., 1] + 1e-6)

    rows, columns = np.indices(frame.shape, np.float32)
    points = np.dstack([columns, rows, relief])
    rotation = cv2.Rodrigues(np.radians([pitch_deg, yaw_deg, 0.0]))[0]
    points = cv2.transform(points - points[frame.mask].mean(axis=0), rotation)
    visible = points[frame.mask][:, :2]
    margin_px = 0.1 * side_px
    points[..., :2] += margin_px - visible.min(axis=0)
    width, height = (np.ptp(visible, axis=0) + 2 * margin_px + 2).astype(int)
    sources, depths = np.full((height, width), -1), np.full((height, width), np.inf, np.float32)
    _rasterise_quads(points, relief, np.array(frame.mask, order="C"), sources, depths)
    mask = sources >= 0
    if np.count_nonzero(mask) < _MIN_PIXEL_COUNT:
        return frame
    image = frame.image
    if image is not None:
        # The background takes the colour of the nearest object pixel, so that no fringe appears.
        labels = cv2.distanceTransformWithLabels(
            (~mask).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )[1]
        image = image.reshape(-1, *image.shape[2:])[sources[mask][labels - 1]]
    depth_m = np.where(mask, distance_m + depths * pixel_m, 0).astype(np.float32)
    lens = replace(get_lens_or_default(frame), cx=None, cy=None)
    return Frame(depth_m, image, None, lens, mask)


@jit_kernel
def _rasterise_quads(
    points: np.ndarray,
    relief: np.ndarray,
    mask: np.ndarray,
    sources: np.ndarray,
    depths: np.ndarray,
) -> None:
    """Z-buffer the masked pixels at `points` (H, W, 3), each stretched to its next neighbours.

    Writes the flat source index of each covered pixel to `sources`, and its depth to `depths`.
    """
    height, width = depths.shape
    for row in range(mask.shape[0]):
        for column in range(mask.shape[1]):
            if not mask[row, column]:
                continue
            left, top = points[row, column, 0], points[row, column, 1]
            depth = points[row, column, 2]
            right, bottom = left, top
            for r in range(row, min(row + 2, mask.shape[0])):
                for c in range(column, min(column + 2, mask.shape[1])):
                    if mask[r, c] and abs(relief[r, c] - relief[row, column]) < _MAX_SLOPE:
                        left, right = min(left, points[r, c, 0]), max(right, points[r, c, 0])
                        top, bottom = min(top, points[r, c, 1]), max(bottom, points[r, c, 1])
            for y in range(max(math.ceil(top - 0.1), 0), min(int(bottom + 0.1) + 1, height)):
                for x in range(max(math.ceil(left - 0.1), 0), min(int(right + 0.1) + 1, width)):
                    if depth < depths[y, x]:
                        sources[y, x], depths[y, x] = row * mask.shape[1] + column, depth
