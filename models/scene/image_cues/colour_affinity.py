"""Colour as evidence, besides geometry, that two segments belong to one object."""

import cv2
import numpy as np

from ..segmentation.networks import load_network
from ..segmentation.scene_decomposition import SceneDecomposition
from .colour import COLOUR_BIN_COUNT, quantise_colours

_MIN_HISTOGRAM_COUNT = 150
"""A segment with fewer cells shows too little of its object, and its colours count less."""
_NEUTRAL_SIMILARITY = 0.7
_LOGITS_PER_SIMILARITY = 11.0
_MAX_LOGIT_OFFSET = 1.5
"""Equal colours are weak evidence, since equal objects often touch. Disjoint ones subtract 7.7."""


class ColourPairScorer:
    """A `PairScorer` that adds the Bhattacharyya coefficient of the segments' colour histograms."""

    def __init__(self, image: np.ndarray, scene: SceneDecomposition) -> None:
        """`image` is the frame's RGB image, uint8 (H, W, 3)."""
        step, size = scene.grid.step, scene.segment_labels.shape[::-1]
        to_pixels = np.array([(step, 0, step // 2), (0, step, step // 2)], float)
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP  # Faster than a strided copy.
        rgb = cv2.warpAffine(cv2.blur(image, (3, 3)), to_pixels, size, flags=flags)
        bins = quantise_colours(cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab))
        self._labels, self._bins, self._counts = _count_pairs(scene.segment_labels, bins)

    def __call__(self, pairs: np.ndarray, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        size = (int(labels.max()) + 1) * COLOUR_BIN_COUNT
        indices = labels[self._labels] * COLOUR_BIN_COUNT + self._bins
        histograms = np.bincount(indices, self._counts, size).reshape(-1, COLOUR_BIN_COUNT)
        roots, totals = np.sqrt(histograms, dtype=np.float32), histograms.sum(axis=1)[pairs.T]
        similarities = np.vecdot(roots[pairs[:, 0]], roots[pairs[:, 1]])
        similarities /= np.sqrt(totals[0] * totals[1])
        offsets = np.minimum(
            _LOGITS_PER_SIMILARITY * (similarities - _NEUTRAL_SIMILARITY), _MAX_LOGIT_OFFSET
        )
        offsets *= np.minimum(totals[1] / _MIN_HISTOGRAM_COUNT, 1)
        return load_network("pair").predict_logits(features) + offsets


def _count_pairs(labels: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the label, colour bin and count of each non-zero entry of the labels' histograms."""
    counts = np.bincount((labels * COLOUR_BIN_COUNT + bins)[labels > 0])
    indices = np.flatnonzero(counts)
    return *np.divmod(indices, COLOUR_BIN_COUNT), counts[indices].astype(float)
