"""The pose stage of the pipeline: registration of each object to its class's model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ...drivers import Frame, InputError
from ..mesh import Mesh
from ..mesh.views import render_view
from ..region import Region
from ..results import Prediction, Recognition
from ..scene.find import SceneSettings, SegmentationResult
from ..scene.geometry import Pose
from ..scene.localisation.support import fit_local_support, get_plane_equation
from .confirmation import (
    accept_candidate,
    confirm_candidate,
    is_conclusive_fit,
    is_near_miss,
    list_confirmable_candidates,
)
from .decision import decide_pose
from .geometric_check import rerank_by_mesh_fit
from .model_builder import build_object_model
from .model_cache import ClassStore, ObjectModelCache
from .object_model import TYPICAL_UP
from .observation import observe_region
from .picking import AXES_PREFIX, PosedObject, complete_recognitions
from .resegmentation import is_fragment, merge_regions, split_region
from .search import search_pose
from .suction import find_suction_point
from .tracking import PoseTracker

_MAX_EXTENT_RATIO = 2.5
"""A region this much larger than a mesh's diameter is not searched."""
_MAX_SPLIT_COUNT = 8
"""In one frame; each costs two classifications."""

RegionRecogniser = Callable[[Region], Recognition]


class RegistrationPoseEstimator:
    """A thread-safe `PoseEstimator` for the classes of `store`."""

    def __init__(self, store: ClassStore) -> None:
        self.models = ObjectModelCache(store)

    def add_poses(
        self,
        frame: Frame,
        recognitions: Sequence[Recognition],
        segmentation: SegmentationResult,
        settings: SceneSettings,
        recognise_region: RegionRecogniser | None = None,
    ) -> list[Recognition]:
        """Return `recognitions` with `pose` and `pick`.

        A fit to a mesh may confirm a candidate as the label. With `recognise_region`, it also
        merges the regions that lie on that mesh, and splits off a second object.
        """
        plane = _find_support(frame, recognitions, segmentation)
        scene = _PoseScene(self.models, frame, plane, recognise_region)
        return complete_recognitions(frame, scene.estimate_all(recognitions), plane, settings.pose)

    def verify_prediction(self, frame: Frame, region: Region, prediction: Prediction) -> Prediction:
        """Let meshes settle a close call between two classes, or a near miss."""
        prediction = rerank_by_mesh_fit(self.models, frame, region, prediction)
        return self.confirm_by_mesh_fit(frame, region, prediction)

    def confirm_by_mesh_fit(
        self, frame: Frame, region: Region, prediction: Prediction
    ) -> Prediction:
        """Name an unknown region after a candidate whose mesh fits it conclusively."""
        if prediction.label is not None:
            return prediction
        for candidate in list_confirmable_candidates(prediction):
            is_rendered_only = self.models.is_rendered_only(candidate.label)
            if not is_rendered_only and not (
                is_near_miss(prediction, candidate) and self.models.has_mesh(candidate.label)
            ):
                continue
            model = self.models.get_geometry(candidate.label).model
            view = model and observe_region(frame, region, model.surface.diameter_m)
            if model and view:
                plane = fit_local_support(frame, region, view.points_m)
                decision = decide_pose(model, view, search_pose(model, view, plane))
                if decision and is_conclusive_fit(model, decision, is_rendered_only):
                    return accept_candidate(prediction, candidate)
        return prediction

    def create_tracker(self, blocking: bool = True) -> PoseTracker:
        """Return the state for one stream, in which poses are refined from frame to frame."""
        return PoseTracker(self.models, blocking)

    def warm_up(self) -> None:
        """Compile the search, so that no request has to."""
        corners = np.vstack([np.zeros(3), np.diag((0.1, 0.08, 0.06))])
        mesh = Mesh(corners, np.array(list(combinations(range(4), 3))), 2000 * corners)
        model, frame = build_object_model(mesh, []), render_view(mesh, TYPICAL_UP, 64).frame
        view = observe_region(frame, Region.from_mask(frame.depth_m > 0))
        if model and view:
            decide_pose(model, view, search_pose(model, view, None))
            find_suction_point(view, TYPICAL_UP, view.points_m[0])

    def bind_grasp(self, label: str, grasp: Pose) -> Pose:
        """Return `grasp` named after the class's present axes, unless it already names some."""
        if grasp.name.startswith(AXES_PREFIX):
            return grasp
        model = self.models.get_geometry(label).model
        if model is None:
            raise InputError(
                f"the class {label!r} has no axes for a grasp: teach it a mesh, "
                "or a view with depth and the lens's cx and cy"
            )
        return replace(grasp, name=AXES_PREFIX + model.axes_id)


class _PoseScene:
    """The objects of one frame while their poses are estimated."""

    def __init__(
        self,
        models: ObjectModelCache,
        frame: Frame,
        plane: np.ndarray | None,
        recognise_region: RegionRecogniser | None,
    ) -> None:
        self._models, self._frame, self._plane = models, frame, plane
        self._recognise_region = recognise_region
        self._objects: dict[int, PosedObject] = {}
        self._queue: list[int] = []
        """Keys of `_objects` in the order of estimation; a split appends its remainder."""
        self._max_queue_length = 0

    def estimate_all(self, recognitions: Sequence[Recognition]) -> list[PosedObject]:
        self._objects = {index: PosedObject(item) for index, item in enumerate(recognitions)}
        self._queue = sorted(self._objects, key=lambda index: -recognitions[index].familiarity)
        self._max_queue_length = len(recognitions) + _MAX_SPLIT_COUNT
        for key in self._queue:
            if key in self._objects:
                self._objects[key] = self._identify(self._objects[key].recognition)
                self._merge_fragments(key)
        return list(self._objects.values())

    def _identify(self, recognition: Recognition) -> PosedObject:
        """Fit the label's model, else those of the candidates that a fit could confirm."""
        candidates = list_confirmable_candidates(recognition.prediction)
        labels = [recognition.label, *(candidate.label for candidate in candidates)]
        for label in labels:
            if label is None or (label != recognition.label and not self._models.has_mesh(label)):
                continue
            item = self._fit_class(recognition, label)
            if accepted := self._split_object(item, label) or _accept_fit(item, label):
                return accepted
        return PosedObject(recognition)

    def _fit_class(self, recognition: Recognition, label: str) -> PosedObject:
        geometry = self._models.get_geometry(label)
        if (model := geometry.model) is None:
            return PosedObject(recognition)
        diameter_m = model.surface.diameter_m
        if model.is_complete and (recognition.size_m or (0,))[0] > _MAX_EXTENT_RATIO * diameter_m:
            return PosedObject(recognition)
        view = observe_region(self._frame, recognition.region, diameter_m)
        decision = view and decide_pose(model, view, search_pose(model, view, self._plane))
        return PosedObject(recognition, view, geometry, decision)

    def _split_object(self, item: PosedObject, label: str) -> PosedObject | None:
        """Return the part of `item` on its mesh if that is accepted alone, and queue the rest."""
        if self._recognise_region is None or len(self._queue) >= self._max_queue_length:
            return None
        parts = split_region(self._frame, item)
        accepted = parts and _accept_fit(
            self._fit_class(self._recognise_region(parts[0]), label), label
        )
        if parts and accepted:
            self._objects[len(self._queue)] = PosedObject(self._recognise_region(parts[1]))
            self._queue.append(len(self._queue))
        return accepted

    def _merge_fragments(self, key: int) -> None:
        item, objects = self._objects[key], self._objects
        if self._recognise_region is None or item.recognition.label is None:
            return
        keys = [k for k in objects if k != key and is_fragment(self._frame, objects[k], item)]
        if keys:
            regions = [item.recognition.region, *(objects.pop(k).recognition.region for k in keys)]
            merged = self._recognise_region(merge_regions(self._frame.shape, regions))
            merged = replace(merged, prediction=item.recognition.prediction)
            refitted = self._fit_class(merged, item.recognition.label)
            objects[key] = refitted if refitted.decision else replace(item, recognition=merged)


def _accept_fit(item: PosedObject, label: str) -> PosedObject | None:
    """Return `item` named `label` if it has a pose, and that is its label or confirms it."""
    recognition, model = item.recognition, item.geometry and item.geometry.model
    if item.decision is None or model is None:
        return None
    if label == recognition.label:
        return item
    candidate = next(
        (c for c in list_confirmable_candidates(recognition.prediction) if c.label == label), None
    )
    confirmed = candidate and confirm_candidate(recognition, candidate, model, item.decision)
    return confirmed and replace(item, recognition=confirmed)


def _find_support(
    frame: Frame, recognitions: Sequence[Recognition], segmentation: SegmentationResult
) -> np.ndarray | None:
    """Return the scene's support plane (4,); for one marked object, the plane round it."""
    if segmentation.support is not None:
        return get_plane_equation(segmentation.support)
    if len(recognitions) != 1:
        return None
    region = recognitions[0].region
    view = observe_region(frame, region, is_coarse=True)
    return view and fit_local_support(frame, region, view.points_m)
