"""Pose errors against annotated poses: ADD and ADD-S (Hinterstoisser et al. 2012)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from ..channels.channel import sample_indices
from ..mesh import Mesh
from ..scene.geometry import Pose
from .detection_metrics import DetectedObject, SceneObjects, TrueObject, to_percent
from .results import PoseScores

ACCURATE_ADD_S_M = 0.005
"""About the noise of a depth camera at 1 m. An error of twice this is gross."""
GROSS_ADD_S_M = 0.01
ACCURATE_ADD_DIAMETERS = 0.1
"""The threshold of the LINEMOD benchmark."""
_MAX_QUERY_POINTS = 2048
"""Bounds the cost for a dense mesh; a mean over so many vertices is stable."""


class ReferenceShape(NamedTuple):
    vertices_m: np.ndarray
    """(N, 3), in the object's axes."""
    diameter_m: float

    @classmethod
    def from_mesh(cls, mesh: Mesh, diameter_m: float | None) -> "ReferenceShape":
        return cls(mesh.vertices_m, diameter_m or float(pdist(_subsample(mesh.vertices_m)).max()))


class PoseError(NamedTuple):
    truth: TrueObject
    detection: DetectedObject | None
    """None if no pose was returned for the object; the errors are then infinite."""
    add_diameters: float = np.inf
    add_s_m: float = np.inf


def compute_pose_errors(shape: ReferenceShape, expected: Pose, actual: Pose) -> tuple[float, float]:
    """Return ADD as a fraction of the diameter, and ADD-S in metres.

    ADD is the mean distance between corresponding vertices. ADD-S takes the nearest vertex
    instead, so it does not penalise a symmetry.
    """
    expected_m, actual_m = expected.apply(shape.vertices_m), actual.apply(shape.vertices_m)
    add_m = np.linalg.norm(expected_m - actual_m, axis=1).mean()
    add_s_m = np.mean(KDTree(actual_m).query(_subsample(expected_m))[0])
    return float(add_m / shape.diameter_m), float(add_s_m)


def match_poses(scene: SceneObjects, shapes: dict[str, ReferenceShape]) -> list[PoseError]:
    """Return the error of each scored annotation whose class is in `shapes`.

    As in BOP, poses are taken best first, each by the nearest free annotation of its label.
    """
    true_poses = {t: t.pose for t in scene.truths if t.pose and t.label in shapes}
    poses = {detection: detection.pose for detection in scene.detections if detection.pose}
    errors: dict[TrueObject, PoseError] = {}
    for detection in sorted(poses, key=lambda detection: -detection.pose_score):
        distances_m = {
            truth: float(np.linalg.norm(pose.translation_m - poses[detection].translation_m))
            for truth, pose in true_poses.items()
            if truth.label == detection.label and truth not in errors
        }
        if distances_m:
            truth = min(distances_m, key=distances_m.__getitem__)
            values = compute_pose_errors(shapes[truth.label], true_poses[truth], poses[detection])
            errors[truth] = PoseError(truth, detection, *values)
    return [errors.get(t, PoseError(t, None)) for t in true_poses if not t.is_ignored]


def score_poses(errors: Sequence[PoseError]) -> PoseScores:
    add_s_m = np.array([error.add_s_m for error in errors if error.detection])
    accurate_count = sum(error.add_diameters < ACCURATE_ADD_DIAMETERS for error in errors)
    return PoseScores(
        objects=len(errors),
        posed=to_percent(len(add_s_m), len(errors)),
        add_s_5mm=to_percent(int((add_s_m < ACCURATE_ADD_S_M).sum()), len(errors)),
        add_tenth_diameter=to_percent(accurate_count, len(errors)),
        gross_errors=to_percent(int((add_s_m > GROSS_ADD_S_M).sum()), len(add_s_m)),
        median_add_s_m=float(np.median(add_s_m)) if len(add_s_m) else None,
    )


def _subsample(points: np.ndarray) -> np.ndarray:
    return points[sample_indices(len(points), _MAX_QUERY_POINTS)]
