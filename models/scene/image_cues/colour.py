"""Colour differences, in 8-bit CIELAB with lightness weighted down."""

import cv2
import numpy as np

from ....drivers import Frame
from ....drivers.jit import jit_inline, jit_kernel

LIGHTNESS_WEIGHT = 0.4
"""Lightness varies with shading, so it counts less than chroma."""
_BLUR_SIGMA_PX = 0.7
"""Suppresses sensor noise, and keeps a line two pixels wide."""
_NEUTRAL_CHROMA = 128
_LIGHTNESS_BINS = np.arange(256) // 86
_CHROMA_BINS = np.clip((np.arange(256) - 79) // 14, 0, 6)
"""Seven bins, with grey in the centre of the middle one."""
COLOUR_BIN_COUNT = 3 * 7 * 7
_BIN_TABLE = np.dstack([49 * _LIGHTNESS_BINS, 7 * _CHROMA_BINS, _CHROMA_BINS]).astype(np.uint8)


def convert_to_lab(frame: Frame, shape: tuple[int, int]) -> np.ndarray:
    """Return the frame's image at `shape` as smoothed CIELAB, uint8 (height, width, 3)."""
    image = frame.image
    assert image is not None
    if image.dtype != np.uint8:
        # Linear in light, of any scale: the square root stands in for a camera's gamma.
        image = np.sqrt(np.maximum(image, 0), dtype=np.float32)
        image = cv2.convertScaleAbs(image, alpha=240 / (np.quantile(image[::4, ::4], 0.99) + 1e-9))
    if frame.shape != shape:
        interpolation = cv2.INTER_AREA if shape[0] < frame.shape[0] else cv2.INTER_LINEAR
        image = cv2.resize(image, shape[::-1], interpolation=interpolation)
    if image.ndim == 3:
        lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
    else:
        chroma = np.full_like(image, _NEUTRAL_CHROMA)
        lab = cv2.merge([image, chroma, chroma])
    return cv2.GaussianBlur(lab, (5, 5), _BLUR_SIGMA_PX)


def quantise_colours(lab: np.ndarray) -> np.ndarray:
    """Return each pixel's histogram bin, uint8 (H, W), below `COLOUR_BIN_COUNT`."""
    return cv2.transform(cv2.LUT(lab, _BIN_TABLE), np.ones((1, 3), np.float32))


@jit_inline
def compute_colour_distance(dl: np.float32, da: np.float32, db: np.float32) -> np.float32:
    """Return the length of a difference of lightness and the two chroma axes."""
    dl *= np.float32(LIGHTNESS_WEIGHT)
    return np.sqrt(dl * dl + da * da + db * db)


@jit_inline
def compare_pixels(values: np.ndarray, first: int, second: int) -> np.float32:
    """Return the colour distance between two flat pixel indices of a flattened CIELAB image."""
    i, j = np.uint32(3 * first), np.uint32(3 * second)
    return compute_colour_distance(
        np.float32(values[i]) - np.float32(values[j]),
        np.float32(values[i + 1]) - np.float32(values[j + 1]),
        np.float32(values[i + 2]) - np.float32(values[j + 2]),
    )


def compute_gradient(lab: np.ndarray) -> np.ndarray:
    """Return the colour distance per pixel, by central differences, float32 (H, W)."""
    gradient = np.zeros(lab.shape[:2], np.float32)
    rows = lab.reshape(len(lab), -1)
    _differentiate_rows(rows, np.empty(max(rows.shape[1] - 6, 0), np.float32), gradient)
    return gradient


@jit_kernel
def _differentiate_rows(rows: np.ndarray, squares: np.ndarray, gradient: np.ndarray) -> None:
    for r in range(1, len(rows) - 1):
        row, above, below = rows[r], rows[r - 1], rows[r + 1]
        for i in range(len(squares)):
            dx = np.float32(row[i + 6]) - np.float32(row[i])
            dy = np.float32(below[i + 3]) - np.float32(above[i + 3])
            squares[i] = dx * dx + dy * dy
        for c in range(gradient.shape[1] - 2):
            lightness = np.float32(LIGHTNESS_WEIGHT**2) * squares[3 * c]
            total = lightness + squares[3 * c + 1] + squares[3 * c + 2]
            gradient[r, c + 1] = np.float32(0.5) * np.sqrt(total)
