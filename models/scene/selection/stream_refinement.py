"""In a stream, spend the image cues and hypothesis selection only on key frames.

Depth alone segments every frame. When the scene has changed and come to rest, one key frame goes
through the whole pipeline. Where its objects differ from those of depth, they replace them for as
long as their pixels stay the same.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ....drivers import Frame
from ...region import Region
from ..find import SegmentationResult

_GRID_COLUMN_COUNT = 80
_MIN_CHANGE = 0.12
"""Of a cell's brightness, or ten times its relative depth: more than sensor noise."""
_MOTION_WINDOW_S, _MAX_RECENT_COUNT = 0.15, 32
"""At a high frame rate, slow motion does not show between consecutive frames."""
_MAX_STILL_FRACTION = 0.01
"""The fraction of cells that may change within that window in a scene at rest."""
_MAX_FIXED_CAMERA_FRACTION = 0.3
"""With more cells changing the camera moves, and no key frame would hold for the next frame."""
_STILL_INTERVAL_S, _MOVING_INTERVAL_S = 0.5, 15.0
_MIN_NEW_CELL_COUNT = 3
_MAX_CHANGED_REGION_FRACTION = 0.15
_MIN_AGREEMENT_IOU = 0.6


@dataclass(frozen=True, eq=False)
class _Thumbnail:
    frame_shape: tuple[int, int]
    step: int
    values: np.ndarray
    """float32 (h, w): log brightness over its median, or scaled log depth; NaN for no reading."""

    @classmethod
    def from_frame(cls, frame: Frame) -> "_Thumbnail":
        step = max(1, min(frame.shape[1] // _GRID_COLUMN_COUNT, frame.shape[0]))
        size = frame.shape[1] // step, frame.shape[0] // step
        if frame.image is None:
            depth_m = cv2.medianBlur(
                cv2.resize(frame.depth_m, size, interpolation=cv2.INTER_NEAREST), 3
            )
            return cls(frame.shape, step, 10 * np.log(np.where(depth_m > 0, depth_m, np.nan)))
        stride = max(1, step // 4)
        sparse = np.atleast_3d(frame.image)[::stride, ::stride]
        brightness = sparse[..., sparse.shape[2] // 2].astype(np.float32)
        brightness = cv2.resize(brightness, size, interpolation=cv2.INTER_AREA)
        # The offset keeps the noise of dark cells from counting as change.
        values = np.log(brightness / (np.median(brightness[::3, ::3]) + 1e-6) + 0.3)
        return cls(frame.shape, step, values)

    def find_changes(self, other: "_Thumbnail | None") -> np.ndarray:
        """Return which cells differ from those of `other`, bool (h, w)."""
        if other is None or other.frame_shape != self.frame_shape:
            return np.ones(self.values.shape, bool)
        return np.abs(self.values - other.values) > _MIN_CHANGE

    def is_unchanged(self, region: Region, changes: np.ndarray) -> bool:
        cells = np.argwhere(region.mask[::2, ::2]) * 2 + region.box[1::-1]
        rows, columns = np.minimum(cells // self.step, np.subtract(changes.shape, 1)).T
        return bool(changes[rows, columns].sum() < _MAX_CHANGED_REGION_FRACTION * len(rows))


class KeyframeRefiner:
    """Corrects one stream's depth segmentations. Use it from one thread at a time."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, _Thumbnail]] = deque(maxlen=_MAX_RECENT_COUNT)
        self._keyframe: _Thumbnail | None = None
        self._keyframe_time_s = -math.inf
        self._keyframe_context: object = None
        self._corrections: list[Region] = []

    def refine_segmentation(
        self,
        frame: Frame,
        segmentation: SegmentationResult,
        time_s: float,
        context: object,
        select_regions: Callable[[], list[Region]],
    ) -> SegmentationResult:
        """Return `segmentation` with the corrections that still hold.

        `select_regions` runs the whole pipeline on `frame`. A new `context`, such as a revision of
        the model, calls for a key frame as a change in the scene does.
        """
        thumbnail = _Thumbnail.from_frame(frame)
        moving_fraction = self._measure_motion(thumbnail, time_s)
        changes = thumbnail.find_changes(self._keyframe)
        is_still = moving_fraction <= _MAX_STILL_FRACTION
        interval_s = _STILL_INTERVAL_S if is_still else _MOVING_INTERVAL_S
        if (
            moving_fraction <= _MAX_FIXED_CAMERA_FRACTION
            and not 0 <= time_s - self._keyframe_time_s < interval_s
            and (changes.sum() >= _MIN_NEW_CELL_COUNT or context != self._keyframe_context)
        ):
            self._corrections = [
                region
                for region in select_regions()
                if all(
                    region.compute_iou(other) < _MIN_AGREEMENT_IOU for other in segmentation.regions
                )
            ]
            self._keyframe, self._keyframe_time_s = thumbnail, time_s
            self._keyframe_context = context
            if not is_still:
                # Whatever moves now would be a new object for this one frame.
                return segmentation
            changes[:] = False
        corrections = [
            region for region in self._corrections if thumbnail.is_unchanged(region, changes)
        ]
        return replace(segmentation, regions=_apply_corrections(segmentation.regions, corrections))

    def _measure_motion(self, thumbnail: _Thumbnail, time_s: float) -> float:
        """Return the fraction of cells that changed over the last `_MOTION_WINDOW_S`."""
        recent = self._recent
        while len(recent) > 1 and time_s - recent[1][0] >= _MOTION_WINDOW_S:
            recent.popleft()
        changes = thumbnail.find_changes(recent[0][1] if recent else None)
        recent.append((time_s, thumbnail))
        return float(changes.mean())


def _apply_corrections(regions: list[Region], corrections: list[Region]) -> list[Region]:
    """Replace the regions that lie mostly within `corrections`; the others keep their pixels."""
    if not corrections:
        return regions
    kept = [
        region
        for region in regions
        if 2 * sum(map(region.count_overlap, corrections)) < region.area
    ]
    kept += [
        correction
        for correction in corrections
        if 2 * sum(map(correction.count_overlap, kept)) < correction.area
    ]
    return sorted(kept, key=lambda region: -region.area)
