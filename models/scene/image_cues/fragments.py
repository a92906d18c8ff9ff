"""Cut the foreground into fragments whose outlines follow the image's edges.

Each depth region seeds one fragment. Foreground that depth missed seeds more: one for each broad
area of one colour, and one for each thin structure.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ...region import Region
from ..segmentation.label_runs import LabelRuns, encode_labels, find_components
from .hole_completion import complete_regions
from .image_foreground import ImageForeground
from .layers import Layers
from .morphology import dilate, erode
from .watershed import BACKGROUND, flood_markers

MIN_CONFIDENT_OBJECTNESS = 0.6
_VALID_BAND_PX = 2
_HOLE_BAND_PX = 8
"""How far an outline may move outwards over depth readings, and over holes, without contrast."""
_MAX_MISREGISTRATION_PX = 6
_CONTACT_SHADOW_PX = 8
"""Contrast on the support this near a confident region may be its shadow, so an edge decides."""
_MIN_CONTRASTING_FRACTION = 0.6
_MIN_BROAD_RADIUS_PX = 5
"""Pens, cutlery and cables are thinner."""
_MIN_SEED_DISTANCE_PX = 10
_MAX_SEED_GRADIENT_RATIO = 8
_MIN_BROAD_SEED_AREA_PX = 40
_MIN_THIN_SEED_AREA_PX = 25
_MAX_SEED_COUNT = 250
"""Of each kind; the largest are kept."""


@dataclass(frozen=True, eq=False)
class Fragments:
    labels: np.ndarray
    """int32 (H, W): 0 for background, then the depth regions' labels, then the image's."""
    runs: LabelRuns
    """Of `labels`."""
    is_thin: np.ndarray
    """By label: whether the fragment grew from a thin structure."""


def cut_fragments(
    layers: Layers, foreground: ImageForeground | None, regions: list[Region]
) -> Fragments:
    """Return the fragments for the depth `regions`, which `layers.depth_labels` numbers."""
    in_region, depth_labels = layers.in_region, layers.depth_labels
    markers = complete_regions(layers)
    is_background = ~(layers.is_hole | dilate(in_region, _VALID_BAND_PX))
    is_background |= ~dilate(markers > 0, _HOLE_BAND_PX) | ~layers.is_covered
    _erode_labels(markers)
    is_thin = np.zeros(len(regions) + 1, bool)
    is_foreground = np.zeros_like(in_region)
    if foreground is not None:
        is_object = foreground.is_object
        is_contrasting = _find_contrasting_regions(layers.depth_runs, is_object)
        # Where depth overshoots an object that contrasts, the image has the better outline.
        is_interior = erode(dilate(in_region, 3), 3 + _MAX_MISREGISTRATION_PX)
        np.copyto(markers, 0, where=is_contrasting & ~(is_object | is_interior))
        is_plain = foreground.is_support & foreground.is_low_contrast
        is_background |= is_plain & ~dilate(in_region & ~is_contrasting, _VALID_BAND_PX)
        is_background &= (foreground.is_low_contrast | ~dilate(is_object, 2)) & ~is_object

        is_confident = np.array([0, *(r.objectness for r in regions)]) > MIN_CONFIDENT_OBJECTNESS
        near_confident = dilate(layers.depth_runs.paint_mask(is_confident), _CONTACT_SHADOW_PX)
        is_foreground = is_object & ~(near_confident & layers.on_support)
        broad_count, thin_count = _add_image_seeds(
            markers, len(regions), layers, is_object, is_foreground
        )
        is_thin = np.repeat([False, True], [len(regions) + 1 + broad_count, thin_count])
    np.copyto(markers, depth_labels, where=~layers.is_covered)
    np.copyto(markers, BACKGROUND, where=is_background & (markers == 0))
    flood_markers(layers.lab, markers, is_foreground)
    runs = encode_labels(markers, len(is_thin))
    return Fragments(runs.paint_labels(), runs, is_thin)


def _erode_labels(labels: np.ndarray) -> None:
    """Clear the outermost pixel of each of `labels` in place, except in structures too thin."""
    values, kernel = labels.astype(np.uint16), np.ones((3, 3), np.uint8)
    is_inner = (cv2.erode(values, kernel) == cv2.dilate(values, kernel)) & (values > 0)
    np.copyto(labels, 0, where=dilate(is_inner, 2) & ~is_inner)


def _find_contrasting_regions(regions: LabelRuns, is_object: np.ndarray) -> np.ndarray:
    """Return the pixels of the depth `regions` that mostly differ from the support, bool (H, W)."""
    min_areas = _MIN_CONTRASTING_FRACTION * regions.areas
    return regions.paint_mask(regions.count_within(is_object) > min_areas)


def _add_image_seeds(
    markers: np.ndarray,
    last_label: int,
    layers: Layers,
    is_object: np.ndarray,
    is_foreground: np.ndarray,
) -> list[int]:
    """Label broad seeds, then thin ones, in `markers` after `last_label`; return their counts."""
    cores = erode(is_object | layers.in_region, _MIN_BROAD_RADIUS_PX, cv2.MORPH_ELLIPSE)
    is_broad = dilate(cores, _MIN_BROAD_RADIUS_PX + 1, cv2.MORPH_ELLIPSE) & is_object
    is_smooth = layers.gradient < _MAX_SEED_GRADIENT_RATIO * layers.gradient_noise
    near_region = dilate(layers.in_region, 3)
    broad_seeds = is_broad & is_smooth & ~dilate(near_region, _MIN_SEED_DISTANCE_PX - 3)
    thin_seeds = is_foreground & ~(is_broad | near_region)
    counts = []
    for seeds, min_area in (
        (broad_seeds, _MIN_BROAD_SEED_AREA_PX),
        (thin_seeds, _MIN_THIN_SEED_AREA_PX),
    ):
        components = find_components(seeds)
        count = min(int(np.count_nonzero(components.areas >= min_area)), _MAX_SEED_COUNT)
        np.copyto(markers, 0, where=seeds)
        components.rank_by_area(count, last_label + 1).paint_labels(markers)
        last_label += count
        counts.append(count)
    return counts
