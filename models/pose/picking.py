"""Turn accepted poses into results, with a pick for every object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from ...drivers import Frame
from ..results import Recognition
from ..scene.geometry import Pose, compute_level_axes, to_vector
from ..scene.localisation.object_pose import ObjectPose, Pick, Quaternion
from .decision import PoseDecision
from .model_cache import ClassGeometry
from .observation import Observation, observe_region
from .stacking import order_picks
from .suction import find_suction_point
from .surface import invert_transforms

AXES_PREFIX = "axes of "
"""Begins the `name` of a grasp that records the `ObjectModel.axes_id` in which it was taught."""
STALE_GRASP = "the class's axes changed after its grasp was taught: teach the grasp again"

_STACKING_POINT_COUNT = 100


@dataclass(frozen=True, eq=False)
class PosedObject:
    """One object while its pose is estimated."""

    recognition: Recognition
    view: Observation | None = None
    geometry: ClassGeometry | None = None
    decision: PoseDecision | None = None


def complete_recognitions(
    frame: Frame, objects: Sequence[PosedObject], plane: np.ndarray | None, camera_pose: Pose | None
) -> list[Recognition]:
    """Return the recognitions with `pose` and `pick`, in the frame of `camera_pose`."""
    to_reference = np.eye(4) if camera_pose is None else camera_pose.to_matrix()
    rotation, translation_m = to_reference[:3, :3], to_reference[:3, 3]
    views = [
        item.view or observe_region(frame, item.recognition.region, is_coarse=True)
        for item in objects
    ]
    up = np.array([0.0, 0.0, -1.0]) if plane is None else plane[:3]
    samples_m = [
        view.points_m[:_STACKING_POINT_COUNT] if view else np.empty((0, 3)) for view in views
    ]
    picks = order_picks(
        [None if plane is None else item.recognition.oriented_box for item in objects],
        [points_m @ rotation.T + translation_m for points_m in samples_m],
        [(points_m @ up).max(initial=-np.inf) for points_m in samples_m],
    )
    recognitions = []
    for item, view, pick in zip(objects, views, picks, strict=True):
        recognition, pose, grasp = item.recognition, None, None
        if item.decision and item.geometry and (model := item.geometry.model):
            to_camera = invert_transforms(item.decision.transform)
            pose = _build_pose(to_reference, to_camera, item.decision, model.surface.points_m)
            grasp = item.geometry.grasp
            if (
                grasp
                and grasp.name.startswith(AXES_PREFIX)
                and grasp.name != AXES_PREFIX + model.axes_id
            ):
                grasp, recognition = None, _add_assumption(recognition, STALE_GRASP)
        if pose and grasp:
            pick = _compute_tool_pose(
                replace(pick, kind="grasp"), to_reference @ pose.to_camera @ grasp.to_matrix()
            )
        elif view and (box := recognition.oriented_box):
            centre_m = (box.centre_m - translation_m) @ rotation
            pick = _add_suction(pick, view, plane, centre_m, to_reference, box.axes[0] @ rotation)
        recognitions.append(replace(recognition, pose=pose, pick=pick))
    return recognitions


def _add_assumption(recognition: Recognition, text: str) -> Recognition:
    location = replace(recognition.location, assumed=(*recognition.location.assumed, text))
    return replace(recognition, location=location, assumed=(*recognition.assumed, text))


def _compute_quaternion(transform: np.ndarray) -> Quaternion:
    x, y, z, w = Rotation.from_matrix(transform[:3, :3]).as_quat(canonical=True).tolist()
    return x, y, z, w


def _build_pose(
    to_reference: np.ndarray, to_camera: np.ndarray, decision: PoseDecision, points_m: np.ndarray
) -> ObjectPose:
    transform = to_reference @ to_camera
    first, second, third = map(to_vector, transform[:3, :3])
    return ObjectPose(
        (first, second, third),
        to_vector(transform[:3, 3]),
        _compute_quaternion(transform),
        round(decision.score, 3),
        decision.symmetries,
        to_camera,
        points_m,
    )


def _compute_tool_pose(pick: Pick, transform: np.ndarray) -> Pick:
    return replace(
        pick, position_m=to_vector(transform[:3, 3]), quaternion_xyzw=_compute_quaternion(transform)
    )


def _add_suction(
    pick: Pick,
    view: Observation,
    plane: np.ndarray | None,
    centre_m: np.ndarray,
    to_reference: np.ndarray,
    length_axis: np.ndarray,
) -> Pick:
    """Add a suction point whose x axis follows `length_axis`. Inputs are in the camera's axes."""
    up = -centre_m / np.linalg.norm(centre_m) if plane is None else plane[:3]
    point = find_suction_point(view, up, centre_m)
    if point is None:
        return pick
    axes = compute_level_axes(-point.normal)
    angle_rad = np.arctan2(axes[1] @ length_axis, axes[0] @ length_axis)
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    tool = np.eye(4)
    tool[:3, :3], tool[:3, 3] = (
        axes.T @ ((cos, -sin, 0), (sin, cos, 0), (0, 0, 1)),
        point.position_m,
    )
    pick = replace(pick, kind="suction", clearance_m=round(point.clearance_m, 4))
    return _compute_tool_pose(pick, to_reference @ tool)
