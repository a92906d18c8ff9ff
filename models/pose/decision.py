"""Accept or reject the best pose hypothesis, and name the symmetries that it leaves open."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from ..scene.geometry import to_vector
from ..scene.localisation.object_pose import Symmetry
from .icp import match_points
from .object_model import TYPICAL_UP, ObjectModel
from .observation import Observation
from .search import RankedHypotheses
from .surface import invert_transforms

_MIN_SCORE = 0.45
_MIN_PARTIAL_MODEL_SCORE = 0.62
"""A model fused from views lacks the far side, whose free space would expose a wrong pose."""
_MIN_COVERAGE = 0.15
_MIN_PRECISION, _PRECISION_PER_EVIDENCE = 0.83, 0.08
"""Of the points near the surface, the fraction on it. Clutter in a mask lowers the score of a right
pose but not its precision; a wrong pose crosses the points. Matching colours lower the limit."""
_NEAR_TOLERANCES = 4
_PRECISION_POINT_COUNT = 240
_MIN_PARTIAL_MODEL_EVIDENCE = -0.3
"""A partial model also fits an untaught side of the same shape; only its colours then differ."""
_TIE_MERIT = 0.04
_TIE_EVIDENCE = 0.3
"""Hypotheses within these margins of the best are not distinguished from it."""
_UPRIGHT_MERIT = 0.08
_MAX_EQUIVALENT_DISTANCE = 0.035
"""Of the diameter: the mean distance between two posed surfaces that occupy the same space."""
_MAX_EXACT_DISTANCE = 0.009
"""The same for an exact symmetry, across which geometric scores differ by noise alone."""
_MIN_SYMMETRY_ANGLE_DEG = 25
_SAME_AXIS_COSINE = np.cos(np.radians(15))
_MAX_SYMMETRY_ORDER = 8
_MAX_AXIS_COUNT = 3


@dataclass(frozen=True, eq=False)
class PoseDecision:
    """An accepted hypothesis."""

    transform: np.ndarray
    """From the camera's axes to the object's, (4, 4)."""
    score: float
    coverage: float
    evidence: float
    symmetries: tuple[Symmetry, ...]


def decide_pose(
    model: ObjectModel, view: Observation, ranked: RankedHypotheses
) -> PoseDecision | None:
    """Return the best hypothesis; None if it fits poorly, or if a different pose fits as well."""
    score, coverage, evidence = ranked.scores[0], ranked.coverages[0], ranked.evidence[0]
    if score < (_MIN_SCORE if model.is_complete else _MIN_PARTIAL_MODEL_SCORE):
        return None
    if coverage < _MIN_COVERAGE or (
        not model.is_complete and evidence < _MIN_PARTIAL_MODEL_EVIDENCE
    ):
        return None
    precision = _measure_precision(model, view, ranked.transforms[0])
    if precision < _MIN_PRECISION - _PRECISION_PER_EVIDENCE * min(max(evidence, 0), 1):
        return None
    equivalents = _find_equivalent_hypotheses(model, view, ranked)
    if equivalents is None:
        return None
    best = _break_tie(model, equivalents)
    transform = equivalents.transforms[best]
    motions = np.delete(equivalents.transforms, best, axis=0) @ invert_transforms(transform)
    return PoseDecision(
        transform,
        float(equivalents.scores[best]),
        float(equivalents.coverages[best]),
        float(equivalents.evidence[best]),
        _describe_symmetries(model, motions),
    )


def _find_equivalent_hypotheses(
    model: ObjectModel, view: Observation, ranked: RankedHypotheses
) -> RankedHypotheses | None:
    """Return those that the frame does not tell from the best; None if one fills other space."""
    if len(ranked.transforms) == 1:
        return ranked
    motions = ranked.transforms @ invert_transforms(ranked.transforms[0])
    is_tied = ranked.merits > ranked.merits[0] - _TIE_MERIT
    is_alike = ranked.evidence > ranked.evidence[0] - _TIE_EVIDENCE
    distances = np.full(len(motions), np.inf)
    for index in np.flatnonzero(is_tied | is_alike):
        distances[index] = _measure_shape_distance(model, motions[index])
    max_distance = max(_MAX_EQUIVALENT_DISTANCE, view.tolerance_m / model.surface.diameter_m)
    if (distances[is_tied] > max_distance).any():
        return None
    return ranked.select(np.flatnonzero(is_tied | (distances < _MAX_EXACT_DISTANCE)))


def _break_tie(model: ObjectModel, equivalents: RankedHypotheses) -> int:
    """Return the index of the best hypothesis, given that objects tend to stand as taught."""
    if not len(model.taught_ups):
        return 0
    cosines = (equivalents.transforms[:, :3, :3] @ TYPICAL_UP @ model.taught_ups.T).max(axis=1)
    return int((equivalents.merits + _UPRIGHT_MERIT * np.clip(cosines, -0.5, 0.5)).argmax())


def _measure_precision(model: ObjectModel, view: Observation, transform: np.ndarray) -> float:
    points_m = view.points_m[:_PRECISION_POINT_COUNT]
    _, distances_m, is_observed = match_points(model.surface, points_m, transform)
    inlier_count = np.count_nonzero(distances_m < view.tolerance_m)
    is_near = (distances_m >= view.tolerance_m) & (
        distances_m < _NEAR_TOLERANCES * view.tolerance_m
    )
    return inlier_count / max(inlier_count + np.count_nonzero(is_near & is_observed), 1)


def _measure_shape_distance(model: ObjectModel, motion: np.ndarray) -> float:
    """Return ADD-S between the surface and itself under `motion`, as a fraction of the diameter."""
    surface = model.surface
    _, distances_m, is_observed = match_points(surface, model.probe_points_m, motion)
    return (
        float(distances_m @ is_observed)
        / max(np.count_nonzero(is_observed), 1)
        / surface.diameter_m
    )


def _describe_symmetries(model: ObjectModel, motions: np.ndarray) -> tuple[Symmetry, ...]:
    """Cluster `motions` (K, 4, 4) by rotation axis, the largest cluster first."""
    if not len(motions):
        return ()
    vectors_deg = Rotation.from_matrix(motions[:, :3, :3]).as_rotvec(degrees=True)
    angles_deg = np.linalg.norm(vectors_deg, axis=1)
    is_remaining = angles_deg > _MIN_SYMMETRY_ANGLE_DEG
    axes = vectors_deg / np.maximum(angles_deg, 1e-9)[:, None]
    is_same_axis = np.abs(axes @ axes.T) > _SAME_AXIS_COSINE
    symmetries: list[Symmetry] = []
    while is_remaining.any() and len(symmetries) < _MAX_AXIS_COUNT:
        seed = ((is_same_axis & is_remaining).sum(axis=1) * is_remaining).argmax()
        members = np.flatnonzero(is_same_axis[seed] & is_remaining)
        is_remaining[members] = False
        axis = np.sign(axes[members] @ axes[seed]) @ axes[members]
        axis *= np.sign(axis[np.abs(axis).argmax()]) / np.linalg.norm(axis)
        point_m = _find_axis_point(motions[members], axis, model.probe_points_m.mean(axis=0))
        order = _find_order(angles_deg[members])
        symmetries.append(Symmetry(to_vector(axis), to_vector(point_m), order))
        # One flip generates all the others with a continuous symmetry.
        if len(symmetries) > 1 and symmetries[0].order is None:
            break
    return tuple(symmetries)


def _find_order(angles_deg: np.ndarray) -> int | None:
    """Return the smallest order whose multiples include all `angles_deg`; None if there is none."""
    for order in range(2, _MAX_SYMMETRY_ORDER + 1):
        turns = angles_deg * order / 360
        if np.abs(turns - np.rint(turns)).max() < 0.1:
            return order
    return None


def _find_axis_point(motions: np.ndarray, axis: np.ndarray, centre_m: np.ndarray) -> np.ndarray:
    """Return the least-squares fixed point of `motions` that is level with `centre_m` on `axis`."""
    matrix = np.vstack([(np.eye(3) - motions[:, :3, :3]).reshape(-1, 3), axis])
    return np.linalg.lstsq(matrix, np.append(motions[:, :3, 3], axis @ centre_m))[0]
