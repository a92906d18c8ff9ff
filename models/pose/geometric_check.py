"""The cascade's last stage: rank close candidates by how well their meshes fit the depth.

Parts that differ only in scale look alike from most sides, and their measured sizes overlap under
foreshortening and occlusion. Registration tells them apart.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from ...drivers import Frame
from ..region import Region
from ..results import Candidate, Prediction
from .model_cache import ObjectModelCache
from .observation import observe_region
from .search import search_pose

_MIN_RUNNER_UP_FAMILIARITY = 0.3
"""A class that looks less like the object must not win by its shape, which many objects share."""
_CONCLUSIVE_SCORE = 0.8
"""If the first candidate fits this well, the second is not tried."""
_MIN_SCORE = 0.4
"""If neither fits this well, the depth or the mask is too poor to decide between them."""
_SCORE_NOISE = 0.08
"""Score differences up to this occur between two meshes that both explain a partial view."""
_LOGITS_PER_SCORE = 35.0


def rerank_by_mesh_fit(
    models: ObjectModelCache, frame: Frame, region: Region, prediction: Prediction
) -> Prediction:
    """Return `prediction` with its first two candidates reweighted, if both classes have meshes.

    An unknown object stays unknown, since many objects share a shape.
    """
    pair = prediction.candidates[:2]
    if (
        prediction.label is None
        or frame.lens is None
        or prediction.runner_up_familiarity < _MIN_RUNNER_UP_FAMILIARITY
        or not all(models.has_mesh(candidate.label) for candidate in pair)
    ):
        return prediction
    first_score = _compute_fit_score(models, frame, region, pair[0].label)
    if first_score >= _CONCLUSIVE_SCORE:
        return prediction
    second_score = _compute_fit_score(models, frame, region, pair[1].label)
    if max(first_score, second_score) < _MIN_SCORE:
        return prediction
    difference = second_score - first_score
    evidence = _LOGITS_PER_SCORE * (difference - np.clip(difference, -_SCORE_NOISE, _SCORE_NOISE))
    priors = np.array([candidate.probability for candidate in pair])
    posteriors = priors.sum() * softmax(np.log(priors) + np.array([0, evidence]))
    reweighted = (Candidate(c.label, float(p)) for c, p in zip(pair, posteriors, strict=True))
    candidates = sorted((*reweighted, *prediction.candidates[2:]), key=lambda c: -c.probability)
    best = candidates[0]
    return replace(
        prediction, label=best.label, confidence=best.probability, candidates=tuple(candidates)
    )


def _compute_fit_score(models: ObjectModelCache, frame: Frame, region: Region, label: str) -> float:
    """Return the best registration's score, at most 1; 0 where the region has too few readings."""
    model = models.get_geometry(label).model
    view = model and observe_region(frame, region, model.surface.diameter_m)
    return float(search_pose(model, view, None).scores[0]) if model and view else 0.0
