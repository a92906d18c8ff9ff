"""Recover depth and a Lens from a cloud with one point per pixel."""

from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..lens import Lens

_MIN_DEPTH_M = 0.05
"""Nearer than this, rounding dominates the direction of a point."""
_FIT_POINT_COUNT = 2000
_MAX_PINHOLE_ERROR_PX = 0.1
_MAX_ERROR_FRACTION = 0.03
"""The largest reprojection error of a real camera, as a fraction of the image width."""


def recover_depth_and_lens(
    x: np.ndarray, y: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, Lens | None]:
    """Return float32 Z and the lens, from (H, W) coordinates in metres and the optical axes.

    Points that fit a pinhole give a plain lens. Otherwise it carries their rays, and those of a
    fitted radial model where a pixel has no point. Too few points give no lens.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        x, y, z = (np.asarray(axis, np.float32) for axis in (x, y, z))
    depth_m = np.where(np.isfinite(x) & np.isfinite(y) & np.isfinite(z) & (z > 0), z, np.float32(0))
    is_valid = depth_m > _MIN_DEPTH_M
    pixels = np.flatnonzero(is_valid)
    # A stride could alias with the row length; the generator has a fixed seed.
    if len(pixels) > _FIT_POINT_COUNT:
        pixels = np.random.default_rng(0).choice(pixels, _FIT_POINT_COUNT)
    rows, columns = np.divmod(pixels, z.shape[1])
    if len(pixels) < 16 or min(np.ptp(rows), np.ptp(columns)) < 3:
        return depth_m, None
    ray_x, ray_y = (axis[rows, columns] / z[rows, columns].astype(float) for axis in (x, y))

    lens, error_px = _fit_lens(ray_x, ray_y, columns, rows, radial_term_count=0)
    if lens and error_px < _MAX_PINHOLE_ERROR_PX:
        return depth_m, lens
    lens, error_px = _fit_lens(ray_x, ray_y, columns, rows, radial_term_count=2)
    if lens is None or error_px > _MAX_ERROR_FRACTION * max(z.shape):
        raise InputError(
            "the points do not lie along a camera's rays with x right, y down and z forward: "
            "save them in the camera's own frame"
        )
    with np.errstate(all="ignore"):
        rays = np.stack([x / z, y / z], axis=2)
    if not is_valid.all():
        rays[~is_valid] = lens.rays_at(z.shape, np.argwhere(~is_valid)[:, ::-1])
    return depth_m, replace(lens, measured_rays=rays)


def _fit_lens(
    ray_x: np.ndarray,
    ray_y: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    radial_term_count: int,
) -> tuple[Lens | None, float]:
    """Fit pixel = centre + focal * ray * (1 + k1 r^2 + k2 r^4), which is linear in its products."""
    r2 = ray_x**2 + ray_y**2
    fits, errors_px = [], []
    for ray, pixel in ((ray_x, columns), (ray_y, rows)):
        terms = np.stack(
            [np.ones_like(ray), *(ray * r2**n for n in range(radial_term_count + 1))], 1
        )
        fits.append(np.linalg.lstsq(terms, pixel)[0])
        errors_px.append(np.sqrt(np.mean((terms @ fits[-1] - pixel) ** 2)))
    (cx, fx, *radial), (cy, fy, *_) = (fit.round(3).tolist() for fit in fits)
    if not (1 <= fx <= 1e6 and 1 <= fy <= 1e6):
        return None, np.inf
    distortion = (*(round(term / fx, 5) for term in radial), 0.0, 0.0) if radial else ()
    return Lens(fx, fy, cx, cy, distortion), float(max(errors_px))
