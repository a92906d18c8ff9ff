"""Global pose search: multi-start ICP with successive halving, verification and appearance."""

from dataclasses import dataclass

import numpy as np

from ..scene.geometry import compute_level_axes
from .appearance import compare_appearance
from .hypotheses import build_transforms, select_distinct
from .icp import refine_hypotheses
from .object_model import ObjectModel
from .observation import Observation
from .surface import invert_transforms
from .verification import measure_visibility

_COARSE_SCALES = np.array([0.25, 0.15, 0.1, 0.06, 0.05])
_MEDIUM_SCALES = np.array([0.08, 0.06, 0.04, 0.03])
"""Robust kernel scales of successive ICP iterations, as fractions of the diameter."""
_FINE_SCALES = np.array([3.0, 2.5, 2.0, 2.0, 2.0])
"""The same, in fit tolerances."""
_COARSE_POINT_COUNT, _MEDIUM_POINT_COUNT, _FINE_POINT_COUNT = 32, 80, 240
_MEDIUM_HYPOTHESIS_COUNT, _FINE_HYPOTHESIS_COUNT = 64, 12
_FINE_SURFEL_COUNT = 700
_MIN_SEPARATION = 0.04
"""Of the diameter: closer hypotheses converge to the same pose."""
_RESTART_COUNT, _MERGED_RESTART_FRACTION = 1000, 0.6
_CONFIDENT_SCORE, _CONFIDENT_COVERAGE = 0.7, 0.6
"""Below either, the object may be occluded, so the search restarts from other translations."""
_FREE_SPACE_PENALTY, _BURIED_PENALTY, _HIDDEN_PENALTY = 2.0, 3.0, 0.1
_APPEARANCE_WEIGHT = 0.2
_NO_PLANE = np.zeros(4)


@dataclass(frozen=True, eq=False)
class RankedHypotheses:
    """Pose hypotheses, best first."""

    transforms: np.ndarray
    """From the camera's axes to the object's, (K, 4, 4)."""
    scores: np.ndarray
    """The geometric fit, less penalties for contradicted space: at most 1."""
    coverages: np.ndarray
    """The fraction of each one's silhouette that the object's points cover."""
    evidence: np.ndarray
    """From `compare_appearance`."""

    @property
    def merits(self) -> np.ndarray:
        """The ranking criterion."""
        return (
            self.scores
            - _HIDDEN_PENALTY * (1 - self.coverages)
            + _APPEARANCE_WEIGHT * self.evidence
        )

    def select(self, indices: np.ndarray) -> "RankedHypotheses":
        return RankedHypotheses(
            self.transforms[indices],
            self.scores[indices],
            self.coverages[indices],
            self.evidence[indices],
        )


def search_pose(
    model: ObjectModel, view: Observation, plane: np.ndarray | None
) -> RankedHypotheses:
    """Find the poses of `model` that best explain `view`, above the support `plane` (4,)."""
    plane = _NO_PLANE if plane is None else plane
    random = np.random.default_rng(0)
    centroid_m = view.points_m.mean(axis=0)
    # Viewpoints are relative to the line of sight, which is not the optical axis.
    rotations = model.start_rotations @ compute_level_axes(centroid_m / np.linalg.norm(centroid_m))
    starts = build_transforms(rotations, centroid_m, model.visible_centroids_m)
    ranked = _rank_finely(model, view, plane, _prune_starts(model, view, plane, starts))
    is_poor_fit = ranked.scores[0] < _CONFIDENT_SCORE
    if is_poor_fit or ranked.coverages[0] < _CONFIDENT_COVERAGE:
        # A region's centroid is not that of the object's visible side if the object is occluded
        # (so try other parts of the model) or merged with another (try other parts of the region).
        indices = np.arange(_RESTART_COUNT) % len(rotations)
        surfels_m = random.choice(model.surface.points_m, _RESTART_COUNT)
        targets_m = model.visible_centroids_m[indices]
        sources_m = np.tile(centroid_m, (_RESTART_COUNT, 1))
        is_merged = random.random(_RESTART_COUNT) < _MERGED_RESTART_FRACTION * is_poor_fit
        sources_m[is_merged] = random.choice(view.points_m, np.count_nonzero(is_merged))
        targets_m[~is_merged] = (targets_m + surfels_m)[~is_merged] / 2
        starts = build_transforms(rotations[indices], sources_m, targets_m)
        survivors = np.concatenate([ranked.transforms, _prune_starts(model, view, plane, starts)])
        ranked = _rank_finely(model, view, plane, survivors)
    return _expand_symmetries(model, view, plane, ranked)


def refine_pose(
    model: ObjectModel, view: Observation, plane: np.ndarray | None, transforms: np.ndarray
) -> RankedHypotheses:
    """Refine and rank `transforms` (K, 4, 4), from camera to object, which are already close."""
    transforms = transforms.copy()
    points_m, scales_m = (
        view.points_m[:_MEDIUM_POINT_COUNT],
        _get_scales(model, view, _MEDIUM_SCALES),
    )
    refine_hypotheses(model.surface, points_m, transforms, scales_m, True)
    plane = _NO_PLANE if plane is None else plane
    return _rank_finely(model, view, plane, transforms, _FINE_SCALES[2:])


def _get_scales(model: ObjectModel, view: Observation, fractions: np.ndarray) -> np.ndarray:
    return np.maximum(fractions * model.surface.diameter_m, _FINE_SCALES[-1] * view.tolerance_m)


def _prune_starts(
    model: ObjectModel, view: Observation, plane: np.ndarray, transforms: np.ndarray
) -> np.ndarray:
    """Return the best few of `transforms`, refined on progressively more points."""
    surface = model.surface
    min_distance_m = _MIN_SEPARATION * surface.diameter_m
    for point_count, fractions, survivor_count, tolerance_factor in (
        (_COARSE_POINT_COUNT, _COARSE_SCALES, _MEDIUM_HYPOTHESIS_COUNT, 2),
        (_MEDIUM_POINT_COUNT, _MEDIUM_SCALES, _FINE_HYPOTHESIS_COUNT, 1),
    ):
        points_m, scales_m = view.points_m[:point_count], _get_scales(model, view, fractions)
        fits = refine_hypotheses(surface, points_m, transforms, scales_m, True)
        best = select_distinct(transforms, fits, points_m[:6], min_distance_m, 3 * survivor_count)
        transforms, fits = transforms[best], fits[best]
        tolerance_m = tolerance_factor * view.tolerance_m
        poses = invert_transforms(transforms)
        violations = measure_visibility(
            surface, view.grid, poses, plane, tolerance_m, 3 * point_count
        )
        scores = fits - violations @ (_FREE_SPACE_PENALTY / 4, _BURIED_PENALTY / 4, _HIDDEN_PENALTY)
        transforms = transforms[np.argsort(-scores)[:survivor_count]]
    return transforms


def _rank_finely(
    model: ObjectModel,
    view: Observation,
    plane: np.ndarray,
    transforms: np.ndarray,
    scales: np.ndarray = _FINE_SCALES,
) -> RankedHypotheses:
    surface, tolerance_m = model.surface, view.tolerance_m
    fits = refine_hypotheses(
        surface, view.points_m[:_FINE_POINT_COUNT], transforms, scales * tolerance_m, True
    )
    poses = invert_transforms(transforms)
    violations = measure_visibility(
        surface, view.grid, poses, plane, tolerance_m, _FINE_SURFEL_COUNT
    )
    scores = fits - violations @ (_FREE_SPACE_PENALTY, _BURIED_PENALTY, 0)
    evidence = compare_appearance(surface, model.appearance, view, transforms)
    hypotheses = RankedHypotheses(transforms, scores, 1 - violations[:, 2], evidence)
    return hypotheses.select(np.argsort(-hypotheses.merits))


def _expand_symmetries(
    model: ObjectModel, view: Observation, plane: np.ndarray, ranked: RankedHypotheses
) -> RankedHypotheses:
    """Add the symmetric equivalents of the best hypothesis, so that appearance ranks them all."""
    if len(model.symmetries) == 1:
        return ranked
    equivalents = model.symmetries[1:] @ ranked.transforms[0]
    points_m, scales_m = view.points_m[:_MEDIUM_POINT_COUNT], _FINE_SCALES[:3] * view.tolerance_m
    refine_hypotheses(model.surface, points_m, equivalents, scales_m, True)
    transforms = np.concatenate([equivalents, ranked.transforms])
    return _rank_finely(model, view, plane, transforms, _FINE_SCALES[3:])
