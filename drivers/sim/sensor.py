"""Sensor models: amplitude, noisy depth and colour from ray-cast surfaces."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from .raycast import Hits
from .time_of_flight import TimeOfFlight, apply_systematic_errors, shape_noise

_MAX_AMPLITUDE = 65535
_WHITE_AMPLITUDE_AT_1M = 11000
_MIN_RELIABLE_AMPLITUDE = 250
_SHOT_NOISE_M = 0.15
"""The depth's standard deviation at an amplitude of 1, and so 1.5 mm at 10,000."""
_SATURATED_NOISE_M = 0.03
_MIN_EDGE_STEP_M = 0.025
"""A smaller step in depth makes no flying pixels."""


def measure_depth(
    hits: Hits,
    rays: np.ndarray,
    light: float,
    noise: float,
    tof: TimeOfFlight | None,
    rng: Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return depth in metres, uint16 amplitude, and the pixels flagged unreliable, (H, W) each.

    `light` scales the illuminator and `noise` the random errors; `tof` adds systematic ones.
    """
    # Most dyes reflect more in the near infrared than in visible light.
    reflectance = 0.06 + 0.5 * hits.colour[0] + 0.3 * hits.colour[1] + 0.14 * hits.colour[2]
    depth_m, amplitude = hits.depth_m, _compute_amplitude(hits, rays, reflectance, light)
    if tof is not None:
        depth_m, amplitude = apply_systematic_errors(hits, rays, amplitude, reflectance, tof)
    if noise:
        depth_m = _add_flying_pixels(depth_m, amplitude, rng)
    deviates = rng.standard_normal((2, *depth_m.shape), np.float32) * np.float32(noise)
    if tof is not None:
        deviates[0] = shape_noise(deviates[0], rays, tof)
    shot_noise = np.sqrt(np.maximum(amplitude, 1))
    is_saturated = amplitude >= _MAX_AMPLITUDE
    sigma_m = np.where(is_saturated, np.float32(_SATURATED_NOISE_M), _SHOT_NOISE_M / shot_noise)
    measured_m = np.where(depth_m > 0, depth_m + deviates[0] * sigma_m, 0)
    image = cv2.GaussianBlur(amplitude, (3, 3), 0.45) + deviates[1] * shot_noise
    image = np.where(is_saturated, _MAX_AMPLITUDE, np.clip(image, 0, _MAX_AMPLITUDE))
    unreliable = (depth_m > 0) & (is_saturated | (amplitude < _MIN_RELIABLE_AMPLITUDE))
    return measured_m, image.astype(np.uint16), unreliable


def _compute_amplitude(
    hits: Hits, rays: np.ndarray, reflectance: np.ndarray, light: float
) -> np.ndarray:
    """Return the direct return of the camera's illuminator: diffuse plus specular."""
    u, v = rays[..., 0], rays[..., 1]
    ray_length_squared = 1 + u * u + v * v
    cosine = -(hits.normal[0] * u + hits.normal[1] * v + hits.normal[2])
    cosine /= np.sqrt(ray_length_squared)
    specular = 6 * hits.gloss**2 * np.exp(np.maximum(90 * (cosine - 1), -20))
    radiance = reflectance * (1 - 0.3 * hits.gloss) * (0.12 + 0.88 * cosine) + specular
    range_squared = np.maximum(hits.depth_m, 0.05) ** 2 * ray_length_squared
    gain = np.float32(light * _WHITE_AMPLITUDE_AT_1M)
    return (hits.depth_m > 0) * radiance * gain / range_squared


def _add_flying_pixels(depth_m: np.ndarray, amplitude: np.ndarray, rng: Generator) -> np.ndarray:
    """Move pixels on depth edges towards the amplitude-weighted mean of both surfaces."""
    weight = cv2.blur(amplitude, (2, 2))
    mixed_m = cv2.blur(amplitude * depth_m, (2, 2)) / np.maximum(weight, 1e-6)
    is_edge = (np.abs(mixed_m - depth_m) > _MIN_EDGE_STEP_M / 2) & (depth_m > 0)
    fractions = np.clip(rng.uniform(-0.7, 1, np.count_nonzero(is_edge)), 0, None)
    flying_m = depth_m.copy()
    flying_m[is_edge] += fractions * (mixed_m - depth_m)[is_edge]
    return flying_m


def render_colour(
    hits: Hits, light: float, lamp_deg: float, noise: float, rng: Generator
) -> np.ndarray:
    """Return uint8 RGB by Blinn-Phong shading, with a lamp `lamp_deg` right of the camera."""
    azimuth = math.radians(lamp_deg)
    lamp = np.array([0.8 * math.sin(azimuth), -0.6, -0.8 * math.cos(azimuth)], np.float32)
    halfway = lamp - np.array([0, 0, 1], np.float32)
    diffuse = np.einsum("i,ihw->hw", lamp, hits.normal).clip(0)
    cosine = np.einsum("i,ihw->hw", halfway / np.linalg.norm(halfway), hits.normal)
    specular = 0.6 * hits.gloss * np.exp(np.maximum(60 * (cosine - 1), -20))
    shading = 0.42 + 0.62 * diffuse
    image = (hits.colour * shading + specular) * np.float32(255 * light**0.5)
    image += rng.standard_normal(diffuse.shape, np.float32) * np.float32(1.5 * noise)
    return cv2.GaussianBlur(cv2.merge(list(image.clip(0, 255).astype(np.uint8))), (3, 3), 0.45)
