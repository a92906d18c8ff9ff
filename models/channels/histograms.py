"""Spatial histograms of per-pixel votes: the steps that SIFT, GIFT and the relief share."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from ...drivers.jit import jit_kernel
from ..view import NormalisedCrop
from .channel import sample_indices, unit

Window = Literal["triangle", "posterior"]

SIDE_PX = 64
"""The side of the normalised crop that local descriptors are computed on."""
BIN_SIZES_PX = tuple(3.5 * 2 ** (step / 3) for step in range(5))
MAX_DESCRIPTOR_COUNT = 96
"""Per view. It bounds the cost of NBNN, which is linear in it."""
_MIN_SALIENCY_RATIO = 0.6
"""Relative to the mean saliency on the object. Weaker descriptors mostly encode noise."""
_BACKGROUND_OFFSET = 0.19
"""How far the background lies behind the object, as a fraction of the crop's side."""
_RELIEF_SATURATION_GRADIENT = 4.0
"""A slope of 76 degrees. Anything steeper is a discontinuity, whose height must not dominate."""


class Grid(NamedTuple):
    """Descriptors on a grid, not yet normalised, and the length of each."""

    histograms: np.ndarray
    """(rows, columns, layers, cells, cells); a view that shares its memory between neighbours."""
    lengths: np.ndarray

    def get_descriptors(self, indices: np.ndarray | None = None) -> np.ndarray:
        """Return the unit descriptors at flat `indices` (N, D), or all (rows, columns, D)."""
        if indices is None:
            return unit(self.histograms.reshape(*self.lengths.shape, -1))
        selected = self.histograms[np.divmod(indices, self.lengths.shape[1])]
        return unit(selected.reshape(len(indices), self.histograms[0, 0].size))


def pool_votes(layers: np.ndarray, bin_px: float, window: Window) -> np.ndarray:
    """Sum (U, W, M) votes into soft cells `bin_px` apart: (U // bin_px, W // bin_px, M)."""
    height, width, layer_count = layers.shape
    rows = _compute_cell_weights(height, bin_px, window) @ layers.reshape(height, -1)
    return _compute_cell_weights(width, bin_px, window) @ rows.reshape(-1, width, layer_count)


def bind_cells(cells: np.ndarray, span: int) -> Grid:
    """Join each `span` by `span` block of cells into one descriptor."""
    energy = np.einsum("ijk,ijk->ij", cells, cells)
    lengths = np.sqrt(
        _compute_block_sum_matrix(energy.shape[0], span)
        @ energy
        @ _compute_block_sum_matrix(energy.shape[1], span).T
    )
    return Grid(sliding_window_view(cells, (span, span), axis=(0, 1)), lengths)


def select_salient_descriptors(
    grids: Sequence[Grid], saliencies: Sequence[np.ndarray]
) -> np.ndarray:
    """Return (N, D): an even sample of the salient descriptors of all scales."""
    scores = np.concatenate([saliency.ravel() for saliency in saliencies])
    nonzero_scores = scores[scores > 0]
    selected_indices = np.flatnonzero(
        scores >= (_MIN_SALIENCY_RATIO * nonzero_scores.mean() if nonzero_scores.size else 0)
    )
    selected_indices = selected_indices[sample_indices(len(selected_indices), MAX_DESCRIPTOR_COUNT)]
    offsets = np.cumsum([0, *(grid.lengths.size for grid in grids)])
    boundaries = np.searchsorted(selected_indices, offsets)
    return np.concatenate(
        [
            grid.get_descriptors(selected_indices[boundaries[i] : boundaries[i + 1]] - offsets[i])
            for i, grid in enumerate(grids)
        ]
    )


def render_relief(crop: NormalisedCrop) -> np.ndarray:
    """Return the relief (U, W) on a flat background, which makes the whole outline an edge."""
    background = float((crop.relief * (crop.mask > 0.5)).max()) + _BACKGROUND_OFFSET * len(
        crop.mask
    )
    return crop.mask * (crop.relief - background)


def compute_depth_orientation_votes(crop: NormalisedCrop) -> np.ndarray:
    """Return orientation votes (U, W, 8) of the relief, saturating at depth discontinuities."""
    return compute_orientation_votes(
        render_relief(crop), np.ones_like(crop.mask), _RELIEF_SATURATION_GRADIENT
    )


def compute_orientation_votes(
    image: np.ndarray, weight: np.ndarray, saturation_gradient: float
) -> np.ndarray:
    """Split each pixel's Sobel gradient between the two nearest of eight directions: (U, W, 8)."""
    votes = np.zeros((*image.shape, 8), np.float32)
    _cast_votes(image, weight, saturation_gradient, votes)
    return votes


@jit_kernel
def _cast_votes(
    image: np.ndarray, weight: np.ndarray, saturation_gradient: float, votes: np.ndarray
) -> None:
    height, width = image.shape
    for row in range(1, height - 1):
        above, centre, below = image[row - 1], image[row], image[row + 1]
        for column in range(1, width - 1):
            left, right = column - 1, column + 1
            anti_diagonal, diagonal = above[right] - below[left], below[right] - above[left]
            gradient_x = (diagonal + anti_diagonal + 2 * (centre[right] - centre[left])) / 8
            gradient_y = (diagonal - anti_diagonal + 2 * (below[column] - above[column])) / 8
            squared = gradient_x * gradient_x + gradient_y * gradient_y
            if squared * weight[row, column] < 1e-10:
                continue
            magnitude = weight[row, column] * math.sqrt(
                squared / (1 + squared / saturation_gradient**2)
            )
            direction = math.atan2(gradient_y, gradient_x) * (4 / math.pi) + 8
            fraction = direction - int(direction)
            votes[row, column, int(direction) & 7] = magnitude * (1 - fraction)
            votes[row, column, (int(direction) + 1) & 7] = magnitude * fraction


@cache
def _compute_cell_weights(length: int, bin_px: float, window: Window) -> np.ndarray:
    """Return each pixel's weight in each cell along one axis: (cells, length)."""
    centres = np.arange(int(length / bin_px), dtype=float) * bin_px
    centres += (length - 1 - centres[-1]) / 2
    distances = np.abs(np.arange(length) - centres[:, None]) / bin_px
    if window == "triangle":
        return np.maximum(1 - distances, 0).astype(np.float32)
    # The fusion paper's f(z): the posterior of the nearer of two Gaussians of deviation B / e.
    posterior = expit(math.e**2 * (0.5 - np.minimum(distances, 1)))
    return np.where(distances <= 1, posterior, 0).astype(np.float32)


@cache
def _compute_block_sum_matrix(length: int, span: int) -> np.ndarray:
    """Return the matrix that sums each run of `span` neighbours."""
    offsets = np.arange(length) - np.arange(length - span + 1)[:, None]
    return ((offsets >= 0) & (offsets < span)).astype(np.float32)
