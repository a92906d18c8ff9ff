"""One object, cut out and brought to a standard size: what every channel describes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from ..drivers import Frame, Lens
from .augmentation import Augmentation, augment_frame, downscale_frame
from .backbones.backbone import Backbone
from .preprocessing.depth import get_lens_or_default, repair_depth
from .preprocessing.undistortion import undistort_frame
from .region import Region

_MARGIN_FRACTION = 0.1
"""Of the object's longer side, kept all round it."""
_MAX_SIDE_PX = 224
"""No channel uses more resolution, so larger cut-outs are downscaled to bound their cost."""
_MAX_DOWNSCALE_FACTOR = 0.75
"""Downscaling by less than this takes more time than it saves."""
_MIN_IMAGE_COVERAGE = 0.6
_CANVAS_RADII = 4.3
"""A canvas spans this many RMS radii of the outline, which an arm or a handle barely moves."""
_INVERSE_WARP = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def cut_out(frame: Frame, region: Region) -> Frame:
    """Return the region with a margin, as a frame whose mask is the object."""
    left, top, right, bottom = region.box
    margin = math.ceil(_MARGIN_FRACTION * max(right - left, bottom - top))
    height, width = frame.shape
    x, y = max(left - margin, 0), max(top - margin, 0)
    box = (x, y, min(right + margin, width), min(bottom + margin, height))
    mask = np.zeros((box[3] - y, box[2] - x), bool)
    mask[top - y : bottom - y, left - x : right - x] = region.mask
    return replace(frame.cropped(box), mask=mask)


@dataclass(frozen=True, eq=False)
class NormalisedCrop:
    """The object centred on a square, float32 (side, side) throughout."""

    mask: np.ndarray
    """The fraction of each pixel that is object."""
    relief: np.ndarray
    """Depth behind the object's median, in canvas pixels, so that slopes are true."""
    points_m: np.ndarray
    """(N, 3): the pixels that are object and have a reading, about the line of sight."""
    intensity: np.ndarray | None
    """From 0 to 255."""


class View:
    """A cut-out, repaired and free of lens distortion. Each part is computed when first used."""

    def __init__(
        self, cutout: Frame, likely_lens: Lens | None = None, backbone: Backbone | None = None
    ) -> None:
        """`likely_lens` stands in for a missing lens. The network channels need `backbone`."""
        self.cutout, self.backbone = cutout, backbone
        self._lens = cutout.lens or likely_lens or get_lens_or_default(cutout)
        self.roll_deg = 0.0
        """Set by an augmentation. It applies to canvases and network inputs, not to `frame`."""
        self.shared: dict[Any, Any] = {}
        """Work that several channels have in common, under keys of their choosing."""

    def apply_augmentation(self, augmentation: Augmentation) -> "View":
        if augmentation not in self.shared:
            view = self.shared[augmentation] = View(self.cutout, self._lens, self.backbone)
            view.roll_deg = augmentation.roll_deg
            view.frame = augment_frame(replace(self.frame, mask=self.mask), augmentation)
        return self.shared[augmentation]

    @cached_property
    def frame(self) -> Frame:
        """The cut-out through a pinhole, with a lens, and its image as 8-bit RGB or grey."""
        frame = _fill_image_gaps(repair_depth(replace(self.cutout, lens=self._lens)))
        frame = undistort_frame(frame)
        if (scale := _MAX_SIDE_PX / max(frame.shape)) <= _MAX_DOWNSCALE_FACTOR:
            frame = downscale_frame(frame, scale)
        image = _convert_to_8_bit(frame) if self.has_image else None
        return replace(frame, image=image, image_kind=None)

    @property
    def mask(self) -> np.ndarray:
        """The object's pixels in `frame`."""
        return _get_mask(self.frame)

    @cached_property
    def has_image(self) -> bool:
        """Whether the image shows the object: a colour camera may see only part of the grid."""
        cutout = self.cutout
        if cutout.image is None or cutout.coverage is None:
            return cutout.image is not None
        measured = _get_mask(cutout) & (cutout.depth_m > 0)
        return bool(measured.any() and cutout.coverage[measured].mean() >= _MIN_IMAGE_COVERAGE)

    @cached_property
    def distance_m(self) -> float | None:
        """The object's median depth; None where it has no reading at all."""
        depths = self.frame.depth_m[::2, ::2][self.mask[::2, ::2]]
        depths = depths[depths > 0]
        if not depths.size:
            return None
        return float(np.partition(depths, depths.size // 2)[depths.size // 2])

    @property
    def focal_px(self) -> float:
        return get_lens_or_default(self.frame).fx

    def canvas(self, side: int) -> NormalisedCrop:
        if (NormalisedCrop, side) not in self.shared:
            self.shared[NormalisedCrop, side] = self._render_canvas(side)
        return self.shared[NormalisedCrop, side]

    def _render_canvas(self, side: int) -> NormalisedCrop:
        frame, mask = self.frame, self.mask
        moments = cv2.moments(mask.view(np.uint8))
        area = moments["m00"]
        radius_px = math.sqrt((moments["mu20"] + moments["mu02"]) / area + 1)
        step_px = _CANVAS_RADII * radius_px / side
        distance_m = self.distance_m or 1.0
        pixel_m = step_px * distance_m / self.focal_px

        # A mask that spills onto the far wall must not distort the relief.
        offsets = (frame.depth_m - np.float32(distance_m)) * np.float32(1 / pixel_m)
        measured = mask & (frame.depth_m > 0) & (np.abs(offsets) < 1.5 * side)
        weight = measured.astype(np.float32)
        grey = frame.image
        if grey is not None and grey.ndim == 3:
            grey = cv2.cvtColor(grey, cv2.COLOR_RGB2GRAY)
        brightness = weight if grey is None else grey.astype(np.float32)
        layers = cv2.merge([mask.astype(np.float32), weight, weight * offsets, weight * brightness])

        centre = (side - 1) / 2
        to_source = cv2.getRotationMatrix2D((centre, centre), self.roll_deg, step_px)
        to_source[:, 2] += moments["m10"] / area - centre, moments["m01"] / area - centre
        layers = resample_square(layers, to_source, step_px, side)
        coverage, weight = layers[..., 0].copy(), layers[..., 1]
        # Normalised convolution fills the holes.
        filled = layers + np.float32(0.02) * cv2.blur(layers, (9, 9))
        total = filled[..., 1] + np.float32(1e-6)
        relief = filled[..., 2] / total

        rows, columns = np.nonzero(weight > 0.5)
        depths = relief[rows, columns]
        spread = 1 + depths * (pixel_m / distance_m)
        points = np.stack([(columns - centre) * spread, (rows - centre) * spread, depths], axis=1)
        intensity = None if grey is None else filled[..., 3] / total
        return NormalisedCrop(coverage, relief, (points * pixel_m).astype(np.float32), intensity)


def resample_square(
    layers: np.ndarray, to_source: np.ndarray, step_px: float, side: int, border: Any = 0
) -> np.ndarray:
    """Return a square of samples `step_px` apart, smoothed first so that they do not alias."""
    if step_px > 1.3:
        kernel_px = 2 * round(0.7 * step_px) + 1
        layers = cv2.GaussianBlur(layers, (kernel_px, kernel_px), 0.4 * step_px)
    return cv2.warpAffine(layers, to_source, (side, side), flags=_INVERSE_WARP, borderValue=border)


def _get_mask(frame: Frame) -> np.ndarray:
    if frame.mask is None or not frame.mask.any():
        return np.ones(frame.shape, bool)
    return np.ascontiguousarray(frame.mask)


def _fill_image_gaps(frame: Frame) -> Frame:
    """Fill the gaps that registering an image leaves, which would otherwise be black texture."""
    image, coverage = frame.image, frame.coverage
    if image is None or coverage is None or coverage.all() or not coverage.any():
        return frame
    gaps = np.logical_not(coverage).view(np.uint8)
    nearest = cv2.distanceTransformWithLabels(gaps, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    return replace(frame, image=image[coverage][nearest[1] - 1], coverage=None)


def _convert_to_8_bit(frame: Frame) -> np.ndarray | None:
    """Return the image in 8 bits. Amplitude has no natural scale, so the object sets it."""
    image = frame.image
    if image is None or (image.dtype == np.uint8 and frame.image_kind != "amplitude"):
        return image
    white = max(float(np.percentile(image[_get_mask(frame)], 95)), 1e-6)
    # The square root is a camera's gamma: amplitude is linear in light, and photographs are not.
    return (220 * np.sqrt(np.clip(image / white, 0, 1.34))).astype(np.uint8)
