"""Combine depth regions with the image: complete them, snap their outlines, add what they miss."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ....drivers import Frame
from ...preprocessing.depth import backproject_depth
from ...region import Region
from ..segmentation.scene_decomposition import SceneDecomposition
from .colour import convert_to_lab
from .fragment_merging import MIN_OBJECT_AREA_PX, FragmentGraph
from .fragments import Fragments, cut_fragments
from .image_foreground import ImageForeground, find_image_foreground
from .layers import Layers, build_layers, extract_regions, get_working_shape
from .morphology import dilate, fill_contours, find_holes, find_outline_points, resize_labels
from .seams import split_at_seams

_MIN_AGREEING_IOU = 0.94
"""A depth outline this close to the image's stays: it selects exactly the object's 3D points."""
_MIN_RELIABLE_FRAME_IOU = 0.885
_MIN_RELIABLE_IOU = 0.7
"""Where the whole frame agrees so well, depth is complete and registered, and less will do."""
_MIN_SIMILAR_IOU = 0.8
"""Any other outline this close is only extended."""
_MIN_OUTLINE_GRADIENT = 4.0
_SHARP_OUTLINE_GRADIENT = 15.0
_MIN_PLAIN_SURROUND_FRACTION = 0.5
_MAX_BORDER_HOLE_FRACTION = 0.6
"""Something at the image border with less depth than this may lie beyond the support."""
_MAX_FILLED_HOLE_AREA_PX = 200
_MIN_SPLIT_FRACTION = 0.1
_FLAT_OBJECT_HEIGHT_M = 0.005
_FLAT_LENGTH_RANGE_M = (0.045, 0.7)
_MIN_FLAT_AREA_M2 = 0.0004
"""Of what depth does not show, smaller regions are print or stains, and longer ones are mats."""
_MAX_SUPPORT_NOISE_M = 0.02
"""Noisier depth does not establish that a pixel shows the support."""


@dataclass(frozen=True, eq=False)
class RefinedRegions:
    regions: list[Region]
    """Disjoint."""
    parts: list[Region]
    """Depth regions that were merged into one of `regions`, with their outlines snapped."""

    def fit_splits(self, splits: list[tuple[Region, Region]]) -> list[Region]:
        """Return `parts`, and both sides of the `splits` of depth regions, with new outlines."""
        parts = list(self.parts)
        for first, second in splits:
            whole = max(self.regions, key=first.count_overlap, default=None)
            if whole is None or not whole.count_overlap(first) * whole.count_overlap(second):
                continue
            is_first = _find_nearer_pixels(first.crop_mask(whole.box), second.crop_mask(whole.box))
            for mask in (whole.mask & is_first, whole.mask & ~is_first):
                part = Region.from_mask(mask, *whole.box[:2])
                parts.append(replace(part, objectness=first.objectness))
        return parts


def _find_nearer_pixels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the pixels nearer to the mask `first` than to `second`; outside both, coarsely."""
    first_distance, second_distance = (
        cv2.distanceTransform((~mask[::2, ::2]).view(np.uint8), cv2.DIST_L2, 3)
        for mask in (first, second)
    )
    return first | (resize_labels(first_distance < second_distance, first.shape) & ~second)


def refine_regions(
    frame: Frame,
    scene: SceneDecomposition,
    regions: list[Region],
    excluded_cells: np.ndarray,
    is_point_allowed: Callable[[np.ndarray], bool],
) -> RefinedRegions:
    """Refine the depth `regions` of `frame`, which must have an image.

    `excluded_cells`, bool (h, w) on the scene's grid, are known to be no object. An object that
    only the image shows is kept if `is_point_allowed` for its centre (3,) on the support.
    """
    lab = convert_to_lab(frame, get_working_shape(frame))
    regions, flaps = split_at_seams(lab, scene, regions)
    layers = build_layers(frame, lab, scene, regions, excluded_cells)
    foreground = find_image_foreground(layers)
    if foreground is None and frame.image_kind == "amplitude":
        return RefinedRegions(regions, flaps)  # It has the same edges as depth.
    fragments = cut_fragments(layers, foreground, regions)
    objectness = np.array([region.objectness for region in regions], float)
    graph = FragmentGraph(fragments, layers, objectness, _measure_heights(scene, regions))
    if foreground is not None:
        graph.remove_clutter()
        graph.merge_objects()
    labels = fragments.runs.map_labels(graph.roots).paint_labels()
    scores = graph.objectness.copy()
    if foreground is not None:
        for label, region in extract_regions(labels, graph.depth_areas == 0).items():
            scores[label] = _score_image_region(region, label, labels, graph, layers, foreground)

    labels = resize_labels(labels, frame.shape)
    _restore_depth_outlines(labels, regions, graph.roots)
    refined = []
    for label, region in extract_regions(labels, scores > 0).items():
        if graph.depth_areas[label] or _is_plausible(frame, scene, region, is_point_allowed):
            is_measured = graph.depth_areas[label] > 0.5 * graph.areas[label]
            is_available = region.mask | (labels[region.window] == 0)
            mask = _fill_holes(region.mask, is_measured) & is_available
            refined.append(Region(region.box, mask, float(scores[label])))
    return RefinedRegions(refined, flaps + _extract_parts(frame, fragments, graph, regions))


def _measure_heights(scene: SceneDecomposition, regions: list[Region]) -> np.ndarray:
    """Return the height in metres of each region's top above the support, (n,)."""
    grid, step = scene.grid, scene.grid.step
    heights_m = cv2.transform(grid.cloud, scene.to_support[2:]) * (grid.depth_m > 0)
    heights_m = cv2.copyMakeBorder(heights_m, 0, 1, 0, 1, cv2.BORDER_REPLICATE)
    tops_m = np.zeros(len(regions))
    for index, region in enumerate(regions):
        cells = region.mask[::step, ::step]
        window = heights_m[region.box[1] // step :, region.box[0] // step :]
        tops_m[index] = window[: len(cells), : cells.shape[1]][cells].max(initial=0)
    return tops_m


def _score_image_region(
    region: Region,
    label: int,
    labels: np.ndarray,
    graph: FragmentGraph,
    layers: Layers,
    foreground: ImageForeground,
) -> float:
    """Return the objectness of a region without depth support, or 0 to reject it.

    It needs a sharp outline, unless it is a hole in depth, and plain support round it.
    """
    left, top, right, bottom = region.box
    height, width = labels.shape
    hole_fraction = layers.is_hole[region.window][region.mask].mean()
    is_at_border = min(left, top, width - right, height - bottom) < 3
    if graph.areas[label] < MIN_OBJECT_AREA_PX:
        return 0.0
    if is_at_border and hole_fraction > _MAX_BORDER_HOLE_FRACTION:
        return 0.0
    gradient = graph.get_outline_gradient(label)
    if gradient < _MIN_OUTLINE_GRADIENT and hole_fraction < 0.7:
        return 0.0
    window = np.s_[max(top - 6, 0) : bottom + 6, max(left - 6, 0) : right + 6]
    mask = labels[window] == label
    surround = dilate(mask, 6) & ~dilate(mask, 3) & (labels[window] == 0)
    is_plain = foreground.is_support[window] | foreground.is_low_contrast[window]
    plain_fraction = np.count_nonzero(is_plain & surround) / max(np.count_nonzero(surround), 1)
    if plain_fraction < _MIN_PLAIN_SURROUND_FRACTION:
        return 0.0
    sharpness = max(min(gradient / _SHARP_OUTLINE_GRADIENT, 1), hole_fraction)
    isolation = graph.contacts[label, 0] / max(graph.contacts[label].sum(), 1)
    return 0.9 * plain_fraction * (0.5 + 0.5 * sharpness) * (0.5 + 0.5 * isolation)


def _restore_depth_outlines(labels: np.ndarray, regions: list[Region], roots: np.ndarray) -> None:
    """Where the image confirms a depth region, put its outline back into `labels`, in place."""
    is_root = np.zeros(len(roots), bool)
    is_root[roots[1 : len(regions) + 1]] = True
    snapped_regions = extract_regions(labels, is_root)
    pairs = [
        (region, snapped_regions[root], root)
        for region, root in zip(regions, roots[1:].tolist(), strict=False)
        if root in snapped_regions
    ]
    overlaps = np.array([region.count_overlap(snapped) for region, snapped, _ in pairs])
    unions = np.array([region.area + snapped.area for region, snapped, _ in pairs]) - overlaps
    is_depth_reliable = overlaps.sum() > _MIN_RELIABLE_FRAME_IOU * unions.sum()
    min_iou = _MIN_RELIABLE_IOU if is_depth_reliable else _MIN_AGREEING_IOU
    agreeing = []
    for (region, snapped, root), iou in zip(pairs, overlaps / unions, strict=True):
        window = labels[region.window]
        if iou > min_iou:
            is_own = snapped.mask & (labels[snapped.window] == root)
            np.copyto(labels[snapped.window], 0, where=is_own)
            agreeing.append((region, root))
        elif iou > _MIN_SIMILAR_IOU:
            np.copyto(window, root, where=region.mask & (window == 0))
    for region, root in agreeing:
        np.copyto(labels[region.window], root, where=region.mask)


def _fill_holes(mask: np.ndarray, is_measured: bool) -> np.ndarray:
    """Fill the holes of `mask`, except large off-centre ones in a region that depth measured.

    Those are openings, such as a mug's handle. A central one is the bottom of a plate.
    """
    holes = find_holes(mask)
    if holes and is_measured:
        moments = cv2.moments(mask.view(np.uint8), binaryImage=True)
        centre = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
        holes = [
            contour
            for contour in holes
            if cv2.contourArea(contour) < _MAX_FILLED_HOLE_AREA_PX
            or cv2.pointPolygonTest(contour, centre, measureDist=False) >= 0
        ]
    return fill_contours(mask, holes)


def _is_plausible(
    frame: Frame,
    scene: SceneDecomposition,
    region: Region,
    is_point_allowed: Callable[[np.ndarray], bool],
) -> bool:
    """Return whether a region that depth missed may be an object lying on the support."""
    assert scene.support is not None
    left, top, right, bottom = region.box
    row, column = (top + bottom) // 2, (left + right) // 2
    window = np.s_[row : row + 1, column : column + 1]
    ray = backproject_depth(np.ones((1, 1), np.float32), frame, window)[0, 0]
    distance_m = scene.support.offset_m - _FLAT_OBJECT_HEIGHT_M
    centre = ray * distance_m / max(-float(ray @ scene.support.normal), 1e-3)
    step = scene.grid.step
    noise_m = scene.grid.noise_m[top // step : bottom // step + 1, left // step : right // step + 1]
    pixel_m = centre[2] * scene.grid.pitch / step
    length_m = pixel_m * max(cv2.minAreaRect(find_outline_points(region.mask))[1])
    return bool(
        _FLAT_LENGTH_RANGE_M[0] < length_m < _FLAT_LENGTH_RANGE_M[1]
        and region.area * pixel_m**2 > _MIN_FLAT_AREA_M2
        and noise_m.sum() < _MAX_SUPPORT_NOISE_M * noise_m.size
        and is_point_allowed(centre)
    )


def _extract_parts(
    frame: Frame, fragments: Fragments, graph: FragmentGraph, regions: list[Region]
) -> list[Region]:
    """Return the fragments of depth regions that are a substantial part of a merged object."""
    fractions = fragments.runs.areas / np.maximum(graph.areas[graph.roots], 1)
    is_part = (fractions > _MIN_SPLIT_FRACTION) & (fractions < 0.7) & (graph.roots > 0)
    is_part[len(regions) + 1 :] = False
    if not is_part.any():
        return []
    parts = extract_regions(resize_labels(fragments.labels, frame.shape), is_part)
    return [
        replace(part, objectness=0.5 * regions[label - 1].objectness)
        for label, part in parts.items()
    ]
