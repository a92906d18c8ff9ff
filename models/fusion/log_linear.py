"""The default fusion, `blend`: a weighted sum of log distances, with two weights per channel.

So few weights cannot overfit as O2NBNN's per-class ones do, and they hold for a class taught after
the fit. The logarithm flattens a channel in which no class is close.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from ..channels import Channel, Sight
from ..matching.search import CENTRE
from .distances import DistanceTensor, compute_sample_weights, compute_softmax_loss

_NOISE_FLOOR = {"local": 0.1, "whole": 0.5, "measure": 0.5}
"""In typical distances. It is added before the logarithm, since smaller distances are noise."""
_PRIOR_SPLIT = {"local": (0.5, 0.5), "whole": (0.35, 0.65), "measure": (0.1, 1.0)}
"""How a channel's prior weight is divided between its nearest and its centre distance."""
_L2_PENALTY = 10.0
_PRIOR_VIEW_COUNT = 3
_WIDE_SCALES = np.full(2, 15.0)
"""An almost flat prior, for fitting one channel alone."""
_LOSS_FLOOR = 0.1
"""Added to both losses of a comparison, so that two nearly perfect channels tie."""
_PROMOTION_EXPONENT = 4
"""With this power of the loss ratio, a loss that is 16 % lower gives half the promotion."""
_MAX_DEMOTION = 0.7
"""The fraction of the other channels' prior weights that a full promotion removes."""


class LogLinearFusion(NamedTuple):
    weights: np.ndarray
    """(F, 2), none negative."""
    typical: np.ndarray
    """(F, 2): the distance of a held-out example to its own class. It replaces missing ones."""
    logit_std: np.ndarray
    """(F,): the spread over the classes of each channel's term in the logits."""

    def compute_logits(self, tensor: DistanceTensor) -> np.ndarray:
        return -np.einsum("fk,nfkc->nc", self.weights, self.compute_imputed_costs(tensor))

    def get_channel_weights(self) -> np.ndarray:
        return self.logit_std / self.logit_std.sum()

    def compute_imputed_costs(self, tensor: DistanceTensor) -> np.ndarray:
        distances = np.where(np.isnan(tensor.distances), self.typical[:, :, None], tensor.distances)
        return compute_costs(tensor.channels, distances)


def compute_costs(channels: Sequence[Channel], distances: np.ndarray) -> np.ndarray:
    """Map `distances` (N, F, 2, C) to log ratios, which are 0 at a channel's typical distance.

    The distance of a `measure` from a class's range is a log ratio already.
    """
    typical, floor = np.array(
        [(channel.typical, _NOISE_FLOOR[channel.kind]) for channel in channels], np.float32
    ).T[:, :, None, None]
    costs = np.log((distances / typical + floor) / (1 + floor))
    is_measure = [channel.kind == "measure" for channel in channels]
    costs[:, is_measure, CENTRE] = distances[:, is_measure, CENTRE]
    return costs


def split_weights(channels: Sequence[Channel], weights: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return one weight per channel as two (F, 2), for its nearest and its centre distance."""
    return np.array([_PRIOR_SPLIT[c.kind] for c in channels]) * np.array(weights)[:, None]


def fit_log_linear(tensor: DistanceTensor, truth: np.ndarray) -> LogLinearFusion:
    """Minimise the cross-entropy of held-out examples, with a Gaussian prior on the weights.

    Views of one recording are easy to classify, so their loss is near zero and the prior remains.
    The weights move only where the examples show that it is wrong.
    """
    weights = split_weights(tensor.channels, [channel.weight for channel in tensor.channels])
    fusion = LogLinearFusion(weights, _compute_typical_distances(tensor, truth), weights.sum(1))
    if not len(truth) or len(tensor.class_ids) < 2:
        return fusion
    costs = fusion.compute_imputed_costs(tensor).astype(float)
    weights = _promote_shape_channel(tensor.channels, costs, truth, weights)
    scales = np.repeat(weights.sum(axis=1) + 1, 2)
    flat_costs = costs.reshape(len(truth), weights.size, -1)
    weights = _minimise_loss(flat_costs, truth, weights.ravel(), scales).reshape(weights.shape)
    logit_std = np.einsum("fk,nfkc->nfc", weights, costs).std(axis=2).mean(axis=0)
    return LogLinearFusion(weights, fusion.typical, logit_std) if logit_std.any() else fusion


def _promote_shape_channel(
    channels: Sequence[Channel], costs: np.ndarray, truth: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Return `prior` (F, 2), moved towards a shape channel that alone beats the heaviest channel.

    A joint fit would not find this, since any mixture has almost no held-out loss. Only shape is
    promoted: its held-out loss holds in other light, and that of colour does not.
    """
    main = int(prior.sum(axis=1).argmax())
    shapes = [i for i, c in enumerate(channels) if c.needs == Sight.DEPTH and c.kind != "measure"]
    if not (shapes := [index for index in shapes if index != main]):
        return prior
    fits = {}
    for index in (main, *shapes):
        alone = _minimise_loss(costs[:, index], truth, prior[main] / 2, _WIDE_SCALES)
        fits[index] = compute_softmax_loss(-alone @ costs[:, index], truth) + _LOSS_FLOOR, alone
    best = min(shapes, key=lambda index: fits[index][0])
    fraction = max(1 - (fits[best][0] / fits[main][0]) ** _PROMOTION_EXPONENT, 0)
    weights = prior * (1 - fraction * _MAX_DEMOTION)
    weights[best] += fraction * fits[best][1]
    return weights


def _compute_typical_distances(tensor: DistanceTensor, truth: np.ndarray) -> np.ndarray:
    """Return the geometric mean (F, 2) of held-out distances, shrunk towards `Channel.typical`."""
    prior = np.array([[channel.typical] * 2 for channel in tensor.channels])
    logs = np.log(tensor.get_class_distances(truth) / prior + 0.02)
    counts = np.isfinite(logs).sum(axis=0) + _PRIOR_VIEW_COUNT
    return (prior * np.exp(np.nansum(logs, axis=0) / counts)).astype(np.float32)


def _minimise_loss(
    costs: np.ndarray, truth: np.ndarray, prior: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Return non-negative weights (W,) for `costs` (N, W, C), within about `scales` of `prior`."""
    from scipy.optimize import minimize

    rows, sample_weights = np.arange(len(truth)), compute_sample_weights(truth)
    penalties = _L2_PENALTY / scales**2

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(-weights @ costs, axis=1)
        errors = np.exp(log_probabilities)
        errors[rows, truth] -= 1
        offsets = weights - prior
        loss = penalties @ offsets**2 - sample_weights @ log_probabilities[rows, truth]
        gradient = -np.einsum("nwc,nc->w", costs, errors * sample_weights[:, None])
        return float(loss), gradient + 2 * penalties * offsets

    bounds = [(0, None)] * prior.size
    return minimize(compute_loss_and_gradient, prior, jac=True, method="L-BFGS-B", bounds=bounds).x
