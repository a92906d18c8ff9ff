"""Attention: select the object that a frame is about."""

from collections.abc import Callable

import cv2
import numpy as np

from ..drivers import Frame, InputError
from .preprocessing.depth import clip_depth_range, is_whole_view
from .region import Region
from .scene.find import SceneSettings, SegmentationResult, segment_objects
from .scene.segmentation.box_prompt import segment_box, segment_crop

_MIN_RELATIVE_STEP = 0.025
"""Of the depth: a step that noise or a slanted support does not make in two pixels."""
_MIN_CLOSE_UP_SPANS = (0.35, 0.6)
"""The fractions of the frame's sides that a close-up's object spans: the lesser and the greater."""
_MIN_MAIN_COMPONENT_FRACTION = 0.75
"""A mask with less of its area in one connected component is several objects."""
_MIN_SILHOUETTE_FRACTION = 0.15
"""A mask with less of its outline in front of its surroundings is part of a larger surface."""

_Proposer = Callable[[Frame, SceneSettings], SegmentationResult]


def attend(
    frame: Frame, max_range_m: float | None = None, proposer: _Proposer = segment_objects
) -> Region:
    """Return the frame's mask, else the object in its box, else its most salient object.

    A mask or box with no depth inside (glass, black) is returned whole, to be named by its image.
    """
    if frame.mask is not None:
        if not frame.mask.any():
            raise InputError("the mask is empty: mark the object with values above 0")
        region = Region.from_mask(frame.mask)
        if not clip_depth_range(frame.depth_m[region.window], max_range_m).any():
            _require_depth(frame, max_range_m)
        return region
    if frame.box is not None:
        region = segment_box(frame, frame.box, max_range_m)
    else:
        region = _find_salient_region(frame, max_range_m, proposer)
        region = region or segment_crop(frame, max_range_m)
    if region is None:
        _require_depth(frame, max_range_m)
        box = frame.box or (0, 0, frame.shape[1], frame.shape[0])
        region = Region.whole(box)
    return region


def _find_salient_region(
    frame: Frame, max_range_m: float | None, proposer: _Proposer
) -> Region | None:
    if not is_whole_view(frame):
        return None
    regions = proposer(frame, SceneSettings(max_range_m)).regions
    return max(regions, key=lambda region: _compute_saliency(frame, region), default=None)


def _compute_saliency(frame: Frame, region: Region) -> float:
    """Favour a region that is near, central, large and not truncated by the frame's border."""
    height, width = frame.shape
    left, top, right, bottom = region.box
    depth_m = frame.depth_m[region.window][region.mask]
    depth_m = depth_m[depth_m > 0]
    if not depth_m.size:
        return 0.0
    off_centre = np.hypot((left + right) / width - 1, (top + bottom) / height - 1)
    is_truncated = min(left, top, width - right, height - bottom) < 0.02 * width
    return float(
        depth_m.size**0.5 / depth_m.mean() ** 2 * np.exp(-2 * off_centre**2 - 0.7 * is_truncated)
    )


def _require_depth(frame: Frame, max_range_m: float | None) -> None:
    if not frame.depth_m.any():
        raise InputError("the frame has no valid depth: every pixel is 0 or not a number")
    if not clip_depth_range(frame.depth_m, max_range_m).any():
        raise InputError(f"the frame has no valid depth within max_range_m ({max_range_m} m)")


def select_regions(
    frame: Frame, settings: SceneSettings, proposer: _Proposer = segment_objects
) -> SegmentationResult:
    """Return the marked object, else a close crop's object, else every object in the scene."""
    is_marked = frame.mask is not None or frame.box is not None
    if not is_marked and (settings.rules_out_background or is_whole_view(frame)):
        return proposer(frame, settings)
    depth_m = clip_depth_range(frame.depth_m, settings.max_range_m)
    if not (depth_m if frame.mask is None else depth_m[frame.mask]).any():
        return SegmentationResult([], None)
    region = attend(frame, settings.max_range_m, proposer)
    if is_marked or _is_close_up(depth_m, region):
        return SegmentationResult([region], None)
    return proposer(frame, settings)


def _is_close_up(depth_m: np.ndarray, region: Region) -> bool:
    """Return whether `region` is one object that spans most of the frame and has a silhouette."""
    (height, width), mask = region.mask.shape, region.full_mask(depth_m.shape)
    spans = height / depth_m.shape[0], width / depth_m.shape[1]
    if (np.sort(spans) < _MIN_CLOSE_UP_SPANS).any():
        return False
    _, _, stats, _ = cv2.connectedComponentsWithStats(region.mask.astype(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    if areas.max() < _MIN_MAIN_COMPONENT_FRACTION * areas.sum():
        return False
    max_depth_m = cv2.dilate(depth_m * mask, np.ones((5, 5), np.uint8))
    rim = (max_depth_m > 0) & ~mask
    behind = (depth_m[rim] == 0) | (depth_m[rim] > max_depth_m[rim] * (1 + _MIN_RELATIVE_STEP))
    return bool(behind.sum() > _MIN_SILHOUETTE_FRACTION * len(behind))
