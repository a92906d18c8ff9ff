"""The object's whole shape as one vector: an 8x8 grid of surface slopes and depth layers."""

import numpy as np

from ..view import View
from .channel import ROLLS, Channel, Codebook, unit
from .histograms import compute_depth_orientation_votes, pool_votes

_SIDE_PX = 48
_BIN_PX = 6
_LAYER_PX = 8
"""The offset from the mean depth at which a pixel belongs wholly to the near or far layer."""


def _describe_view(view: View, _: Codebook) -> np.ndarray:
    canvas = view.canvas(_SIDE_PX)
    mask = canvas.mask
    mean_relief = (canvas.relief * mask).sum() / (mask.sum() + np.float32(1e-6))
    offsets = np.clip((canvas.relief - mean_relief) / _LAYER_PX, -1, 1) * mask
    layers = np.dstack([np.maximum(-offsets, 0), mask - np.abs(offsets), np.maximum(offsets, 0)])
    slopes, layers = (
        unit(np.sqrt(np.abs(pool_votes(votes, _BIN_PX, "triangle"))).ravel())
        for votes in (compute_depth_orientation_votes(canvas), layers)
    )
    return unit(np.concatenate([slopes, layers / 2]))[None]


CHANNELS = (
    Channel(
        "relief",
        _describe_view,
        "whole",
        variations=ROLLS,
        weight=1,
        typical=0.1,
        novelty_weight=1,
    ),
)
