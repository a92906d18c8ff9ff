"""A frame's depth, subsampled and smoothed, with normals and per-cell error estimates."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ....drivers import Frame
from ....drivers.jit import jit_kernel
from ...preprocessing.depth import backproject_depth, get_lens_or_default
from ...preprocessing.normals import compute_discontinuity_threshold, compute_normals

DEFAULT_CELL_COUNT = 36_000
"""About every third pixel of VGA, and every pixel of a small time-of-flight sensor."""
MAX_NOISE_M = 0.07
"""Noisier readings, such as returns from beyond a time-of-flight camera's range, show no shape."""
_MIN_NOISE_M = 0.0003
_NOISE_QUANTILE = 0.68
"""One standard deviation. The median would not do: quantised depth makes it 0."""
_NOISE_SAMPLE_STRIDE = 23
"""A prime, so that the samples do not align with a regular arrangement of objects."""
_MAX_DECILE_RATIO = 40
"""Five standard deviations of Gaussian noise, over its lowest decile."""
_MAX_QUANTISATION_RESIDUAL_M = 0.005
"""The residual of a 12 mm step, four times that of a structured-light camera at 1 m."""
_SCATTERING_WIDTH = 0.05
"""The width of the scattering kernel's core, as a fraction of the image's long side."""


@dataclass(frozen=True, eq=False)
class DepthGrid:
    """Cell (r, c) samples the frame's pixel `(r * step + step // 2, c * step + step // 2)`."""

    frame_depth_m: np.ndarray
    """The depth at full resolution, float32 (H, W)."""
    depth_m: np.ndarray
    """float32 (h, w); 0 where there is no reading."""
    cloud: np.ndarray
    """Points in metres, float32 (h, w, 3)."""
    normals: np.ndarray
    """Unit normals that face the camera, float32 (h, w, 3)."""
    step: int
    pitch: float
    """The cell spacing in metres at a depth of 1 m."""
    noise_m: np.ndarray
    """The standard deviation of each cell's raw reading, float32 (h, w)."""
    amplitude: np.ndarray | None
    """The time-of-flight amplitude, float32 (h, w), if the frame has one on its own pixels."""
    scattering_m: np.ndarray
    """How much nearer each cell would read if the lens scattered all light, float32 (h, w).

    The error is this times the lens's scattering fraction. 0 without an amplitude image.
    """


def build_depth_grid(frame: Frame, step: int | None = None) -> DepthGrid:
    """Sample every `step`th pixel; by default, enough for about `DEFAULT_CELL_COUNT` cells."""
    height, width = frame.shape
    step = max(1, min(step or round(math.sqrt(height * width / DEFAULT_CELL_COUNT)), height, width))
    pitch = step / get_lens_or_default(frame).fx
    window = get_grid_slices(step)
    amplitude = None
    if frame.image is not None and frame.image_kind == "amplitude" and frame.coverage is None:
        amplitude = frame.image[window].astype(np.float32)
    noise_m = _estimate_noise(np.ascontiguousarray(frame.depth_m[window]), amplitude)
    # Numba would compile another specialisation for a strided or read-only array.
    frame_depth_m = np.require(frame.depth_m, requirements=["C", "W"])
    depth_m = _smooth_depth(frame_depth_m, step, pitch, noise_m)
    if step == 1:
        depth_m = _smooth_depth(depth_m, 1, pitch, noise_m / 2)
    cloud = backproject_depth(depth_m, frame, window)
    normals = compute_normals(cloud, pitch, noise_m)
    scattering_m = _predict_scattering(depth_m, amplitude)
    return DepthGrid(
        frame_depth_m, depth_m, cloud, normals, step, pitch, noise_m, amplitude, scattering_m
    )


def get_grid_slices(step: int) -> tuple[slice, slice]:
    """Return the index of the middle of every `step` by `step` block."""
    return np.s_[step // 2 :: step, step // 2 :: step]


def select_points(cloud: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `cloud[mask]`, (n, 3), several times faster than NumPy's boolean indexing."""
    return cloud.reshape(-1, 3).compress(mask.ravel(), axis=0)


def _estimate_noise(depth_m: np.ndarray, amplitude: np.ndarray | None) -> np.ndarray:
    """Estimate each cell's standard deviation from second differences, which are 0 on a plane.

    Noise grows with the square of depth in stereo, and as amplitude falls in time of flight. The
    model that fits the differences best is scaled to match them.
    """
    models = [np.maximum(depth_m * depth_m, 0.4)]
    if amplitude is not None:
        amplitude = cv2.blur(amplitude, (3, 3))
        inverse = 1 / np.maximum(amplitude, 0.02 * cv2.mean(amplitude)[0] + 1e-12)
        models += [np.sqrt(inverse), inverse]
    indices = np.arange(2, depth_m.size - 2, _NOISE_SAMPLE_STRIDE)
    before, centre, after = (depth_m.take(indices + offset) for offset in (-2, 0, 2))
    residuals_m = np.abs(before + after - 2 * centre) / np.float32(6**0.5)
    is_valid = (before > 0) & (centre > 0) & (after > 0)
    if not is_valid.any():
        return np.full_like(depth_m, _MIN_NOISE_M)
    residuals_m, indices = residuals_m[is_valid], indices[is_valid]
    expected = np.array([model.ravel()[indices] for model in models])
    best = np.log((residuals_m + _MIN_NOISE_M) / expected).var(axis=1).argmin() if models[1:] else 0
    # Among many small objects most differences span an edge; the lowest decile does not.
    ratios = residuals_m / expected[best]
    is_noise = ratios <= _MAX_DECILE_RATIO * select_quantile(ratios, 0.1)
    is_noise |= residuals_m <= _MAX_QUANTISATION_RESIDUAL_M * expected[0]
    scale = select_quantile(ratios, _NOISE_QUANTILE)
    # Real noise has heavy tails, so trim only where the quantile itself falls on an edge.
    if is_noise.mean() < _NOISE_QUANTILE + 0.1:
        scale = select_quantile(ratios[is_noise], _NOISE_QUANTILE)
    return models[best] * scale + np.float32(_MIN_NOISE_M)


def select_quantile(values: np.ndarray, quantile: float) -> np.floating:
    """Return a quantile without interpolation, at a fraction of the overhead of `np.quantile`."""
    rank = int(len(values) * quantile)
    return np.partition(values, rank)[rank]


def _predict_scattering(depth_m: np.ndarray, amplitude: np.ndarray | None) -> np.ndarray:
    """Return `DepthGrid.scattering_m`, by the first-order model of time-of-flight scattering.

    A pixel reads the amplitude-weighted mean of its own depth and that of the light scattered
    onto it, so a dark floor appears to rise towards a bright object.
    """
    if amplitude is None:
        return np.zeros_like(depth_m)
    amplitude = np.maximum(amplitude, 0) * (depth_m > 0)
    side = 2 * round(_SCATTERING_WIDTH * max(depth_m.shape) / 4) + 1

    def convolve_kernel(layer: np.ndarray) -> np.ndarray:
        core = cv2.blur(layer[::2, ::2], (side, side))  # The result is smooth enough to subsample.
        return cv2.resize((core + cv2.blur(core, (3 * side, 3 * side))) / 2, layer.shape[::-1])

    moment = depth_m * convolve_kernel(amplitude) - convolve_kernel(amplitude * depth_m)
    return moment / (amplitude + np.float32(0.02 * cv2.mean(amplitude)[0] + 1e-12))


def _smooth_depth(depth_m: np.ndarray, step: int, pitch: float, noise_m: np.ndarray) -> np.ndarray:
    """Average every `step`th pixel with the opposite pairs of neighbours collinear with it.

    Symmetric pairs preserve slopes and edges. A pair on one surface also fills a one-pixel hole.
    """
    smoothed_m = np.empty(noise_m.shape, np.float32)
    _average_collinear_pairs(depth_m, step, pitch, noise_m, smoothed_m)
    return smoothed_m


@jit_kernel
def _average_collinear_pairs(
    depth_m: np.ndarray, step: int, pitch: float, noise_m: np.ndarray, smoothed_m: np.ndarray
) -> None:
    height, width = depth_m.shape
    offset, radius = step // 2, max(1, step // 3)
    for r in range(smoothed_m.shape[0]):
        y = offset + r * step
        dy = radius if radius <= y < height - radius else 0
        above, row, below = depth_m[y - dy], depth_m[y], depth_m[y + dy]
        for c in range(smoothed_m.shape[1]):
            x = offset + c * step
            dx = radius if radius <= x < width - radius else 0
            left, right, z = np.uint32(x - dx), np.uint32(x + dx), row[x]
            pairs = (
                (row[left], row[right]),
                (above[x], below[x]),
                (above[left], below[right]),
                (above[right], below[left]),
            )
            if z == 0:
                for a, b in pairs:
                    max_step_m = compute_discontinuity_threshold(a, pitch, noise_m[r, c])
                    if a > 0 and b > 0 and abs(a - b) < max_step_m:
                        z = (a + b) / np.float32(2)
            tolerance_m = np.float32(7 * noise_m[r, c] + 0.5 * pitch * z)
            total, count = z, np.float32(1)
            for a, b in pairs:
                weight = np.float32((abs(a + b - z - z) < tolerance_m) & (a * b * z > 0))
                total += weight * (a + b)
                count += weight + weight
            smoothed_m[r, c] = total / count
