"""Rendering of frames for display. Every image returned is uint8 RGB."""

from dataclasses import replace

import cv2
import numpy as np

from ..drivers import Frame

_STRETCH_PERCENTILES = (1, 99)
"""Flying pixels and specular highlights beyond these must not set the contrast."""
_STRETCH_SAMPLES_PER_SIDE = 48
"""Enough for stable percentiles, at a cost that is independent of the frame's size."""


def stretch_contrast(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Map (H, W) `values` linearly to uint8, by the percentiles of those where `valid` is true."""
    step = max(1, min(values.shape) // _STRETCH_SAMPLES_PER_SIDE)
    samples = values[::step, ::step][valid[::step, ::step]]
    low, high = np.percentile(samples, _STRETCH_PERCENTILES) if samples.size else (0, 1)
    gain = np.float32(255 / max(high - low, 1e-6))
    return np.clip((values - np.float32(low)) * gain, 0, 255).astype(np.uint8)


def colourise_depth(frame: Frame) -> np.ndarray:
    """Return (H, W, 3) depth in the Turbo colour map: near red, far blue, no reading black."""
    valid = frame.depth_m > 0
    bgr = cv2.applyColorMap(255 - stretch_contrast(frame.depth_m, valid), cv2.COLORMAP_TURBO)
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB) * valid[..., None]


def render_frame(frame: Frame) -> np.ndarray:
    """Return the frame's image as (H, W, 3), with colourised depth wherever it has no image."""
    image = frame.image
    if image is None:
        return colourise_depth(frame)
    if frame.image_kind == "amplitude" or image.dtype != np.uint8:
        # Amplitude falls with the square of distance, which the square root compensates.
        image = stretch_contrast(np.sqrt(np.maximum(image, 0), dtype=np.float32), image > 0)
    if image.ndim == 2:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    if frame.coverage is not None:
        image = np.where(frame.coverage[..., None], image, colourise_depth(frame) // 2)
    return image


def render_thumbnail(crop: Frame, side_px: int) -> np.ndarray:
    """Render `crop`, dimmed outside its mask, scaled so that its longer side is `side_px`."""
    if crop.mask is None:
        rgb = render_frame(crop)
    else:
        rgb = render_frame(replace(crop, depth_m=crop.depth_m * crop.mask))
        rgb = np.where(crop.mask[..., None], rgb, rgb // 2)
    scale = side_px / max(crop.shape)
    size = [max(1, round(side * scale)) for side in crop.shape[::-1]]
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
