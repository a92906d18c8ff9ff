"""The pixels that the image shows to be something on the support, rather than the support."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..segmentation.label_runs import find_components
from .colour import quantise_colours
from .layers import Layers
from .morphology import dilate, erode, fill_contours, find_holes, resize_labels
from .support_contrast import SupportContrast, compute_support_contrast

_MIN_FOREGROUND_CONTRAST = 7.0
_MAX_SUPPORT_CONTRAST = 4.0
"""In units of `SupportContrast.contrast`. The watershed decides what lies between the two."""
_MAX_SOFT_GRADIENT = 3.5
"""Shadows, glare and reflections fade by less than this per pixel; an object's edge is steeper."""
_MAX_SOFT_NOISE_RATIO = 4
_MIN_SOFT_SUPPORT_FRACTION = 0.3
_MIN_SOFT_SUPPORT_AREA_PX = 400
_MIN_ZONE_OVERLAP = 0.15
_MAX_ZONE_EXCLUDED_FRACTION = 0.1
_MIN_GLASS_RADIUS_PX = 6
"""Occlusion shadows and speckle in depth are narrower."""
_MIN_GLASS_AREA_PX = 300
_MIN_GLASS_TEXTURE_RATIO = 1.3
"""Of the local mean gradient to the support's: glass refracts and glints, while glare is smooth."""
_MAX_PINHOLE_AREA_PX = 100
_MIN_MOTIF_AREA_PX = 60
_MIN_MOTIF_FRACTION = 0.1
_MIN_LARGE_MOTIF_COUNT = 15
_MIN_SMALL_MOTIF_COUNT = 30
"""Patches of one colour are a pattern from this many, or from fewer if they cover much of it."""


@dataclass(frozen=True, eq=False)
class ImageForeground:
    """Bool masks (H, W). A pixel in neither is undecided."""

    is_object: np.ndarray
    is_support: np.ndarray
    """It matches the support's colour, or fades into it without an edge."""
    is_low_contrast: np.ndarray
    """It matches the support's colour, whether or not an edge encloses it."""


def find_image_foreground(layers: Layers) -> ImageForeground | None:
    """Return the foreground on a plain support; None if there is no such support."""
    model = compute_support_contrast(layers.lab, layers.on_support, layers.is_hole)
    if model is None:
        return None
    is_high_contrast = model.contrast > _MIN_FOREGROUND_CONTRAST
    is_low_contrast = model.contrast < _MAX_SUPPORT_CONTRAST
    is_support = _flood_support(layers, is_low_contrast)
    is_object = is_high_contrast & ~(dilate(is_support, 1) | layers.is_excluded)
    is_object &= _extend_hull(layers, model, is_high_contrast)
    is_object |= _find_transparent_objects(layers, model.hull, is_object)
    is_object = erode(dilate(is_object, 1, cv2.MORPH_CROSS), 1, cv2.MORPH_CROSS)
    pinholes = [c for c in find_holes(is_object) if cv2.contourArea(c) < _MAX_PINHOLE_AREA_PX]
    # An opening by 2x2 pixels removes hairlines, such as the joints of a table.
    kernel = np.ones((2, 2), np.uint8)
    opened = cv2.erode(fill_contours(is_object, pinholes).view(np.uint8), kernel, anchor=(0, 0))
    is_object = cv2.dilate(opened, kernel, anchor=(1, 1)).view(bool)
    if _is_repeated_motif(layers, is_object):
        return None
    return ImageForeground(is_object, is_support, is_low_contrast)


def _is_repeated_motif(layers: Layers, is_object: np.ndarray) -> bool:
    """Return whether many flat patches of the support share one colour, as on a printed cloth."""
    sparse = np.s_[::2, ::2]
    on_support = layers.on_support[sparse]
    is_flat = is_object[sparse] & on_support
    patches = find_components(is_flat)
    areas = patches.areas
    is_patch = areas >= _MIN_MOTIF_AREA_PX / 4
    if np.count_nonzero(is_patch) < _MIN_LARGE_MOTIF_COUNT:
        return False
    labels = patches.paint_labels()
    sums = [np.bincount(labels[is_flat], channel) for channel in layers.lab[sparse][is_flat].T]
    colours = (np.transpose(sums)[is_patch] / areas[is_patch, None]).astype(np.uint8)
    bins = quantise_colours(np.ascontiguousarray(colours[None]))[0]
    counts = np.bincount(bins)
    is_large = np.bincount(bins, areas[is_patch]) > _MIN_MOTIF_FRACTION * on_support.sum()
    return bool(
        (counts >= np.where(is_large, _MIN_LARGE_MOTIF_COUNT, _MIN_SMALL_MOTIF_COUNT)).any()
    )


def _flood_support(layers: Layers, is_low_contrast: np.ndarray) -> np.ndarray:
    """Return the pixels that are connected to the plain support without crossing an edge."""
    max_gradient = max(_MAX_SOFT_GRADIENT, _MAX_SOFT_NOISE_RATIO * layers.gradient_noise)
    is_soft = erode(layers.gradient < max_gradient, 1) & (layers.on_support | layers.is_hole)
    components = find_components(is_soft, connectivity=4)
    plain_areas = components.count_within(is_low_contrast & layers.on_support)
    min_areas = np.maximum(_MIN_SOFT_SUPPORT_FRACTION * components.areas, _MIN_SOFT_SUPPORT_AREA_PX)
    return components.paint_mask(plain_areas > min_areas)


def _extend_hull(
    layers: Layers, model: SupportContrast, is_high_contrast: np.ndarray
) -> np.ndarray:
    """Return the support's hull, with the flat zones that continue an object beyond it."""
    zones = model.zones

    def compute_fractions(mask: np.ndarray) -> np.ndarray:
        return zones.count_within(resize_labels(mask, zones.shape)) / np.maximum(zones.areas, 1)

    overlaps = compute_fractions((model.hull & is_high_contrast) | layers.in_region)
    is_kept = overlaps > _MIN_ZONE_OVERLAP
    is_kept &= compute_fractions(layers.is_excluded) < _MAX_ZONE_EXCLUDED_FRACTION
    return model.hull | dilate(resize_labels(zones.paint_mask(is_kept), model.hull.shape), 3)


def _find_transparent_objects(
    layers: Layers, hull: np.ndarray, is_object: np.ndarray
) -> np.ndarray:
    """Return the broad holes in depth where the image has the support's colour, but texture."""
    closed_holes = erode(dilate(layers.is_hole, 2), 2)
    cores = erode(closed_holes & hull & ~layers.in_region, _MIN_GLASS_RADIUS_PX)
    if not cores.any():
        return cores
    left, top, width, height = cv2.boundingRect(cores.view(np.uint8))
    margin = 2 * _MIN_GLASS_RADIUS_PX + 2  # It covers the dilations and the blur below.
    window = np.s_[
        max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin
    ]
    is_candidate = dilate(cores[window], _MIN_GLASS_RADIUS_PX + 2)
    is_candidate &= layers.is_hole[window] & ~layers.in_region[window]
    holes = find_components(is_candidate)
    areas = holes.areas
    opaque_areas = holes.count_within(is_object[window])
    is_glass = (areas > _MIN_GLASS_AREA_PX) & (opaque_areas < 0.5 * areas)
    glass = np.zeros_like(cores)
    if is_glass.any():
        noise = layers.gradient_noise
        # Clipping keeps one strong edge nearby from passing for texture.
        texture = cv2.blur(np.minimum(layers.gradient[window], np.float32(6 * noise)), (11, 11))
        is_textured = texture > _MIN_GLASS_TEXTURE_RATIO * noise
        is_glass &= holes.count_within(is_textured) > 0.6 * areas
        glass[window] = erode(dilate(holes.paint_mask(is_glass), 2), 3)
    return glass
