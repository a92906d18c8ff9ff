"""Segment every object in a scene from its depth and its image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...drivers import Frame, InputError
from ..preprocessing.depth import clip_depth_range, repair_depth
from ..region import Region
from .empty import EmptyScene
from .geometry import Pose, Volume
from .image_cues.colour_affinity import ColourPairScorer
from .image_cues.refinement import refine_regions
from .segmentation.depth_grid import MAX_NOISE_M, DepthGrid, build_depth_grid, get_grid_slices
from .segmentation.hypotheses import extract_regions, score_objects, split_objects
from .segmentation.oversegmentation import MAX_SEGMENT_COUNT
from .segmentation.planes import Plane, find_planes
from .segmentation.scene_decomposition import SceneDecomposition, decompose_scene
from .segmentation.segment_merging import merge_segments

MAX_OBJECT_COUNT = 2000
_MAX_COARSE_SEGMENT_COUNT = 250
"""With more segments, objects are too small for the default grid. A cluttered desk has 130."""
_MAX_REFINED_COUNT = 500
"""With more objects than this, they are too small for the image to improve their outlines."""
_MIN_CHANGE_M = 0.006
"""The smallest difference from the empty scene, beyond the noise, that counts as foreground."""


@dataclass(frozen=True)
class SceneSettings:
    """Prior knowledge of a fixed camera's scene."""

    max_range_m: float | None = None
    volume: Volume | None = None
    """Only points inside it are segmented. It is in the frame of `pose`, if there is one."""
    empty: EmptyScene | None = None
    """Only points in front of it are segmented."""
    pose: Pose | None = None
    use_image: bool = True
    """False segments by depth alone: several times faster, but misses flat and shiny objects."""

    @property
    def rules_out_background(self) -> bool:
        return self.volume is not None or self.empty is not None


@dataclass(frozen=True, eq=False)
class SegmentationResult:
    regions: list[Region]
    """Disjoint, and in descending order of area."""
    support: Plane | None = None
    """The main support in the camera's axes; None where none is in view."""
    alternatives: Sequence[Region] = ()
    """Parts of `regions` that may be separate objects, in descending order of objectness."""
    warnings: tuple[str, ...] = ()
    """Why `regions` may be incomplete, as sentences for the user."""
    refine_with_image: Callable[[], "SegmentationResult"] | None = None
    """Returns the result with `use_image`, reusing this one's planes and segments.

    None unless the frame has an image that was not used.
    """

    @property
    def up(self) -> np.ndarray | None:
        """The unit normal of `support`, (3,)."""
        return self.support and self.support.normal


def segment_objects(frame: Frame, settings: SceneSettings = SceneSettings()) -> SegmentationResult:
    """Segment the depth of `frame` into objects, then refine and complete them with its image.

    Raises `InputError` if `settings` do not suit `frame`.
    """
    frame = repair_depth(frame)
    scene = _decompose_frame(frame, settings)
    if len(scene.graph.segments) > _MAX_COARSE_SEGMENT_COUNT and scene.grid.step > 1:
        scene = _decompose_frame(frame, settings, scene.grid.step // 2)
    return _group_segments(frame, scene, settings)


def _group_segments(
    frame: Frame, scene: SceneDecomposition, settings: SceneSettings
) -> SegmentationResult:
    image = frame.image if settings.use_image else None
    if image is not None and frame.image_kind == "colour":
        partitions = merge_segments(scene.graph, ColourPairScorer(image, scene))
    else:
        partitions = merge_segments(scene.graph)
    best = partitions[-1]
    objectness, is_background = score_objects(scene, best, settings.rules_out_background)
    labels = np.flatnonzero(objectness)
    labels = labels[np.argsort(-best.graph.segments["cell_count"][labels], kind="stable")]
    regions = extract_regions(scene, best, labels[:MAX_OBJECT_COUNT], objectness)
    warnings = ()
    if len(labels) > MAX_OBJECT_COUNT or len(scene.graph.segments) > MAX_SEGMENT_COUNT:
        warnings = (
            f"the frame exceeds the limit of {MAX_OBJECT_COUNT:,} objects or "
            f"{MAX_SEGMENT_COUNT:,} surface segments: only the largest objects are listed",
        )
    refined = None
    if image is not None and len(regions) <= _MAX_REFINED_COUNT:
        excluded_cells = scene.segment_runs.paint_mask(is_background[best.labels])
        excluded_cells |= ~scene.roi_mask & (scene.grid.depth_m > 0)
        refined = refine_regions(
            frame, scene, regions, excluded_cells, partial(_is_flat_object_allowed, settings)
        )
        regions = sorted(refined.regions, key=lambda region: -region.area)

    def compute_alternatives() -> list[Region]:
        splits = split_objects(scene, partitions, objectness > 0)
        parts = refined.fit_splits(splits) if refined else [part for s in splits for part in s]
        return sorted(parts, key=lambda region: -region.objectness)

    refine_with_image = None
    if image is None and frame.image is not None:
        image_settings = replace(settings, use_image=True)
        refine_with_image = partial(_group_segments, frame, scene, image_settings)
    alternatives = _LazyRegions(compute_alternatives)
    return SegmentationResult(regions, scene.support, alternatives, warnings, refine_with_image)


def warm_up_segmentation() -> None:
    """Compile every kernel of `segment_objects`, on a scene that reaches each stage."""
    depth_m = np.ones((120, 160), np.float32)
    depth_m[50:70, 40:120], depth_m[30:90, 75:85] = 0.95, 0.8  # A bar under an occluder.
    unreliable = np.zeros(depth_m.shape, bool)
    unreliable[10, 10] = True
    segment_objects(Frame(depth_m, (depth_m * 200).astype(np.uint8), unreliable=unreliable))


@dataclass(frozen=True, eq=False)
class _LazyRegions(Sequence[Region]):
    """Regions computed on first access, so that a caller that ignores them does not pay."""

    compute_regions: Callable[[], list[Region]]

    def __len__(self) -> int:
        return len(self._regions)

    def __getitem__(self, index: Any) -> Any:
        return self._regions[index]

    @cached_property
    def _regions(self) -> list[Region]:
        return self.compute_regions()


def _is_flat_object_allowed(settings: SceneSettings, point: np.ndarray) -> bool:
    """Return whether `settings` allow an object at `point` (3,) that only the image shows.

    An empty scene holds no image, so it could not tell such an object from a fixture.
    """
    if settings.empty is not None or point[2] > (settings.max_range_m or np.inf):
        return False
    points = settings.pose.apply(point[None]) if settings.pose else point[None]
    return settings.volume is None or bool(settings.volume.contains(points)[0])


def _decompose_frame(
    frame: Frame, settings: SceneSettings, step: int | None = None
) -> SceneDecomposition:
    grid = build_depth_grid(frame, step)
    return decompose_scene(grid, compute_roi_mask(frame, grid, settings), *find_planes(grid))


def compute_roi_mask(frame: Frame, grid: DepthGrid, settings: SceneSettings) -> np.ndarray:
    """Return the cells of `grid` with a usable reading that `settings` allow, bool (h, w)."""
    roi_mask = clip_depth_range(grid.depth_m, settings.max_range_m) > 0
    roi_mask &= grid.noise_m < MAX_NOISE_M
    if settings.volume is not None:
        if frame.lens is None or not frame.lens.has_centre:
            raise InputError("a working volume needs the camera's lens: give fx, fy, cx and cy")
        points = grid.cloud.reshape(-1, 3)
        points = settings.pose.apply(points) if settings.pose else points
        roi_mask &= settings.volume.contains(points).reshape(roi_mask.shape)
    if settings.empty is not None:
        nearest_m = settings.empty.nearest_m
        if nearest_m.shape != frame.shape:
            raise InputError(
                "the empty scene is {1}x{0} but the frame is {3}x{2}: capture it again".format(
                    *nearest_m.shape, *frame.shape
                )
            )
        margin_m = _MIN_CHANGE_M + 2 * grid.noise_m
        roi_mask &= grid.depth_m + margin_m < nearest_m[get_grid_slices(grid.step)]
    return roi_mask
