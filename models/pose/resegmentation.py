"""Correct regions with a posed mesh: find its fragments, and cut out what is not on it."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ...drivers import Frame
from ..preprocessing.depth import compute_point_cloud
from ..region import Region
from .icp import match_points
from .observation import observe_region
from .picking import PosedObject

_MIN_FRAGMENT_FRACTION = 0.8
"""Of a fragment's points, on the posed surface."""
_FRAGMENT_POINT_COUNT = 100
_FRAGMENT_TOLERANCES, _SPLIT_TOLERANCES = 1.5, 3.0
"""The distances from the surface, in fit tolerances, within and beyond which points are moved."""
_MAX_SPLIT_SCORE, _MIN_SPLIT_COVERAGE = 0.8, 0.35
_MIN_REMAINDER_FRACTION = 0.15
"""Of the region. Less is a mask's error or a deviation from the mesh, not another object."""


def is_fragment(frame: Frame, other: PosedObject, item: PosedObject) -> bool:
    """Whether the points of `other` lie on the posed mesh of `item`."""
    model = item.geometry and item.geometry.model
    if not (item.decision and item.view and model and model.is_complete):
        return False
    if other.decision and other.recognition.label != item.recognition.label:
        return False
    first_m, second_m = other.recognition.position_m, item.recognition.position_m
    if not first_m or not second_m:
        return False
    if np.linalg.norm(np.subtract(first_m, second_m)) > model.surface.diameter_m:
        return False
    view = other.view or observe_region(frame, other.recognition.region, is_coarse=True)
    if view is None:
        return False
    points_m = view.points_m[:_FRAGMENT_POINT_COUNT]
    distances_m = match_points(model.surface, points_m, item.decision.transform)[1]
    is_on_surface = distances_m < _FRAGMENT_TOLERANCES * item.view.tolerance_m
    return bool(is_on_surface.mean() > _MIN_FRAGMENT_FRACTION)


def merge_regions(shape: tuple[int, int], regions: Sequence[Region]) -> Region:
    """Return the union of `regions`, with the first one's objectness."""
    mask = np.zeros(shape, bool)
    for region in regions:
        mask[region.window] |= region.mask
    return replace(Region.from_mask(mask), objectness=regions[0].objectness)


def split_region(frame: Frame, item: PosedObject) -> tuple[Region, Region] | None:
    """Return the part of the region on the posed mesh, and the rest; None if the rest is small."""
    model = item.geometry and item.geometry.model
    decision, region = item.decision, item.recognition.region
    if not (decision and item.view and model and model.is_complete):
        return None
    if decision.score > _MAX_SPLIT_SCORE or decision.coverage < _MIN_SPLIT_COVERAGE:
        return None
    cloud_m = compute_point_cloud(frame, region.box)
    has_depth = region.mask & (cloud_m[..., 2] > 0)
    points_m = cloud_m[has_depth].astype(float)
    distances_m = match_points(model.surface, points_m, decision.transform)[1]
    is_off_surface = np.zeros(region.mask.shape, np.uint8)
    is_off_surface[has_depth] = distances_m > _SPLIT_TOLERANCES * item.view.tolerance_m
    is_off_surface = cv2.morphologyEx(is_off_surface, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_off_surface)
    areas = statistics[1:, cv2.CC_STAT_AREA]
    if areas.max(initial=0) < _MIN_REMAINDER_FRACTION * np.count_nonzero(has_depth):
        return None
    remainder = np.isin(labels, 1 + np.flatnonzero(areas > _MIN_REMAINDER_FRACTION * areas.max()))
    left, top = region.box[:2]
    kept = Region.from_mask(has_depth & (is_off_surface == 0), left, top)
    rest = Region.from_mask(remainder, left, top)
    return replace(kept, objectness=region.objectness), replace(rest, objectness=region.objectness)
