"""The object's colours as a soft histogram of chromaticity and relative brightness."""

import math

import numpy as np

from ...drivers.jit import jit_kernel
from ..augmentation import Augmentation
from ..view import View
from .channel import Channel, Codebook, Sight, unit

_CHROMA_BINS, _BRIGHTNESS_BINS = 9, 4
_SAMPLE_COUNT = 1000
_DARK_OFFSET = 4.0
"""Added to each pixel value, so that the noise of dark pixels has little effect on their ratios."""
_WARM, _COOL = (1.13, 0.8), (0.89, 1.15)
_AUGMENTATIONS = (
    Augmentation(tint=_WARM, gain=0.6, dilation=0.03),
    Augmentation(tint=_COOL, dilation=-0.04),
    Augmentation(gain=1.3, scale=0.4),
    Augmentation(occluded_fraction=0.33, occlusion_deg=0, gain=0.55),
    Augmentation(occluded_fraction=0.33, occlusion_deg=90, tint=_WARM),
    Augmentation(occluded_fraction=0.33, occlusion_deg=180, tint=_COOL, gain=0.7),
    Augmentation(occluded_fraction=0.33, occlusion_deg=270),
)


def _compute_histogram(pixels: np.ndarray) -> np.ndarray:
    """Bin float RGB `pixels` (N, 3) trilinearly by R/G, B/G and brightness over its mean."""
    counts = np.zeros((_CHROMA_BINS, _CHROMA_BINS, _BRIGHTNESS_BINS), np.float32)
    _accumulate_pixels(pixels, float(pixels.sum()) / max(len(pixels), 1), counts)
    return counts.reshape(1, -1)


@jit_kernel
def _accumulate_pixels(pixels: np.ndarray, mean_brightness: float, counts: np.ndarray) -> None:
    for index in range(len(pixels)):
        red, green, blue = pixels[index, 0], pixels[index, 1], pixels[index, 2]
        brightness = red + green + blue
        x = (_CHROMA_BINS - 1.001) * red**3 / (red**3 + green**3)
        y = (_CHROMA_BINS - 1.001) * blue**3 / (blue**3 + green**3)
        z = (_BRIGHTNESS_BINS - 1.001) * brightness / (brightness + mean_brightness)
        for i in range(int(x), int(x) + 2):
            for j in range(int(y), int(y) + 2):
                for k in range(int(z), int(z) + 2):
                    counts[i, j, k] += (1 - abs(x - i)) * (1 - abs(y - j)) * (1 - abs(z - k))


def _describe_view(view: View, _: Codebook) -> np.ndarray:
    image, mask = view.frame.image, view.mask
    assert image is not None
    step = max(1, math.isqrt(np.count_nonzero(mask) // _SAMPLE_COUNT))
    pixels = image[::step, ::step][mask[::step, ::step]]
    pixels = pixels if len(pixels) else image[mask]
    # The square root turns Euclidean distance into the Hellinger distance.
    return unit(np.sqrt(_compute_histogram(pixels + np.float32(_DARK_OFFSET))))


CHANNELS = (
    Channel(
        "colour",
        _describe_view,
        "whole",
        Sight.COLOUR,
        version=2,
        variations=_AUGMENTATIONS,
        weight=2.7,
        typical=0.2,
        novelty_weight=3.5,
    ),
)
