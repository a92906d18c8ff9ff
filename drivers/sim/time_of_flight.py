"""Systematic errors of a continuous-wave time-of-flight camera, by a phasor model.

A pixel sums complex returns, `amplitude * exp(2j * pi * range / unambiguous_range)`, and reports
the phase of the sum as its range. Light that arrives by another path therefore biases it.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from .raycast import Hits

_SCATTERING_SIGMAS = (0.016, 0.047)
"""The two Gaussians of the scattering kernel, as fractions of the image width."""
_RECEIVERS_PER_ROW = 32
"""Indirect light is smooth, so it is computed at this resolution; emitters are half as dense."""
_SHADOW_FACTOR = 0.45
"""The fraction of the light that reaches a shadow, from the rest of an extended illuminator."""


@dataclass(frozen=True)
class TimeOfFlight:
    """The strength of each error. `KINECT_V2` and `SR4000` are presets."""

    scattering: float = 0.0
    """The fraction of the light that the lens spreads over neighbouring pixels."""
    multipath: float = 0.0
    """The weight of light that bounces once between surfaces; 1 is physical."""
    unambiguous_range_m: float = 18.75
    """Farther surfaces wrap round, and read as near ones."""
    illuminator_offset_m: float = 0.0
    """The illuminator's distance to the left of the lens; it casts shadows to the right."""
    vignetting: float = 0.0
    """The fraction of light lost in the corners. Amplitude is corrected for it; noise remains."""
    noise_correlation_px: float = 0.0
    """The standard deviation of the camera's own smoothing, which makes noise blotchy."""
    min_amplitude: float = 0.0
    """Weaker pixels have no reading."""


KINECT_V2 = TimeOfFlight(
    scattering=0.1,
    multipath=0.3,
    illuminator_offset_m=0.04,
    vignetting=0.85,
    noise_correlation_px=0.8,
    min_amplitude=100,
)
SR4000 = TimeOfFlight(scattering=0.04, multipath=0.6, unambiguous_range_m=5.0, vignetting=0.5)


def apply_systematic_errors(
    hits: Hits, rays: np.ndarray, amplitude: np.ndarray, reflectance: np.ndarray, tof: TimeOfFlight
) -> tuple[np.ndarray, np.ndarray]:
    """Return the biased depth in metres and the amplitude, float32 (H, W) each, before noise.

    `rays` (H, W, 2) holds x/z and y/z; `amplitude` and `reflectance` (H, W) are the direct path's.
    """
    range_per_depth = np.sqrt(1 + rays[..., 0] ** 2 + rays[..., 1] ** 2)
    wavenumber = 2 * math.pi / tof.unambiguous_range_m
    phase = wavenumber * hits.depth_m * range_per_depth
    if tof.illuminator_offset_m:
        disparity = tof.illuminator_offset_m / np.where(hits.depth_m > 0, hits.depth_m, np.inf)
        is_lit = find_lit_pixels(rays[..., 0] + disparity, 0.5 * np.ptp(rays[0, :2, 0]))
        amplitude = np.where(is_lit, amplitude, _SHADOW_FACTOR * amplitude)
    phasor = amplitude * np.exp(1j * phase)
    if tof.multipath:
        irradiance = _compute_indirect_irradiance(hits, rays, amplitude, wavenumber)
        phasor += tof.multipath * reflectance * irradiance * np.exp(0.5j * phase)
    if tof.scattering:
        scattered = sum(_blur_phasor(phasor, s * phasor.shape[1]) for s in _SCATTERING_SIGMAS)
        phasor += tof.scattering * (scattered / len(_SCATTERING_SIGMAS) - phasor)
    depth_m = np.angle(phasor) % (2 * math.pi) / (wavenumber * range_per_depth)
    amplitude = np.abs(phasor)
    is_valid = (hits.depth_m > 0) & (amplitude * _compute_gain(rays, tof) >= tof.min_amplitude)
    return depth_m * is_valid, amplitude


def shape_noise(deviates: np.ndarray, rays: np.ndarray, tof: TimeOfFlight) -> np.ndarray:
    """Return white noise `deviates` (H, W) correlated by smoothing, and raised by vignetting."""
    if tof.noise_correlation_px:
        kernel = cv2.getGaussianKernel(7, tof.noise_correlation_px)
        kernel /= np.linalg.norm(kernel)  # Preserves the variance.
        deviates = cv2.sepFilter2D(deviates, -1, kernel, kernel)
    return deviates / np.sqrt(_compute_gain(rays, tof))


def _compute_gain(rays: np.ndarray, tof: TimeOfFlight) -> np.ndarray:
    radius_squared = rays[..., 0] ** 2 + rays[..., 1] ** 2
    return 1 - tof.vignetting * radius_squared / (radius_squared.max() + np.float32(1e-9))


def find_lit_pixels(projector_x: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the pixels that a light to the camera's left reaches, bool (H, W).

    `projector_x` is each pixel's horizontal position as the light sees it. A pixel is in shadow
    if one to its left is more than `tolerance` farther right in that view.
    """
    return projector_x >= np.maximum.accumulate(projector_x, axis=1) - tolerance


def _compute_indirect_irradiance(
    hits: Hits, rays: np.ndarray, amplitude: np.ndarray, wavenumber: float
) -> np.ndarray:
    """Return one bounce of radiosity between the visible surfaces, complex64 (H, W).

    The phase covers the path from the illuminator to the receiver. Occlusion is ignored.
    """
    height, width = amplitude.shape
    step = max(1, min(width // _RECEIVERS_PER_ROW, height))
    coarse = np.s_[step // 2 :: step, step // 2 :: step]
    depth_m = hits.depth_m[coarse]
    directions = np.dstack([rays[coarse], np.ones_like(depth_m)])
    points, normals = directions * depth_m[..., None], np.moveaxis(hits.normal, 0, -1)[coarse]
    cosines = np.maximum(-(directions * normals).sum(axis=2), 0.1)
    areas_m2 = (2 * step * np.ptp(rays[height // 2, :, 0]) / width * depth_m) ** 2 / cosines
    emitters, emitter_normals = (layer[::2, ::2].reshape(-1, 3) for layer in (points, normals))
    emitter_areas_m2 = areas_m2[::2, ::2].ravel()

    offsets = emitters - points.reshape(-1, 1, 3)
    squared_m2 = np.einsum("rek,rek->re", offsets, offsets) + np.float32(1e-9)
    incoming = np.einsum("rek,rk->re", offsets, normals.reshape(-1, 3)).clip(0)
    outgoing = (-np.einsum("rek,ek->re", offsets, emitter_normals)).clip(0)
    # The point-to-disc form factor, which stays finite for adjacent surfaces.
    form_factors = incoming * outgoing / squared_m2 * emitter_areas_m2
    form_factors /= math.pi * squared_m2 + emitter_areas_m2
    phase = 0.5 * wavenumber * (np.linalg.norm(emitters, axis=1) + np.sqrt(squared_m2))
    radiance = amplitude[coarse][::2, ::2].ravel()
    parts = np.stack([form_factors * f(phase) @ radiance for f in (np.cos, np.sin)], axis=-1)
    parts = parts.astype(np.float32).reshape(*depth_m.shape, 2)
    return cv2.resize(parts, (width, height)).view(np.complex64)[..., 0]


def _blur_phasor(phasor: np.ndarray, sigma_px: float) -> np.ndarray:
    parts = cv2.GaussianBlur(np.dstack([np.real(phasor), np.imag(phasor)]), (0, 0), sigma_px)
    return parts[..., 0] + 1j * parts[..., 1]
