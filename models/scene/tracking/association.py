"""Associate tracks with regions: gating, camera motion compensation and linear assignment."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from .appearance import Appearance
from .track import ABRUPT_CHANGE, Track

_MIN_GATE, _MAX_GATE = 0.8, 1.5
"""The gate's radius in object sizes. It grows by one size per second without an observation."""
_DEPTH_NOISE_FRACTION = 0.03
_MAX_EXTRAPOLATION_S = 1.0
_MAX_CANDIDATE_COUNT = 4
_UNAMBIGUOUS_DISTANCE = 0.1
"""An unchanged appearance this near its prediction makes the other candidates irrelevant."""
_MAX_COLOUR_DISTANCE = 1.5

# The terms of the cost, in units of the gate's radius.
_CHANGE_WEIGHT, _MAX_CHANGE = 0.15, 4.0
_COLOUR_WEIGHT, _MAX_COLOUR_TERM = 0.15, 3.0
_TENTATIVE_COST = 0.15
_MISSING_COST = 0.05
_INDEPENDENT_MOTION_COST = 0.1
_STOPPED_COST = 0.2
_COST_SCALE = 0.5
"""The assignment maximises the sum of exp(-cost / scale): one good match outweighs two poor."""

_MAX_ANCHOR_COUNT, _MAX_ANCHOR_CANDIDATE_COUNT = 6, 8
_MIN_INLIER_COUNT = 3
_MAX_ANCHOR_AREA_RATIO = 1.5
_INLIER_RADIUS = 0.5
"""In the anchor's size. It allows for the parallax and roll of a hand-held camera."""
_NEAR_BEST_FRACTION = 0.7


class Match(NamedTuple):
    track_index: int
    region_index: int
    distance: float
    """From the predicted centre, where 1 is the gate."""
    change: float
    """See `TrackObservation.change`."""


class Association(NamedTuple):
    matches: list[Match]
    predicted_centres: np.ndarray
    """(T, 3): where each track was expected in this frame."""


def associate_tracks(
    tracks: Sequence[Track], appearances: Sequence[Appearance], elapsed_s: float, step_s: float
) -> Association:
    """Match each track to at most one appearance.

    `elapsed_s` is the time since the previous frame; `step_s` is the same without outages.
    """
    if not tracks:
        return Association([], np.empty((0, 3)))
    previous = np.array([track.predicted_centre for track in tracks])
    velocities = np.array([track.velocity for track in tracks])
    extrapolated = previous + velocities * min(elapsed_s, _MAX_EXTRAPOLATION_S)
    if not appearances:
        return Association([], extrapolated)
    # A track may also have stopped where it was last seen.
    stopped = np.array([track.appearance.centre for track in tracks]), _STOPPED_COST
    matches = _solve_assignment(tracks, appearances, [(extrapolated, 0.0), stopped], step_s)
    steady_count = sum(m.distance < _UNAMBIGUOUS_DISTANCE and m.change < 1 for m in matches)
    if 2 * steady_count > sum(track.missing_s == 0 for track in tracks):
        return Association(matches, extrapolated)
    if (shift := _estimate_common_shift(tracks, appearances, extrapolated - previous)) is None:
        return Association(matches, extrapolated)
    hypotheses = [(previous + shift, 0.0), (extrapolated, _INDEPENDENT_MOTION_COST), stopped]
    return Association(_solve_assignment(tracks, appearances, hypotheses, step_s), previous + shift)


def _solve_assignment(
    tracks: Sequence[Track],
    appearances: Sequence[Appearance],
    hypotheses: Sequence[tuple[np.ndarray, float]],
    step_s: float,
) -> list[Match]:
    """Each of `hypotheses` is the tracks' predicted centres (T, 3), and a cost for using them."""
    distances = _compute_distances(tracks, appearances, hypotheses, step_s)
    nearest_indices = np.argsort(distances, axis=1)[:, :_MAX_CANDIDATE_COUNT].tolist()
    gains = np.zeros(distances.shape)
    candidates: dict[tuple[int, int], Match] = {}
    for row, track in enumerate(tracks):
        for column in nearest_indices[row]:
            if (distance := float(distances[row, column])) >= 1:
                break
            appearance = appearances[column]
            change = appearance.compute_difference(track.reference)
            colour_distance = appearance.compute_colour_distance(track.reference)
            cost = distance + _compute_appearance_cost(track, appearance, change, colour_distance)
            change = max(change, colour_distance)
            gains[row, column] = math.exp(-cost / _COST_SCALE)
            candidates[row, column] = Match(row, column, distance, change)
            if distance < _UNAMBIGUOUS_DISTANCE and change < 1 and math.isfinite(cost):
                break
    rows, columns = linear_sum_assignment(gains, maximize=True)
    pairs = zip(rows.tolist(), columns.tolist(), strict=True)
    return [candidates[pair] for pair in pairs if gains[pair] > 0]


def _compute_distances(
    tracks: Sequence[Track],
    appearances: Sequence[Appearance],
    hypotheses: Sequence[tuple[np.ndarray, float]],
    step_s: float,
) -> np.ndarray:
    """Return (T, R): each appearance's distance from each track's best hypothesis, in gates."""
    centres = np.array([appearance.centre for appearance in appearances])
    track_sizes = np.array([(t.reference.angular_size, max(t.reference.size_m)) for t in tracks])
    region_sizes = np.array([(a.angular_size, max(a.size_m)) for a in appearances])
    gates = np.array([min(_MIN_GATE + t.missing_s + 2 * step_s, _MAX_GATE) for t in tracks])
    sizes = np.maximum(track_sizes[:, None], region_sizes)
    sizes[..., 1] += _DEPTH_NOISE_FRACTION * centres[:, 2]
    radii = (sizes * gates[:, None, None])[..., (0, 0, 1)]
    distances = [
        np.linalg.norm((centres - predicted[:, None]) / radii, axis=2) + cost
        for predicted, cost in hypotheses
    ]
    return np.min(distances, axis=0)


def _compute_appearance_cost(
    track: Track, appearance: Appearance, change: float, colour_distance: float
) -> float:
    """Return the cost of a match apart from its distance; infinity if it is ruled out."""
    reference = track.reference
    if track.is_displaced and not (change < 1 and appearance.is_lit_like(reference)):
        return math.inf
    # A part of an object, or a new side that is turning into view, changes the mean colour too.
    if colour_distance > _MAX_COLOUR_DISTANCE and not (
        appearance.has_only_hues_of(reference) or reference.has_only_hues_of(appearance)
    ):
        return math.inf
    return (
        _CHANGE_WEIGHT * min(change, _MAX_CHANGE)
        + _COLOUR_WEIGHT * min(colour_distance, _MAX_COLOUR_TERM)
        + _TENTATIVE_COST * (not track.is_confirmed)
        + _MISSING_COST * (track.missing_s > 0)
    )


def _estimate_common_shift(
    tracks: Sequence[Track], appearances: Sequence[Appearance], expected_shifts: np.ndarray
) -> np.ndarray | None:
    """Return the translation (3,) that most objects share, as when the camera has moved.

    The largest tracks are anchors. Each similar region proposes a shift, and the consensus wins,
    as in RANSAC. A row of identical objects supports several shifts about equally, so among the
    best the one nearest the anchors' `expected_shifts` (T, 3) is chosen. None without a consensus.
    """
    visible = [index for index, track in enumerate(tracks) if track.missing_s == 0]
    anchors = sorted(visible, key=lambda i: -tracks[i].appearance.area_m2)[:_MAX_ANCHOR_COUNT]
    if len(anchors) < _MIN_INLIER_COUNT:
        return None
    proposals = [
        (index, shift)
        for index in anchors
        for shift in _propose_shifts(tracks[index].appearance, appearances)
    ]
    if not proposals:
        return None
    owners, shifts = (np.array(column) for column in zip(*proposals, strict=True))
    sources = [tracks[index].appearance for index in owners]
    radii = _INLIER_RADIUS * np.array([(a.angular_size,) * 2 + (max(a.size_m),) for a in sources])
    is_inlier = np.linalg.norm((shifts[:, None] - shifts) / radii, axis=2) < 1
    inlier_counts = np.array([len(set(owners[row].tolist())) for row in is_inlier])
    required_count = max(_MIN_INLIER_COUNT, _NEAR_BEST_FRACTION * inlier_counts.max())
    if not (best := np.flatnonzero(inlier_counts >= required_count)).size:
        return None
    deviations = np.linalg.norm(shifts[best] - expected_shifts[owners[best]], axis=1)
    return np.median(shifts[is_inlier[best[deviations.argmin()]]], axis=0)


def _propose_shifts(anchor: Appearance, appearances: Sequence[Appearance]) -> list[np.ndarray]:
    """Return the translations (3,) from `anchor` to the nearest appearances that resemble it."""
    candidates = [
        appearance
        for appearance in appearances
        if 1 / _MAX_ANCHOR_AREA_RATIO < appearance.area_m2 / anchor.area_m2 < _MAX_ANCHOR_AREA_RATIO
    ]
    candidates.sort(key=lambda appearance: math.dist(appearance.centre, anchor.centre))
    return [
        appearance.centre - anchor.centre
        for appearance in candidates[:_MAX_ANCHOR_CANDIDATE_COUNT]
        if appearance.compute_colour_distance(anchor) < 1
        and appearance.compute_difference(anchor) < ABRUPT_CHANGE
    ]
