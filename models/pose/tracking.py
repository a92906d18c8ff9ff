"""Poses in a stream: refine each track's previous pose, and ration the global searches."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...drivers import Frame
from ..results import Recognition
from ..scene.find import SceneSettings, SegmentationResult
from ..scene.localisation.support import get_plane_equation
from .decision import PoseDecision, decide_pose
from .model_cache import ObjectModelCache
from .object_model import ObjectModel
from .observation import Observation, observe_region
from .picking import PosedObject, complete_recognitions
from .search import refine_pose, search_pose

_MAX_SEARCHES_PER_FRAME = 2
_INITIAL_BACKOFF_S, _MAX_BACKOFF_S = 0.25, 4.0
"""Between global searches that find no pose, or that leave a symmetry which colour may resolve."""
_APPEARANCE_INTERVAL_S = 0.3
"""Depth cannot follow a turn about an axis of symmetry, so colours are checked this often."""
_MAX_EVIDENCE_DROP, _MAX_SCORE_DROP = 0.3, 0.15
"""Below its value at the latest global search: the track may have slipped to a local optimum."""
_MIN_SHIFT_M = 0.005
"""After a larger move of the centroid, refinement also starts from the pose moved with it."""
_STATE_TIMEOUT_S = 5.0


@dataclass(eq=False)
class _TrackState:
    axes: tuple[str, str]
    """The label and the `ObjectModel.axes_id` that `decision` refers to."""
    last_update_s: float
    decision: PoseDecision | None = None
    searched: PoseDecision | None = None
    """The result of the latest global search."""
    centroid_m: np.ndarray | None = None
    next_search_s: float = -math.inf
    next_check_s: float = -math.inf
    backoff_s: float = _INITIAL_BACKOFF_S


class PoseTracker:
    """The poses of one stream's tracks. Use it from one thread at a time."""

    def __init__(self, models: ObjectModelCache, blocking: bool = True) -> None:
        """Without `blocking`, no frame waits for an object model: see `get_geometry`."""
        self.is_outdated = False
        """Whether an object in the latest frame lacked its class's present model."""
        self._models, self._blocking = models, blocking
        self._states: dict[int, _TrackState] = {}

    def add_poses(
        self,
        frame: Frame,
        time_s: float,
        recognitions: Mapping[int, Recognition],
        segmentation: SegmentationResult,
        settings: SceneSettings,
    ) -> list[Recognition]:
        """Return the values of `recognitions`, which are keyed by track id, with pose and pick."""
        plane = segmentation.support and get_plane_equation(segmentation.support)
        self._states = {
            track_id: state
            for track_id, state in self._states.items()
            if 0 <= time_s - state.last_update_s < _STATE_TIMEOUT_S
        }
        objects: dict[int, PosedObject] = {}
        due: list[tuple[float, int, ObjectModel]] = []
        for track_id, recognition in recognitions.items():
            label = recognition.label
            geometry = None if label is None else self._models.get_geometry(label, self._blocking)
            objects[track_id] = PosedObject(recognition, geometry=geometry)
            if label is None or geometry is None or (model := geometry.model) is None:
                continue
            state = self._states.get(track_id)
            if state is None or state.axes != (label, model.axes_id):
                state = self._states[track_id] = _TrackState((label, model.axes_id), time_s)
            state.last_update_s = time_s
            view = _refine_track(state, model, frame, recognition, plane, time_s)
            objects[track_id] = PosedObject(recognition, view, geometry, state.decision)
            if time_s >= state.next_search_s:
                due.append((state.next_search_s, track_id, model))
        for _, track_id, model in sorted(due, key=lambda row: row[:2])[:_MAX_SEARCHES_PER_FRAME]:
            item, state = objects[track_id], self._states[track_id]
            view = observe_region(frame, item.recognition.region, model.surface.diameter_m)
            _search_track(state, model, view, plane, time_s)
            objects[track_id] = replace(item, view=view, decision=state.decision)
        self.is_outdated = any(o.geometry and o.geometry.is_outdated for o in objects.values())
        return complete_recognitions(frame, list(objects.values()), plane, settings.pose)


def _uses_appearance(model: ObjectModel) -> bool:
    """Whether colours may distinguish poses of `model` that depth does not."""
    return model.appearance is not None and (len(model.symmetries) > 1 or not model.is_complete)


def _refine_track(
    state: _TrackState,
    model: ObjectModel,
    frame: Frame,
    recognition: Recognition,
    plane: np.ndarray | None,
    time_s: float,
) -> Observation | None:
    """Move `state.decision` to this frame. If that fails, clear it and schedule a search."""
    previous, searched = state.decision, state.searched
    if previous is None or searched is None:
        return None
    is_check_due = time_s >= state.next_check_s and searched.evidence > _MAX_EVIDENCE_DROP
    is_check_due = is_check_due and _uses_appearance(model)
    diameter_m = model.surface.diameter_m
    view = observe_region(frame, recognition.region, diameter_m, is_coarse=not is_check_due)
    state.decision = None
    if view is not None:
        starts, centroid_m = previous.transform[None], view.points_m.mean(axis=0)
        if (
            state.centroid_m is not None
            and np.linalg.norm(centroid_m - state.centroid_m) > _MIN_SHIFT_M
        ):
            starts = np.repeat(starts, 2, axis=0)
            starts[1, :3, 3] -= starts[1, :3, :3] @ (centroid_m - state.centroid_m)
        ranked = refine_pose(model, view, plane, starts)
        decision = decide_pose(model, view, ranked.select(np.arange(1)))
        if decision and is_check_due:
            state.next_check_s = time_s + _APPEARANCE_INTERVAL_S
            if decision.evidence < max(searched.evidence - _MAX_EVIDENCE_DROP, 0) / 2:
                decision = None
        if decision and decision.score > searched.score - _MAX_SCORE_DROP:
            state.decision = replace(decision, symmetries=searched.symmetries)
            state.centroid_m = centroid_m
    if state.decision is None:
        state.next_search_s, state.backoff_s = time_s, _INITIAL_BACKOFF_S
    return view


def _search_track(
    state: _TrackState,
    model: ObjectModel,
    view: Observation | None,
    plane: np.ndarray | None,
    time_s: float,
) -> None:
    """Search globally. A pose that is being tracked is replaced only by a less ambiguous one."""
    decision = view and decide_pose(model, view, search_pose(model, view, plane))
    current = state.decision
    if (
        view
        and decision
        and (current is None or len(decision.symmetries) < len(current.symmetries))
    ):
        state.decision = state.searched = decision
        state.centroid_m = view.points_m.mean(axis=0)
    if state.decision is None:
        state.next_search_s = time_s + state.backoff_s
    elif state.decision.symmetries and _uses_appearance(model):
        state.next_search_s = time_s + 4 * state.backoff_s
    else:
        state.next_search_s = math.inf
    state.backoff_s = min(2 * state.backoff_s, _MAX_BACKOFF_S)
