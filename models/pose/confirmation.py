"""When a verified pose confirms a label that recognition did not accept."""

from dataclasses import replace

from ..results import Candidate, Prediction, Recognition
from .decision import PoseDecision
from .object_model import ObjectModel

_MAX_CANDIDATE_COUNT = 3
_MIN_PROBABILITY = 0.08
_MIN_FAMILIARITY = 0.02
"""Below this, recognition has ruled out every class."""
_MIN_SCORE, _MIN_COVERAGE, _MIN_EVIDENCE = 0.62, 0.25, -0.2
_CLOSE_SCORE, _CLOSE_COVERAGE = 0.78, 0.5
_NEAR_ACCEPTANCE, _NEAR_ACCEPTANCE_OF_CLOSE_FIT = 0.22, 0.1
"""Limits on familiarity times probability. Many objects share a box's or a can's shape."""
_NEAR_MISS_ACCEPTANCE = 0.3
_MATCHING_EVIDENCE = 0.6
"""Above what a wrong class of similar shape reaches."""
_MAX_DISTINCTIVE_SYMMETRY_COUNT = 4
_CONFIRMED_FAMILIARITY = 0.6
"""Clear of the threshold of one half, so that averaging over a track keeps the label."""


def list_confirmable_candidates(prediction: Prediction) -> list[Candidate]:
    """Return the candidates, other than the label, that are worth a pose search."""
    if prediction.familiarity < _MIN_FAMILIARITY:
        return []
    return [
        candidate
        for candidate in prediction.candidates[:_MAX_CANDIDATE_COUNT]
        if candidate.label != prediction.label and candidate.probability >= _MIN_PROBABILITY
    ]


def confirm_candidate(
    recognition: Recognition, candidate: Candidate, model: ObjectModel, decision: PoseDecision
) -> Recognition | None:
    """Return `recognition` with `candidate` as its label; None unless a second cue agrees.

    That cue is a near acceptance by recognition, matching colours, or a distinctive shape.
    """
    min_acceptance = _NEAR_ACCEPTANCE_OF_CLOSE_FIT if _is_close_fit(decision) else _NEAR_ACCEPTANCE
    is_near = recognition.familiarity * candidate.probability > min_acceptance
    if _is_plausible_fit(decision) and (is_near or _is_distinctive_fit(model, decision)):
        return replace(recognition, prediction=accept_candidate(recognition.prediction, candidate))
    return None


def is_near_miss(prediction: Prediction, candidate: Candidate) -> bool:
    """Whether a pose search for `candidate` is worth its time when no pose was requested."""
    return prediction.familiarity * candidate.probability > _NEAR_MISS_ACCEPTANCE


def is_conclusive_fit(model: ObjectModel, decision: PoseDecision, is_rendered_only: bool) -> bool:
    """Whether `decision` names an object when no pose was requested.

    Rendered views resemble each other more than any real frame, so their novelty threshold rejects
    real objects. For a class that has no other views, a close fit is therefore enough.
    """
    return _is_plausible_fit(decision) and (
        _is_close_fit(decision) if is_rendered_only else _is_distinctive_fit(model, decision)
    )


def _is_plausible_fit(decision: PoseDecision) -> bool:
    return (
        decision.score >= _MIN_SCORE
        and decision.coverage >= _MIN_COVERAGE
        and decision.evidence >= _MIN_EVIDENCE
    )


def _is_close_fit(decision: PoseDecision) -> bool:
    """Whether the region is most of the posed mesh, and little else."""
    return decision.score > _CLOSE_SCORE and decision.coverage > _CLOSE_COVERAGE


def _is_distinctive_fit(model: ObjectModel, decision: PoseDecision) -> bool:
    """Whether the colours match, or the shape is one that few other objects have."""
    return decision.evidence > _MATCHING_EVIDENCE or (
        _is_close_fit(decision) and len(model.symmetries) <= _MAX_DISTINCTIVE_SYMMETRY_COUNT
    )


def accept_candidate(prediction: Prediction, candidate: Candidate) -> Prediction:
    """Return `prediction` with `candidate` first and as its label, and familiar enough for that."""
    return replace(
        prediction,
        label=candidate.label,
        confidence=candidate.probability,
        familiarity=max(prediction.familiarity, _CONFIRMED_FAMILIARITY),
        candidates=(candidate, *(other for other in prediction.candidates if other != candidate)),
    )
