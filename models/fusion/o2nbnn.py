"""The fusion paper's rules: NBNN, ONBNN and O2NBNN (Bar-Hillel et al. 2011, section 2).

All three pick the class with the least weighted cost. They differ in the costs (distances, or one
minus a sigmoid of normalised distances) and in the weights (equal, or from a linear program).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax

from ..matching.search import CENTRE, NEAREST
from .distances import DistanceTensor, compute_sample_weights

_MAX_COMPETING_CLASSES = 30
"""An example constrains the program against this many of its nearest wrong classes."""
_PRIOR_VIEW_COUNT = 20
"""With pooling, the mean weights count as this many views of each class."""
_L2_PENALTY = 0.5
"""Shrinks a sigmoid towards the joint one: separable scores have no finite optimal slope."""
_INITIAL_SIGMOID = (-3.0, -3.0)
"""Slope and offset until there are held-out scores: probability 0.5 at a z-score of -1."""


class ClassWeights(NamedTuple):
    class_ids: np.ndarray
    """(C,), sorted. The arrays below have one more row, for classes that the fit did not see."""
    weights: np.ndarray
    """(C + 1, F), or (C + 1, 2 F) with ONBNN's descriptor counts."""
    sigmoids: np.ndarray
    """Slope and offset (C + 1, F, 2), or empty."""
    score_std: np.ndarray
    """(F,): replaces a row's standard deviation for two classes, whose z-scores are always ±1."""
    logit_scale: np.ndarray
    """(1,): turns costs into calibrated logits."""

    def compute_logits(self, tensor: DistanceTensor) -> np.ndarray:
        rows = self.get_rows(tensor.class_ids)
        costs = (self.compute_costs(tensor) * self.weights[rows]).sum(axis=2)
        # Saturated sigmoids tie; the distances themselves then decide.
        tie_breaker = 1e-3 * normalise_scores(tensor, self.score_std).mean(axis=2)
        return -self.logit_scale * costs - tie_breaker

    def get_channel_weights(self) -> np.ndarray:
        totals = self.weights[:, : len(self.score_std)].sum(axis=0) + 1e-12
        return totals / totals.sum()

    def get_rows(self, class_ids: np.ndarray) -> np.ndarray:
        indices = np.searchsorted(self.class_ids, class_ids)
        return np.where(np.append(self.class_ids, -1)[indices] == class_ids, indices, -1)

    def compute_costs(self, tensor: DistanceTensor) -> np.ndarray:
        """Return the vectors X that the weights multiply, (N, C, F or 2 F)."""
        if self.sigmoids.size:
            slope, offset = self.sigmoids[self.get_rows(tensor.class_ids)].transpose(2, 0, 1)
            # The paper's G is high for the right class, and its program takes a minimum.
            return expit(-(slope * normalise_scores(tensor, self.score_std) + offset))
        counts = np.broadcast_to(tensor.counts[:, None], extract_scores(tensor).shape)
        costs = np.concatenate([extract_scores(tensor) * counts, counts], axis=2)
        return costs[:, :, : self.weights.shape[1]]


def extract_scores(tensor: DistanceTensor) -> np.ndarray:
    """Return one distance a class and channel (N, C, F); a missing one is its row's mean."""
    has_head = np.array([channel.head is not None for channel in tensor.channels])[:, None]
    distances = tensor.distances.astype(float)
    scores = np.where(has_head, np.log(distances[:, :, CENTRE] + 1e-30), distances[:, :, NEAREST])
    is_finite = np.isfinite(scores)
    means = np.nansum(scores, axis=2) / np.maximum(is_finite.sum(axis=2), 1)
    return np.where(is_finite, scores, means[:, :, None]).transpose(0, 2, 1)


def normalise_scores(tensor: DistanceTensor, score_std: np.ndarray) -> np.ndarray:
    """Return the z-scores (N, C, F) of the distances across classes."""
    scores = extract_scores(tensor)
    deviation = scores.std(axis=1, keepdims=True) if scores.shape[1] > 2 else score_std
    return (scores - scores.mean(axis=1, keepdims=True)) / (deviation + 1e-9)


def fit_class_weights(
    tensor: DistanceTensor, truth: np.ndarray, *, sigmoids: bool, r: float | None, pooling: bool
) -> ClassWeights:
    """Fit to cross-validated scores. `r` is the l1 penalty R; None leaves the weights equal.

    With `pooling`, which the paper lacks, a small class's weights shrink towards the mean weights,
    because the linear program overfits them to a single channel.
    """
    width = len(tensor.channels)
    class_indices, indices = np.unique(truth, return_inverse=True)
    score_std = np.array([channel.typical / 2 for channel in tensor.channels])
    fitted = ClassWeights(
        np.empty(0, np.int64),
        np.ones((1, width)),
        np.tile(_INITIAL_SIGMOID, (1, width, 1)) if sigmoids else np.empty(0),
        score_std,
        np.array([3.0 if sigmoids else 1.0]),
    )
    if len(class_indices) < 2:
        return fitted
    fitted = fitted._replace(
        class_ids=tensor.class_ids[class_indices],
        weights=np.ones((len(class_indices) + 1, width if sigmoids or r is None else 2 * width)),
        score_std=np.sqrt(extract_scores(tensor).var(axis=1).mean(axis=0)),
    )
    if sigmoids:
        fitted = fitted._replace(
            sigmoids=_fit_sigmoids(
                normalise_scores(tensor, fitted.score_std)[:, class_indices], indices
            )
        )
    if r is not None:
        weights = solve_weights(fitted.compute_costs(tensor)[:, class_indices], indices, width, r)
        if weights.any():
            mean = weights.mean(axis=0)
            if pooling:
                sizes = np.bincount(indices)[:, None]
                weights = (sizes * weights + _PRIOR_VIEW_COUNT * mean) / (sizes + _PRIOR_VIEW_COUNT)
            fitted = fitted._replace(weights=np.vstack([weights, mean]))
    logits = fitted._replace(logit_scale=np.ones(1)).compute_logits(tensor)
    return fitted._replace(logit_scale=np.array([_fit_logit_scale(logits, truth)]))


def solve_weights(costs: np.ndarray, truth: np.ndarray, channel_count: int, r: float) -> np.ndarray:
    """Solve equation 2 with the l1 term for weights (C, W), the first `channel_count` >= 0."""
    from scipy import sparse
    from scipy.optimize import linprog

    count, classes, width = costs.shape
    total_costs = costs[:, :, :channel_count].sum(axis=2)
    total_costs[np.arange(count), truth] = np.inf
    competitors = np.argsort(total_costs, axis=1)[:, : min(classes - 1, _MAX_COMPETING_CLASSES)]
    view, competitor = np.repeat(np.arange(count), competitors.shape[1]), competitors.ravel()

    def build_terms(class_indices: np.ndarray) -> sparse.csr_array:
        columns = (class_indices[:, None] * width + np.arange(width)).ravel()
        rows = np.repeat(np.arange(len(view)), width)
        shape = (len(view), classes * width)
        return sparse.csr_array((costs[view, class_indices].ravel(), (rows, columns)), shape=shape)

    margins = build_terms(truth[view]) - build_terms(competitor)
    signed = np.flatnonzero(np.arange(classes * width) % width >= channel_count)
    slack = sparse.csr_array((np.ones(len(view)), (np.arange(len(view)), view)))
    # A weight that may be negative is the difference of two that may not.
    solution = linprog(
        np.concatenate([np.full(classes * width + len(signed), r), compute_sample_weights(truth)]),
        A_ub=sparse.hstack([margins, -margins[:, signed], -slack]),
        b_ub=np.full(len(view), -1.0),
        method="highs",
    )
    if solution.x is None:
        return np.zeros((classes, width))
    weights = solution.x[: classes * width].copy()
    weights[signed] -= solution.x[classes * width : classes * width + len(signed)]
    return weights.reshape(classes, width)


def _fit_sigmoids(rows: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Fit equation 3 to each column of (N, C, F), and last to all columns together."""
    is_true_class = np.broadcast_to(
        (truth[:, None] == np.arange(rows.shape[1]))[:, :, None], rows.shape
    )
    flat = (-1, 1, rows.shape[2])
    joint = _fit_logistic(
        rows.reshape(flat), is_true_class.reshape(flat), np.array(_INITIAL_SIGMOID)
    )
    return np.concatenate([_fit_logistic(rows, is_true_class, joint), joint])


def _fit_logistic(x: np.ndarray, target: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Damped Newton steps for many one-variable logistic regressions along the first axis."""
    inputs = np.stack([x, np.ones_like(x)], axis=-1)
    fitted = np.broadcast_to(start, inputs.shape[1:]).copy()
    for _ in range(30):
        probabilities = expit((inputs * fitted).sum(axis=-1))
        gradient = np.einsum("ncf,ncfi->cfi", probabilities - target, inputs) + _L2_PENALTY * (
            fitted - start
        )
        hessian = np.einsum(
            "ncf,ncfi,ncfj->cfij", probabilities * (1 - probabilities), inputs, inputs
        )
        step = np.linalg.solve(hessian + _L2_PENALTY * np.eye(2), gradient[..., None])[..., 0]
        fitted -= step / np.maximum(np.abs(step).max(axis=-1, keepdims=True), 1)
        if np.abs(step).max() < 1e-4:
            break
    return fitted


def _fit_logit_scale(logits: np.ndarray, truth: np.ndarray) -> float:
    """Return the inverse temperature that minimises cross-entropy with Platt's smoothed targets."""
    smoothing = 1 / (len(truth) + 2)
    factors = np.geomspace(0.1, 100, 60) / (logits.std(axis=1).mean() + 1e-12)

    def compute_loss(factor: float) -> float:
        log_probabilities = log_softmax(factor * logits, axis=1)
        return (
            -(1 - smoothing) * log_probabilities[np.arange(len(truth)), truth].mean()
            - smoothing * log_probabilities.mean()
        )

    return min(factors, key=compute_loss)
