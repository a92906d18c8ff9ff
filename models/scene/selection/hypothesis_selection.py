"""Choose a consistent set of objects among overlapping hypotheses, by how well each is recognised.

Only hypotheses that could correct an uncertain region are classified, within a budget. The best
set is a maximum-weight independent set of their overlap graph, solved as an integer program.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import expit, logit

from ...region import Region
from ...results import Prediction
from ..find import SegmentationResult

_HYPOTHESIS_BUDGETS = (8, 4)
"""The most hypotheses to classify in each round. The second round can join a third fragment, so it
runs only if the first found a partly familiar one."""
_MAX_REGION_COUNT = 60
"""A frame with more regions is a dense, regular load, where a few more tries would not matter."""
_CERTAIN_FAMILIARITY = 0.75
_SEARCH_PENALTY = 1.0
"""In log odds of familiarity."""
_MIN_PRIORITY = 0.05
_SAME_CLASS_PRIORITY, _OTHER_CLASS_PRIORITY = 1.5, 0.7
_MIN_FRAGMENT_FRACTION = 0.08
"""A smaller neighbour would change the recognition too little to tell whether it belongs."""
_MAX_GAP_FRACTION = 0.25
"""Of the smaller region's width: the widest gap between two fragments of one object."""
_MAX_SHARED_FRACTION = 0.25
"""Two hypotheses conflict if they share more than this of the smaller one."""
_MAX_DUPLICATE_IOU = 0.85
_FLOOR_FAMILIARITY, _MAX_FAMILIARITY = 0.3, 0.995
"""Below the floor, familiarity says nothing about where an object ends."""
_REMAINDER_BONUS = 0.001
"""Keeps the unknown part that is left when a taught object is split off."""
_PROPOSAL_BONUS = 0.1
"""A hypothesis must explain its pixels this much better than the proposer's own partition."""
_NAMED_PROPOSAL_BONUS = 0.7
"""More against a named region: recognition tolerates occlusion, so its parts are familiar too."""


class Hypothesis(NamedTuple):
    region: Region
    prediction: Prediction


def select_objects(
    segmentation: SegmentationResult, classify: Callable[[Sequence[Region], bool], list[Prediction]]
) -> list[Hypothesis]:
    """Return disjoint objects, largest first. Without a named alternative, the regions stand.

    The second argument of `classify` is true for searched hypotheses, of which few are objects.
    """
    regions = segmentation.regions
    selected = hypotheses = list(map(Hypothesis, regions, classify(regions, False)))
    if len(regions) > _MAX_REGION_COUNT or not all(h.prediction.candidates for h in hypotheses):
        return selected
    tried = list(regions)
    alternatives = segmentation.alternatives
    for budget in _HYPOTHESIS_BUDGETS:
        if not (batch := _choose_batch(hypotheses, selected, alternatives, tried, budget)):
            break
        tried += batch
        predictions = classify(batch, True)
        if predictions[0].revision != hypotheses[0].prediction.revision:
            break  # The model changed meanwhile, and a result comes from one revision.
        if all(prediction.familiarity <= _FLOOR_FAMILIARITY for prediction in predictions):
            break
        predictions = list(map(_penalise_search, predictions))
        # Where the proposer saw no object, only a taught one overrules it.
        hypotheses = hypotheses + [
            Hypothesis(region, prediction)
            for region, prediction in zip(batch, predictions, strict=True)
            if prediction.label or any(_are_conflicting(region, other) for other in regions)
        ]
        if any(h.prediction.familiarity > _FLOOR_FAMILIARITY for h in hypotheses[len(regions) :]):
            selected = _solve_independent_set(hypotheses, len(regions))
    return _remove_shared_pixels(selected) if len(hypotheses) > len(regions) else selected


def _penalise_search(prediction: Prediction) -> Prediction:
    """Correct for multiple comparisons: among a dozen tries, some match a class by chance."""
    strictness = float(expit(logit(prediction.strictness) + _SEARCH_PENALTY))
    return prediction.apply_strictness(min(strictness, np.nextafter(1, 0)))


def _remove_shared_pixels(selected: list[Hypothesis]) -> list[Hypothesis]:
    """Give the few pixels that two objects share to the smaller; `selected` is largest first."""
    disjoint = []
    for index, (region, prediction) in enumerate(selected):
        mask = region.mask
        for other, _ in selected[index + 1 :]:
            if region.count_overlap(other):
                mask = mask & ~other.crop_mask(region.box)
        if mask.any():
            trimmed = replace(Region.from_mask(mask, *region.box[:2]), objectness=region.objectness)
            disjoint.append(Hypothesis(trimmed, prediction))
    return disjoint


def _choose_batch(
    hypotheses: list[Hypothesis],
    selected: list[Hypothesis],
    alternatives: Sequence[Region],
    tried: list[Region],
    budget: int,
) -> list[Region]:
    """Return the untried alternatives and unions that are likeliest to be taught objects."""
    ranked = []
    for region in alternatives:
        overlapped = [h for h in selected if _are_conflicting(region, h.region)]
        if not overlapped or not all(map(_is_certain, overlapped)):
            familiarity = max((h.prediction.familiarity for h in overlapped), default=0.3)
            ranked.append(((0.2 + region.objectness) * _compute_uncertainty(familiarity), region))
    certain = [h for h in selected if _is_certain(h)]
    parts = [
        part
        for part in hypotheses
        if not any(h is not part and _are_conflicting(part.region, h.region) for h in certain)
    ]
    for first, second in itertools.combinations(parts, 2):
        if priority := _compute_union_priority(first, second):
            ranked.append((priority, first.region.unite(second.region)))
    batch: list[Region] = []
    for priority, region in sorted(ranked, key=lambda pair: -pair[0]):
        if len(batch) >= budget or priority < _MIN_PRIORITY:
            break
        if all(region.compute_iou(other) < _MAX_DUPLICATE_IOU for other in tried + batch):
            batch.append(region)
    return batch


def _is_certain(hypothesis: Hypothesis) -> bool:
    return hypothesis.prediction.familiarity >= _CERTAIN_FAMILIARITY


def _compute_uncertainty(familiarity: float) -> float:
    """Peak where a region is half recognised: it holds a taught object with the wrong extent."""
    return familiarity**0.5 * (1 - familiarity)


def _compute_union_priority(first: Hypothesis, second: Hypothesis) -> float:
    """Return the priority of the two as fragments of one object; 0 if they cannot be."""
    predictions = first.prediction, second.prediction
    is_same_class = predictions[0].candidates[0].label == predictions[1].candidates[0].label
    if all(prediction.label for prediction in predictions) and not is_same_class:
        return 0
    smaller, larger = sorted((first.region.area, second.region.area))
    if smaller < _MIN_FRAGMENT_FRACTION * larger or _are_conflicting(first.region, second.region):
        return 0
    if not _are_adjacent(first.region, second.region):
        return 0
    uncertainty = _compute_uncertainty(max(prediction.familiarity for prediction in predictions))
    return uncertainty * (_SAME_CLASS_PRIORITY if is_same_class else _OTHER_CLASS_PRIORITY)


def _are_adjacent(first: Region, second: Region) -> bool:
    smaller, larger = sorted((first, second), key=lambda region: region.area)
    gap_px = int(_MAX_GAP_FRACTION * smaller.area**0.5) + 2
    left, top, right, bottom = smaller.box
    box = left - gap_px, top - gap_px, right + gap_px, bottom + gap_px
    if not (neighbour := larger.crop_mask(box)).any():
        return False
    kernel = np.ones((2 * gap_px + 1,) * 2, np.uint8)
    return bool(cv2.dilate(smaller.crop_mask(box).view(np.uint8), kernel)[neighbour].any())


def _are_conflicting(first: Region, second: Region) -> bool:
    return first.count_overlap(second) > _MAX_SHARED_FRACTION * min(first.area, second.area)


def _solve_independent_set(hypotheses: list[Hypothesis], proposal_count: int) -> list[Hypothesis]:
    """Maximise the area-weighted score. The first `proposal_count` are the proposer's partition."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    weights = np.array(
        [
            _score_pixels(h, index < proposal_count) * h.region.area
            for index, h in enumerate(hypotheses)
        ]
    )
    conflicts = [
        pair
        for pair in itertools.combinations(range(len(hypotheses)), 2)
        if pair[1] >= proposal_count
        and _are_conflicting(hypotheses[pair[0]].region, hypotheses[pair[1]].region)
    ]
    matrix = np.zeros((len(conflicts) + 1, len(hypotheses)))
    for row, pair in zip(matrix, conflicts, strict=False):
        row[list(pair)] = 1
    result = milp(
        -weights,
        integrality=np.ones(len(weights)),
        bounds=Bounds(0, 1),
        constraints=LinearConstraint(matrix, ub=1),
    )
    return sorted(itertools.compress(hypotheses, result.x > 0.5), key=lambda h: -h.region.area)


def _score_pixels(hypothesis: Hypothesis, is_proposal: bool) -> float:
    """Return the evidence that each pixel gives for a taught object, in log odds above a floor."""
    familiarity = np.clip(hypothesis.prediction.familiarity, _FLOOR_FAMILIARITY, _MAX_FAMILIARITY)
    evidence = float(logit(familiarity) - logit(_FLOOR_FAMILIARITY))
    if not is_proposal:
        return evidence + _REMAINDER_BONUS
    return evidence + (_NAMED_PROPOSAL_BONUS if hypothesis.prediction.label else _PROPOSAL_BONUS)
