"""Exact ray casting of unit solids, each within its bounding box in the image."""

import math
from typing import NamedTuple

import numpy as np

from ..jit import jit_inline, jit_kernel
from .primitives import Pattern, Solid

_CORNERS = np.array([(x, y, z, 1.0) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]).T
_BALL, _BOX, _CONE = int(Solid.BALL), int(Solid.BOX), int(Solid.CONE)
_STRIPES, _CHECKS, _DOTS, _BLOTCHES, _GRAIN = (int(pattern) for pattern in list(Pattern)[1:])


class Hits(NamedTuple):
    """The nearest surface at each pixel; all zero, with part -1, where a ray hits nothing."""

    depth_m: np.ndarray
    part: np.ndarray
    normal: np.ndarray
    """Unit, towards the camera, (3, H, W)."""
    colour: np.ndarray
    """(3, H, W)."""
    gloss: np.ndarray


def cast_rays(rays: np.ndarray, transforms: np.ndarray, surfaces: np.ndarray) -> Hits:
    """Cast `rays` (H, W, 2) at parts, given their transforms into the camera's axes."""
    shape = rays.shape[:2]
    hits = Hits(
        np.zeros(shape, np.float32),
        np.full(shape, -1, np.int32),
        np.zeros((3, *shape), np.float32),
        np.zeros((3, *shape), np.float32),
        np.zeros(shape, np.float32),
    )
    inverses = np.linalg.inv(transforms)
    _cast_parts(rays, inverses, surfaces, _compute_image_boxes(rays, transforms), *hits)
    return hits


def _compute_image_boxes(rays: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Return left, right, top, bottom per part; the whole image if it reaches behind the camera."""
    corners = transforms @ _CORNERS
    in_front = corners[:, 2].min(1) > 1e-3
    bounds = []
    for axis, lines in enumerate((rays[..., 0], rays[..., 1].T)):
        # A distorted column deviates most at the image's middle and at its ends.
        lines = lines[[0, len(lines) // 2, -1]]
        projected = corners[:, axis] / np.maximum(corners[:, 2], 1e-3)
        first = np.searchsorted(lines.max(0), np.where(in_front, projected.min(1), -np.inf))
        last = np.searchsorted(lines.min(0), np.where(in_front, projected.max(1), np.inf))
        bounds += [first, last]
    return np.column_stack(bounds)


@jit_inline
def _intersect_solid(
    solid: int, taper: float, ox: float, oy: float, oz: float, dx: float, dy: float, dz: float
) -> tuple[float, float, float, float]:
    """Return the ray parameter of the first hit on a unit solid (inf if none), and its normal."""
    if solid == _BOX:
        dx, dy, dz = dx + 1e-12, dy + 1e-12, dz + 1e-12  # A ray may run exactly along a face.
        tx, ty, tz = -ox / dx - abs(1 / dx), -oy / dy - abs(1 / dy), -oz / dz - abs(1 / dz)
        t = max(tx, ty, tz)
        inside = max(abs(ox + t * dx), abs(oy + t * dy), abs(oz + t * dz)) < 1 + 1e-7
        t_hit = t if inside and t > 0 else math.inf
        return t_hit, 1.0 * (t == tx), 1.0 * (t == ty), 1.0 * (t == tz)
    if solid == _BALL:
        a, b = dx * dx + dy * dy + dz * dz, ox * dx + oy * dy + oz * dz
        discriminant = b * b - a * (ox * ox + oy * oy + oz * oz - 1)
        t = (-b - math.sqrt(max(discriminant, 0.0))) / a
        return t if discriminant > 0 and t > 0 else math.inf, ox + t * dx, oy + t * dy, oz + t * dz

    # A cone's radius is mid_radius + slope * z.
    mid_radius, slope = (taper + 1) / (2 * max(taper, 1.0)), (taper - 1) / (2 * max(taper, 1.0))
    r0, dr = mid_radius + slope * oz, slope * dz
    a, b = dx * dx + dy * dy - dr * dr, ox * dx + oy * dy - r0 * dr
    discriminant = b * b - a * (ox * ox + oy * oy - r0 * r0)
    best, nx, ny, nz = math.inf, 0.0, 0.0, 1.0
    for side in (-1.0, 1.0):
        t = (-b + side * math.sqrt(max(discriminant, 0.0))) / a
        if discriminant > 0 and 0 < t < best and abs(oz + t * dz) <= 1:
            best, nx, ny, nz = t, ox + t * dx, oy + t * dy, -slope * (r0 + t * dr)
        t = (side - oz) / dz
        x, y, radius = ox + t * dx, oy + t * dy, mid_radius + slope * side
        if (side < 0 or solid == _CONE) and 0 < t < best and x * x + y * y <= radius * radius:
            best, nx, ny, nz = t, 0.0, 0.0, 1.0
    return best, nx, ny, nz


@jit_inline
def _evaluate_pattern(pattern: int, x: float, y: float, z: float) -> float:
    """Return the weight of `Finish.ink`, from 0 to 1, at a point scaled by pi times `repeats`."""
    if pattern == _GRAIN:
        return 0.5 + 0.5 * math.sin(y + 1.5 * math.sin(0.13 * x + 0.37 * y))
    if pattern == _STRIPES:
        wave = math.sin(z + 0.3) - 0.3
    elif pattern == _CHECKS:
        wave = 3 * math.sin(0.6 * x + 0.4) * math.sin(0.6 * y + 0.4) * math.sin(0.6 * z + 0.4)
    elif pattern == _DOTS:
        wave = math.cos(x) + math.cos(y) + math.cos(z) - 1
    elif pattern == _BLOTCHES:
        wave = math.sin(0.7 * x + 2 * math.sin(0.5 * z)) + math.sin(0.6 * y + 0.8 * z) - 0.5
    else:
        return 0.0
    return min(max(0.5 + 2 * wave, 0.0), 1.0)


@jit_kernel
def _cast_parts(
    rays: np.ndarray,
    inverses: np.ndarray,
    surfaces: np.ndarray,
    boxes: np.ndarray,
    depth: np.ndarray,
    part: np.ndarray,
    normal: np.ndarray,
    colour: np.ndarray,
    gloss: np.ndarray,
) -> None:
    for p in range(len(inverses)):
        m, surface = inverses[p], surfaces[p]
        ox, oy, oz = m[0, 3], m[1, 3], m[2, 3]
        for row in range(boxes[p, 2], boxes[p, 3]):
            for column in range(boxes[p, 0], boxes[p, 1]):
                u, v = rays[row, column, 0], rays[row, column, 1]
                dx = m[0, 0] * u + m[0, 1] * v + m[0, 2]
                dy = m[1, 0] * u + m[1, 1] * v + m[1, 2]
                dz = m[2, 0] * u + m[2, 1] * v + m[2, 2]
                t, ax, ay, az = _intersect_solid(
                    int(surface[0]), surface[1], ox, oy, oz, dx, dy, dz
                )
                if t == math.inf or 0 < depth[row, column] <= t:
                    continue
                depth[row, column], part[row, column], gloss[row, column] = t, p, surface[4]
                nx = m[0, 0] * ax + m[1, 0] * ay + m[2, 0] * az
                ny = m[0, 1] * ax + m[1, 1] * ay + m[2, 1] * az
                nz = m[0, 2] * ax + m[1, 2] * ay + m[2, 2] * az
                scale = -math.copysign(1, nx * u + ny * v + nz) / math.sqrt(nx**2 + ny**2 + nz**2)
                normal[0, row, column], normal[1, row, column] = nx * scale, ny * scale
                normal[2, row, column] = nz * scale
                k = math.pi * surface[3]
                ink = _evaluate_pattern(
                    int(surface[2]), k * (ox + t * dx), k * (oy + t * dy), k * (oz + t * dz)
                )
                for c in range(3):
                    colour[c, row, column] = surface[5 + c] + ink * (
                        surface[8 + c] - surface[5 + c]
                    )
