"""Colours on an object's surface, which tell apart poses that its shape does not."""

from dataclasses import dataclass

import numpy as np

from ...drivers import ImageKind
from ...drivers.jit import jit_kernel
from .icp import match_point
from .observation import Observation
from .surface import Surface

_SAMPLE_COUNT = 300
_MIN_SAMPLE_COUNT = 12
_NOISE_VARIANCES = np.array([0.15, 0.07, 0.07]) ** 2
"""Of log intensity and the log chromaticities: variation that lighting alone explains."""
_CONTRAST_GAIN = 0.6
"""The regression slope of observed on taught colours; blur and misalignment keep it below 1."""
_WHITE_BALANCE_RANGE = 0.35
"""The shift in mean log chromaticity that a change of light may cause."""
_TAUGHT_SIDE_PRIOR = 0.15
"""Offsets the mismatch that highlights and shadows cause on a plain surface that was taught."""
_MAX_MATCH_TOLERANCES = 2.0


@dataclass(frozen=True, eq=False)
class Appearance:
    """What the taught views show of each surfel, in the features of `Observation.colours`."""

    colours: np.ndarray
    """float32 (N, 3)."""
    is_known: np.ndarray
    """bool (N,)."""
    image_kind: ImageKind


def paint_surface(
    surface: Surface, views: list[tuple[Observation, np.ndarray]]
) -> Appearance | None:
    """Average the colours of `views`, each with its transform (4, 4) from camera to object.

    Only the most frequent kind of image is used. None if no view has an image.
    """
    kinds: list[ImageKind] = [view.image_kind for view, _ in views if view.image_kind]
    if not kinds:
        return None
    image_kind = max(kinds, key=kinds.count)
    sums = np.zeros((len(surface.surfels), 4), np.float32)
    for view, transform in views:
        if view.image_kind == image_kind and view.colours is not None:
            _accumulate_colours(surface, view, view.colours, np.linalg.inv(transform), sums)
    return Appearance(sums[:, :3] / np.maximum(sums[:, 3:], 1e-6), sums[:, 3] > 0, image_kind)


def compare_appearance(
    surface: Surface, appearance: Appearance | None, view: Observation, hypotheses: np.ndarray
) -> np.ndarray:
    """Return the colour evidence (K,) for `hypotheses` (K, 4, 4), from camera to object.

    It is the log ratio of the observed colours' variance to their variance about the taught ones:
    positive for a match, negative for a mismatch, and near zero for a plain or an untaught surface.
    """
    if appearance is None or view.colours is None:
        return np.zeros(len(hypotheses))
    kinds = {appearance.image_kind, view.image_kind}
    if "amplitude" in kinds and len(kinds) > 1:
        return np.zeros(len(hypotheses))
    moments = np.zeros((6, len(hypotheses), 3 if kinds == {"colour"} else 1))
    points_m = view.points_m[:_SAMPLE_COUNT]
    _accumulate_moments(
        surface,
        appearance.colours,
        appearance.is_known,
        points_m,
        view.colours[:_SAMPLE_COUNT],
        hypotheses,
        _MAX_MATCH_TOLERANCES * view.tolerance_m,
        moments,
    )
    mean, square, residual_mean, residual_square, offset = moments[1:] / np.maximum(moments[0], 1)
    noise_variances, counts = _NOISE_VARIANCES[: mean.shape[1]], moments[0, :, 0]
    variance = square - mean**2 + noise_variances
    residual_variance = residual_square - residual_mean**2 + noise_variances
    evidence = np.log(variance / residual_variance).sum(axis=1) + _TAUGHT_SIDE_PRIOR
    evidence -= np.log(np.maximum(np.abs(offset[:, 1:]) / _WHITE_BALANCE_RANGE, 1)).sum(axis=1)
    return evidence * counts * (counts >= _MIN_SAMPLE_COUNT) / len(points_m)


def _accumulate_colours(
    surface: Surface, view: Observation, colours: np.ndarray, pose: np.ndarray, sums: np.ndarray
) -> None:
    """Add to `sums` (N, 4) the colour and weight of each surfel that is visible under `pose`."""
    grid = view.grid
    point_indices = np.full(grid.mask.size, -1)
    point_indices[view.cell_indices] = np.arange(len(colours))
    points_m = surface.points_m @ pose[:3, :3].T + pose[:3, 3]
    facing = -np.einsum("nk,nk->n", surface.normals @ pose[:3, :3].T, points_m)
    facing /= np.linalg.norm(points_m, axis=1)
    rays = points_m[:, 1::-1] / np.maximum(points_m[:, 2:], 1e-6)
    cells = np.floor((rays - (grid.origin_y, grid.origin_x)) / grid.pitch).astype(int)
    indices = point_indices[np.ravel_multi_index(tuple(cells.T), grid.mask.shape, mode="clip")]
    errors_m = np.linalg.norm(view.points_m[indices] - points_m, axis=1)
    max_error_m = _MAX_MATCH_TOLERANCES * view.tolerance_m + 2 * grid.pitch * view.distance_m
    is_visible = (indices >= 0) & (facing > 0.2) & (errors_m < max_error_m)
    weights = facing[is_visible, None] ** 2
    sums[is_visible] += np.hstack([colours[indices[is_visible]] * weights, weights])


@jit_kernel
def _accumulate_moments(
    surface: Surface,
    taught_colours: np.ndarray,
    is_known: np.ndarray,
    points_m: np.ndarray,
    colours: np.ndarray,
    hypotheses: np.ndarray,
    max_distance_m: float,
    moments: np.ndarray,
) -> None:
    """Sum over the matched points into `moments` (6, K, channels).

    The terms are 1, the observed colour and its square, the regression's residual and its square,
    and the offset from the taught colour.
    """
    for index in range(len(hypotheses)):
        for i in range(len(points_m)):
            j, distance_m, _ = match_point(surface, points_m[i], hypotheses[index])
            if is_known[j] and distance_m < max_distance_m:
                for channel in range(moments.shape[2]):
                    observed = np.float64(colours[i, channel])
                    taught = taught_colours[j, channel]
                    residual = observed - _CONTRAST_GAIN * taught
                    terms = 1.0, observed, observed**2, residual, residual**2, observed - taught
                    for k, term in enumerate(terms):
                        moments[k, index, channel] += term
