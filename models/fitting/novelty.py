"""Open-set recognition: whether a view is close enough to its best class to be given its name.

The novelty score is a weighted mean of the channels' distance ratios, so that a tint alone cannot
veto a view, plus terms for size and for ambiguity between classes. The threshold is set from the
scores of unknown objects (Neyman-Pearson), estimated by leaving each example's class out. Scores
of known objects cannot set it: the views of one recording are far more alike than views in use.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from ..channels import Sight
from ..fusion import DistanceTensor, FusionModel
from ..fusion.log_linear import compute_costs, split_weights
from ..matching.search import CENTRE

_PRIOR_THRESHOLD = 0.47
"""For a model with too few classes to estimate the scores of unknown objects."""
_PRIOR_CLASS_COUNT = 4
"""The prior threshold has the weight of this many classes."""
_UNKNOWN_PERCENTILE, _UNKNOWN_MARGIN = 25, 0.04
"""The threshold lies this margin below this percentile of the leave-class-out scores. A lower
percentile would be decided by a single pair of similar classes."""
_DUPLICATE_CORRECTION = 0.2
"""Times how far the median held-out score is below 0: near duplicates hide the real variation."""
_THRESHOLD_RANGE = (0.2, 0.55)
"""However alike the classes are, another light changes a view by the first. However distinct they
are, unknown objects can come as close as the second."""
_MIN_ACCEPT_PERCENT = 90
"""At least this many of the correctly classified held-out examples pass, which matters where a
class is a category whose instances differ almost as much as the classes do."""
_PRIOR_VIEW_COUNT = 4
_CLASS_WEIGHT = 0.35
"""The fraction of a class's deviation in median held-out score that its threshold follows."""
_AMBIGUITY_WEIGHT = 0.2
"""Times the probability that the best class is wrong."""
_BOX_COX_POWER = 0.3
"""Distance ratios count by this power, so that a gross mismatch weighs more than its logarithm."""
_DISCOUNT_SCALE = 0.5
"""Negative terms decay with the sum of the positive ones at this scale: a perfect match in
appearance must not excuse twice the size, or a colour that the class never had."""
_MAX_CONSISTENT_COLOUR_COST = 0.5
"""A median held-out log ratio in colour above this shows that the classes have no fixed colour."""
_UNMATCHED_SCORE = 3.0
"""Where no channel has descriptors of both the view and the class."""
_FAMILIARITY_SLOPE = 6.0
"""Logits of familiarity per unit of score: typical views get 0.9, and unrelated objects 0.05."""


class OpenSetDetector(NamedTuple):
    threshold: np.ndarray
    """(1,)"""
    is_first_stage: np.ndarray
    """bool (F,): the channels that count. The others are not computed for every view."""
    channel_weights: np.ndarray
    """(F,)"""
    class_ids: np.ndarray
    """(C,)"""
    class_offsets: np.ndarray
    """(C,), added to the threshold: a class whose views differ more gets more tolerance."""

    def compute_novelty_terms(self, tensor: DistanceTensor, logits: np.ndarray) -> np.ndarray:
        """Return each channel's term and then the ambiguity term, (N, F + 1), for the best class.

        Their sum is the novelty score, which is about 0 for a typical view of a taught object.
        """
        channels = tensor.channels
        distances = tensor.get_class_distances(logits.argmax(axis=1))
        costs = compute_costs(channels, distances[..., None])[..., 0]
        weights = split_weights(channels, self.channel_weights * self.is_first_stage)
        is_measure = np.array([channel.kind == "measure" for channel in channels])
        weights[is_measure, :CENTRE] = 0
        weights = weights * np.isfinite(costs)
        totals = weights[:, ~is_measure].sum(axis=(1, 2))
        weights[:, ~is_measure] /= np.maximum(totals, 1e-12)[:, None, None]
        costs[:, ~is_measure] = np.expm1(_BOX_COX_POWER * costs[:, ~is_measure]) / _BOX_COX_POWER
        terms = np.nansum(weights * costs, axis=2)
        terms[~np.isfinite(costs).any(axis=(1, 2)), 0] = _UNMATCHED_SCORE
        ambiguity = _AMBIGUITY_WEIGHT * (1 - softmax(logits, axis=1).max(axis=1))
        terms = np.column_stack([terms, ambiguity])
        discounts = np.exp(-terms.clip(0).sum(axis=1, keepdims=True) / _DISCOUNT_SCALE)
        return np.where(terms < 0, terms * discounts, terms)

    def get_thresholds(self, class_ids: np.ndarray) -> np.ndarray:
        """Return the threshold of each class. One that the fit has not seen gets the common one."""
        offsets = dict(zip(self.class_ids.tolist(), self.class_offsets.tolist(), strict=True))
        return self.threshold.item() + np.array([offsets.get(i, 0) for i in class_ids.tolist()])

    def compute_familiarity(self, score: float, class_id: int) -> float:
        """Map a novelty score to 0 to 1, strictly decreasing, with 0.5 at the class's threshold."""
        (threshold,) = self.get_thresholds(np.array([class_id]))
        return float(expit(_FAMILIARITY_SLOPE * (threshold - score)))


def fit_open_set_detector(
    tensor: DistanceTensor, truth: np.ndarray, rule: FusionModel, is_first_stage: np.ndarray
) -> OpenSetDetector:
    """Set thresholds from the cross-validated distances of views with class indices `truth`."""
    threshold, offsets = _PRIOR_THRESHOLD, np.zeros(len(tensor.class_ids))
    channel_weights = _compute_channel_weights(tensor, truth)
    detector = OpenSetDetector(
        np.array([threshold]), is_first_stage, channel_weights, tensor.class_ids, offsets
    )
    if not len(truth):
        return detector
    logits = rule.compute_logits(tensor)
    is_true_class = truth[:, None] == np.arange(len(offsets))

    def compute_scores(logits: np.ndarray) -> np.ndarray:
        terms = detector.compute_novelty_terms(tensor, logits)
        return terms.sum(axis=1) - offsets[logits.argmax(axis=1)]

    class_indices, counts = np.unique(truth, return_counts=True)
    scores = compute_scores(np.where(is_true_class, 0, -np.inf))
    medians = np.array([np.median(scores[truth == index]) for index in class_indices])
    # Alike views do not show that a class is narrow, since they may come from one recording.
    excess = np.maximum(medians - np.median(medians), 0)
    offsets[class_indices] = _CLASS_WEIGHT * excess * counts / (counts + 2)

    if other_class_count := len(class_indices) - 1:
        estimate = np.percentile(
            compute_scores(np.where(is_true_class, -np.inf, logits)),
            _UNKNOWN_PERCENTILE,
            method="inverted_cdf",
            weights=1 / np.bincount(truth)[truth],
        )
        weight = other_class_count / (other_class_count + _PRIOR_CLASS_COUNT)
        estimate += _DUPLICATE_CORRECTION * max(-np.median(scores), 0) - _UNKNOWN_MARGIN
        threshold += weight * (np.clip(estimate, *_THRESHOLD_RANGE) - threshold)
    if len(known_scores := compute_scores(logits)[logits.argmax(axis=1) == truth]):
        weight = len(known_scores) / (len(known_scores) + _PRIOR_VIEW_COUNT)
        threshold += weight * max(np.percentile(known_scores, _MIN_ACCEPT_PERCENT) - threshold, 0)
    return detector._replace(threshold=np.array([threshold]))


def _compute_channel_weights(tensor: DistanceTensor, truth: np.ndarray) -> np.ndarray:
    """Return each `Channel.novelty_weight`, reduced for colour where the classes are categories."""
    weights = np.array([channel.novelty_weight for channel in tensor.channels], float)
    costs = compute_costs(tensor.channels, tensor.get_class_distances(truth)[..., None])
    for index, channel in enumerate(tensor.channels):
        channel_costs = costs[:, index, CENTRE][np.isfinite(costs[:, index, CENTRE])]
        if channel.needs == Sight.COLOUR and len(channel_costs):
            excess = max(np.median(channel_costs) - _MAX_CONSISTENT_COLOUR_COST, 0)
            weights[index] *= np.exp(-2 * excess)
    return weights
