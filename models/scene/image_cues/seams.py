"""Separate flush objects, such as cartons on a pallet, at the dark seams between them."""

from dataclasses import replace

import cv2
import numpy as np

from ...region import Region
from ..segmentation.depth_grid import DepthGrid
from ..segmentation.label_runs import find_components
from ..segmentation.scene_decomposition import SceneDecomposition
from .layers import extract_regions, paint_regions, upsample_cells
from .morphology import dilate, erode, find_outline_points
from .watershed import BACKGROUND, flood_markers

_MAX_SEAM_WIDTH_PX = 9
"""Packing tape and shadows are wider."""
_MIN_SEAM_DARKENING = 0.05
_MAX_SEAM_FRACTION = 0.2
"""A surface with more dark detail is printed, and its lines are no evidence of a seam."""
_MAX_OUTLINE_GAP_PX = 6
"""A seam runs to the outline; a bar code does not."""
_SEAM_GAP_M = 0.025
"""Seams are closed across gaps of twice this."""
_FACE_AREA_RANGE_M2 = (0.005, 0.6)
_MAX_FACE_ASPECT_RATIO = 3.5
_MIN_FACE_SOLIDITY = 0.82
_MIN_EXPLAINED_FRACTION = 0.7
_MIN_FACE_COUNT = 3
"""Two faces may be the flaps of one carton."""
_MIN_LAYER_HEIGHT_M = 0.03
_MIN_PARALLEL_COSINE = 0.98
_FACE_OBJECTNESS = 0.9
_FLAP_OBJECTNESS = 0.4


def split_at_seams(
    lab: np.ndarray, scene: SceneDecomposition, regions: list[Region]
) -> tuple[list[Region], list[Region]]:
    """Return `regions` with flush objects separated, and the splits too uncertain for that.

    A raised plane that seams divide is a layer of objects, and adds regions of its own.
    """
    height, width = scene.grid.frame_depth_m.shape
    seam_width_px = 2 * round(_MAX_SEAM_WIDTH_PX * width / lab.shape[1] / 2 - 0.5) + 1
    lab = lab if lab.shape[:2] == (height, width) else cv2.resize(lab, (width, height))
    faces = [
        _find_faces(lab, scene.grid, region, seam_width_px)
        for region in regions + _extract_raised_planes(scene, regions)
    ]
    if max(map(len, faces), default=0) < _MIN_FACE_COUNT:
        flaps = [face for group in faces[: len(regions)] for face in group]
        return regions, [replace(flap, objectness=_FLAP_OBJECTNESS) for flap in flaps]
    whole = [region for region, group in zip(regions, faces, strict=False) if not group]
    return whole + [face for group in faces for face in group], []


def _extract_raised_planes(scene: SceneDecomposition, regions: list[Region]) -> list[Region]:
    """Return the pixels of each plane that lies above a parallel one, disjoint from `regions`."""
    surfaces = []
    for label, plane in enumerate(scene.planes, 1):
        if any(
            plane.normal @ lower.normal > _MIN_PARALLEL_COSINE
            and np.mean(plane.points @ lower.normal) + lower.offset_m > _MIN_LAYER_HEIGHT_M
            for lower in scene.planes
        ):
            mask = upsample_cells(scene.grid, (scene.plane_labels == label) & scene.roi_mask)
            mask = mask & (paint_regions(regions, mask.shape) == 0)
            surfaces += [Region.from_mask(mask)] if mask.any() else []
    return surfaces


def _find_faces(
    lab: np.ndarray, grid: DepthGrid, region: Region, seam_width_px: int
) -> list[Region]:
    """Return the two or more convex faces into which seams divide `region`, or none."""
    depth_m, area_px = grid.frame_depth_m[region.window], region.area
    mean_depth_m = cv2.mean(depth_m, (region.mask & (depth_m > 0)).view(np.uint8))[0]
    pixel_m = mean_depth_m * grid.pitch / grid.step
    if area_px * pixel_m**2 < 2 * _FACE_AREA_RANGE_M2[0]:
        return []
    lightness = cv2.extractChannel(lab[region.window], 0)
    kernel = np.ones((seam_width_px, seam_width_px), np.uint8)
    closed = cv2.morphologyEx(lightness, cv2.MORPH_CLOSE, kernel)
    is_dark = cv2.convertScaleAbs(closed, alpha=1 - _MIN_SEAM_DARKENING, beta=-2) > lightness
    mask = erode(dilate(region.mask, 2), 2).view(np.uint8)
    mask = cv2.copyMakeBorder(mask, 1, 1, 1, 1, cv2.BORDER_CONSTANT).view(bool)
    is_inner = erode(mask, _MAX_OUTLINE_GAP_PX)[1:-1, 1:-1]
    if np.count_nonzero(is_dark & is_inner) > _MAX_SEAM_FRACTION * np.count_nonzero(is_inner):
        return []
    lines = find_components(dilate(is_dark, 1))
    mask[1:-1, 1:-1] &= ~(lines.paint_mask(lines.count_within(~is_inner) > 0) & is_dark)
    distances_px = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    cores = find_components(distances_px > _SEAM_GAP_M / pixel_m)
    if cores.count < 3:
        return []
    markers = cores.paint_labels()
    # A face extends only as far round its core as it was eroded, which drops stray spurs.
    is_near = dilate(markers > 0, round(1.3 * _SEAM_GAP_M / pixel_m)) & region.mask
    markers[~is_near] = BACKGROUND
    flood_markers(lab[region.window], markers, is_near)
    left, top = region.box[:2]
    faces = extract_regions(markers, cores.areas > 0).values()
    faces = [
        Region.from_mask(f.mask, left + f.box[0], top + f.box[1])
        for f in faces
        if _is_face(f.mask, pixel_m)
    ]
    explained_px = sum(np.count_nonzero(face.mask) for face in faces)
    if len(faces) < 2 or explained_px < _MIN_EXPLAINED_FRACTION * area_px:
        return []
    return [replace(face, objectness=_FACE_OBJECTNESS) for face in faces]


def _is_face(mask: np.ndarray, pixel_m: float) -> bool:
    area_px = np.count_nonzero(mask)
    hull = cv2.convexHull(find_outline_points(mask))
    short_px, long_px = sorted(cv2.minAreaRect(hull)[1])
    return bool(
        _FACE_AREA_RANGE_M2[0] < area_px * pixel_m**2 < _FACE_AREA_RANGE_M2[1]
        and area_px > _MIN_FACE_SOLIDITY * cv2.contourArea(hull)
        and long_px < _MAX_FACE_ASPECT_RATIO * short_px
    )
