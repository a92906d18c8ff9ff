"""The Generalized Image Feature Transform: Algorithm 1 of Bar-Hillel et al. 2011.

A feature map, the paper's hyper image, is an array (U, W, d).
Its pixels are projected onto learned codewords, pooled into cells and bound into descriptors,
which form a feature map again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .histograms import Grid, bind_cells, pool_votes

_EM_ITERATION_COUNT = 30


class Mixture(NamedTuple):
    """Gaussians of equal weight and one deviation: the codewords."""

    means: np.ndarray
    sigma: np.ndarray


class FeatureMap(NamedTuple):
    pixels: np.ndarray
    """(U, W, d)"""
    saliency: np.ndarray
    """(U, W)"""


def extract_patches(image: np.ndarray, weight: np.ndarray | float = 1.0) -> FeatureMap:
    """Return each pixel's 3x3 patch, standardised; its standard deviation is the saliency."""
    windows = sliding_window_view(np.pad(image, 1, mode="edge"), (3, 3))
    planes = windows.transpose(2, 3, 0, 1).reshape(9, *image.shape)
    planes = planes - planes.mean(axis=0)
    deviation = np.sqrt(np.einsum("kij,kij->ij", planes, planes) / 9)
    return FeatureMap(
        (planes / (deviation + np.float32(1e-6))).transpose(1, 2, 0), deviation * weight
    )


def stack_feature_maps(feature_maps: Sequence[FeatureMap]) -> FeatureMap:
    """Concatenate feature maps before their projection onto codewords: the earliest fusion."""
    pixels = np.concatenate([feature_map.pixels for feature_map in feature_maps], axis=2)
    return FeatureMap(
        pixels, np.mean([feature_map.saliency for feature_map in feature_maps], axis=0)
    )


def train_mixture(
    feature_maps: Sequence[FeatureMap], codeword_count: int, sample_count: int = 6000
) -> Mixture:
    """The training phase: maximum likelihood by EM, on pixels drawn by their saliency."""
    rng = np.random.default_rng(0)
    samples = []
    for feature_map in feature_maps:
        weights = feature_map.saliency.ravel().astype(float) + 1e-12
        indices = rng.choice(
            weights.size, sample_count // len(feature_maps) + 1, p=weights / weights.sum()
        )
        samples.append(feature_map.pixels[np.divmod(indices, feature_map.saliency.shape[1])])
    pixels = np.concatenate(samples).astype(np.float32)
    means = pixels[rng.choice(len(pixels), codeword_count, replace=False)]
    variance = pixels.var(axis=0).mean() / 10
    for _ in range(_EM_ITERATION_COUNT):
        posteriors = _compute_posteriors(pixels, Mixture(means, np.sqrt(variance + 1e-6)))
        mass = posteriors.sum(axis=1) + np.float32(1e-6)
        means = posteriors @ pixels / mass[:, None]
        variance = max(np.square(pixels).sum() - mass @ np.square(means).sum(axis=1), 0)
        variance /= pixels.size
    return Mixture(means, np.sqrt([variance + 1e-6], dtype=np.float32))


def project_features(feature_map: FeatureMap, mixture: Mixture) -> np.ndarray:
    """Steps 1 and 2a: each pixel's posterior over the codewords, times its saliency (U, W, M)."""
    pixels = feature_map.pixels.reshape(-1, feature_map.pixels.shape[2])
    votes = _compute_posteriors(pixels, mixture) * feature_map.saliency.ravel()
    return votes.T.reshape(*feature_map.saliency.shape, -1)


def pool_and_bind(votes: np.ndarray, bin_px: float, span: int) -> Grid:
    """Steps 2b to 4: pool, subsample and bind. The grid is U / B - S + 1 on a side."""
    return bind_cells(pool_votes(votes, bin_px, "posterior"), span)


def _compute_posteriors(pixels: np.ndarray, mixture: Mixture) -> np.ndarray:
    """Return (M, N) for pixels (N, d)."""
    means = mixture.means
    log_likelihoods = means @ pixels.T - np.square(means).sum(axis=1)[:, None] / 2
    log_likelihoods -= log_likelihoods.max(axis=0)
    # The floor keeps denormal numbers, which are slow, out of the sums that follow.
    likelihoods = np.exp(np.maximum(log_likelihoods / np.float32(mixture.sigma.item() ** 2), -30))
    return likelihoods / likelihoods.sum(axis=0)
