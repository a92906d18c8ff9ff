"""Resample a crop to a pinhole camera with square pixels."""

import math

import cv2
import numpy as np
from numpy.polynomial.polynomial import polyvander, polyvander2d

from ...drivers import Frame, Lens

_DEGREE = 3
_SAMPLES_PER_SIDE = 9


def undistort_frame(frame: Frame) -> Frame:
    """Return the frame without lens distortion; a pinhole frame is returned as it is.

    Some cameras give one ray per pixel and no formula, so the inverse map from ray to pixel is a
    polynomial fitted to the rays. Over one object it is accurate to a fraction of a pixel.
    """
    lens = frame.lens
    if lens is None or min(frame.shape) <= _DEGREE:
        return frame
    if lens.is_pinhole and math.isclose(lens.fx, lens.fy, rel_tol=0.03):
        return frame
    height, width = frame.shape
    rows, columns = np.meshgrid(
        np.linspace(0, height - 1, _SAMPLES_PER_SIDE).round().astype(int),
        np.linspace(0, width - 1, _SAMPLES_PER_SIDE).round().astype(int),
    )
    pixels = np.stack([columns.ravel(), rows.ravel()], axis=1)
    rays = lens.rays_at(frame.shape, pixels)
    low, span = rays.min(axis=0), np.maximum(np.ptp(rays, axis=0), 1e-6)
    focal_px = min(max(math.sqrt(height * width / span.prod()), 1), 1e6)
    new_width, new_height = (min(round(side * focal_px), 4 * max(frame.shape)) + 1 for side in span)

    normalised = (rays - low) / span
    terms = polyvander2d(normalised[:, 1], normalised[:, 0], [_DEGREE, _DEGREE])
    coefficients = np.linalg.lstsq(terms, pixels)[0]
    map_x, map_y = (
        polyvander(np.linspace(0, 1, new_height), _DEGREE)
        @ coefficients.T.reshape(2, _DEGREE + 1, _DEGREE + 1)
        @ polyvander(np.linspace(0, 1, new_width), _DEGREE).T
    ).astype(np.float32)

    def remap_layer(layer: np.ndarray, interpolation: int) -> np.ndarray:
        return cv2.remap(layer, map_x, map_y, interpolation, borderMode=cv2.BORDER_REPLICATE)

    mask = None if frame.mask is None else frame.mask.astype(np.uint8)
    # Interpolating depth across an edge would create flying pixels.
    return Frame(
        remap_layer(frame.depth_m, cv2.INTER_NEAREST),
        None if frame.image is None else remap_layer(frame.image, cv2.INTER_LINEAR),
        frame.image_kind,
        Lens(focal_px, focal_px),
        None if mask is None else remap_layer(mask, cv2.INTER_NEAREST),
    )
