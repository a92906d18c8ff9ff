"""Segment the one object that a crop or a box contains."""

from dataclasses import replace

import numpy as np

from ....drivers import Box, Frame
from ...preprocessing.depth import get_lens_or_default, repair_depth
from ...region import Region
from .depth_grid import build_depth_grid
from .foreground import Foreground, extract_foreground
from .mask_upsampling import upsample_regions
from .planes import Plane
from .scene_decomposition import decompose_scene
from .segment_merging import merge_segments

_MARGIN_FRACTION = 0.08
"""Crops usually leave this fraction of their size round the object; a box is padded as much."""
_MAX_CLUTTER_WIDTH_M = 0.6
"""A wider foreground is furniture, which has many parts and is kept whole."""
_MAX_SUPPORTED_BORDER_FRACTION = 0.01
_MAX_HELD_BORDER_FRACTION = 0.35
"""A foreground on more of the border includes neighbours. A held object's arm crosses it too."""
_CELL_ANGLE_RAD = 1 / 180
"""That of the default grid on a VGA frame, for which the pair network was fitted."""


def segment_box(frame: Frame, box: Box, max_range_m: float | None) -> Region | None:
    """Return the object in `box`, or None. The padding shows its support and its neighbours."""
    left, top, right, bottom = box
    dx, dy = (round(_MARGIN_FRACTION * side) + 2 for side in (right - left, bottom - top))
    x, y = max(left - dx, 0), max(top - dy, 0)
    height, width = frame.shape
    padded_box = x, y, min(right + dx, width), min(bottom + dy, height)
    lens = get_lens_or_default(frame)
    if not lens.is_pinhole:  # The whole frame's rays are cached; a crop's would be solved again.
        lens = replace(lens, measured_rays=lens.rays(frame.shape))
    crop = replace(frame.cropped(padded_box), lens=lens.cropped(padded_box))
    region = segment_crop(crop, max_range_m)
    if region is None:
        return None
    mask = region.full_mask(crop.shape)[top - y : bottom - y, left - x : right - x]
    return Region.from_mask(mask, left, top) if mask.any() else None


def segment_crop(crop: Frame, max_range_m: float | None) -> Region | None:
    """Return the foreground of `crop`, or one object of it if it is cluttered; None if empty."""
    crop = repair_depth(crop, max_range_m)
    foreground = extract_foreground(crop)
    if foreground is None:
        return None
    mask = foreground.mask
    border_fraction = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean()
    is_held = foreground.support is None
    max_fraction = _MAX_HELD_BORDER_FRACTION if is_held else _MAX_SUPPORTED_BORDER_FRACTION
    is_cluttered = border_fraction > max_fraction and foreground.width_m < _MAX_CLUTTER_WIDTH_M
    region = _select_centred_object(crop, foreground) if is_cluttered else None
    return region or Region.from_mask(mask)


def _select_centred_object(crop: Frame, foreground: Foreground) -> Region | None:
    """Segment `crop` as a scene, and return the object whose box matches the crop best."""
    grid = build_depth_grid(crop, max(1, round(get_lens_or_default(crop).fx * _CELL_ANGLE_RAD)))
    is_valid = grid.depth_m > 0
    planes, on_plane = [], np.zeros_like(is_valid)
    if foreground.support is not None:
        normal, offset_m = foreground.support[:3], foreground.support[3]
        on_plane = is_valid & (grid.cloud @ normal.astype(np.float32) < -offset_m)
        planes = [Plane(normal, offset_m, grid.cloud[on_plane], 1.0)] if on_plane.any() else []
    scene = decompose_scene(grid, is_valid, planes, on_plane.astype(np.uint8))
    partition = merge_segments(scene.graph)[-1]
    segments = partition.graph.segments[1:]
    if not len(segments):
        return None
    height, width = grid.depth_m.shape
    boxes = scene.segment_runs.map_labels(partition.labels).compute_boxes()[1:]
    boxes = (boxes + np.array([-1, -1, 1, 1])) / (width, height, width, height)
    expected_box = np.repeat([_MARGIN_FRACTION, 1 - _MARGIN_FRACTION], 2)
    scores = segments["cell_count"] / (height * width) - np.abs(boxes - expected_box).sum(axis=1)
    scores -= 2 * segments["truncated_count"] / segments["outline_count"]
    best_label = 1 + int(scores.argmax())
    return upsample_regions(scene, partition.labels, np.array([best_label])).get(best_label)
