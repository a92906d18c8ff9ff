"""A coarse descriptor of a region, for data association and change detection between frames."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ....drivers import Frame
from ....drivers.jit import jit_kernel
from ...preprocessing.depth import get_lens_or_default, is_whole_view
from ...region import Region

_SAMPLE_COUNT = 16
"""Samples along each side of the box."""
_CELL_COUNT = 4
_BORDER = 2
"""Further samples outside the box on each side, where an occluder would be."""
_OFFSETS = (np.arange(-_BORDER, _SAMPLE_COUNT + _BORDER) + 0.5) / _SAMPLE_COUNT
_INNER = slice(_BORDER, -_BORDER)
_BORDER_KERNEL = np.ones((2 * _BORDER + 1, 2 * _BORDER + 1), np.uint8)
_INFINITE_DEPTH_M = np.float32(1e4)
_SIZE_PADDING_PX = 4
"""Added to each side length, so that one pixel more on a tiny object is no large change."""
_LIGHT_SAMPLE_COUNT = 12
"""Samples along the frame's shorter side."""
_DARK_LEVEL = 12
"""An 8-bit image with no sample above it is sensor noise, and is treated as absent."""
_SHADE_OFFSET, _COLOUR_OFFSET = 0.15, 0.5
"""Added before a logarithm, relative to the background and to the object's brightest channel."""

# One unit of `compute_difference` in each feature. Sensor noise stays below each.
_SIZE_UNIT = 0.18
_COVERAGE_UNIT = 0.1
_RELIEF_UNIT = 0.07
_HUE_UNIT = 0.12
_SHADE_UNIT = 0.35
_LIGHT_UNIT = 0.12

# One unit of `compute_colour_distance`: the logarithms of ratios that the mean colour of one
# object stays within, from one frame to the next, under automatic exposure and white balance.
_CHROMA_UNIT = 0.1
_BRIGHTNESS_UNIT = 0.6

_MAX_PART_SIZE_RATIO = 1.25
_MIN_CELL_COVERAGE = 0.3
_MAX_HUE_DISTANCE = 1.5 * _HUE_UNIT

_COVERAGE, _RELIEF, _SHADE, _FIRST_HUE = range(4)
"""The columns of `Appearance.cells`."""


@dataclass(frozen=True, eq=False)
class Appearance:
    """Size, coverage, relief and colour on a 4x4 grid over a region's box.

    C is the number of image channels: 3, 1, or 0 for a frame with no image or a dark one.
    """

    centre: np.ndarray
    """(3,): the box's centre as x/z and y/z, which hold at any resolution, and the mean depth."""
    size_m: tuple[float, float]
    """The box's width and height; an estimate where the frame has no lens."""
    area_m2: float
    cells: np.ndarray
    """float32 (16, 3 + C). For each cell: the fraction that the object fills; its depth less the
    mean, in metres; the logarithm of its brightness over that of the background (shade); and the
    same for each channel, less the shade (hue)."""
    colour: tuple[float, ...]
    """(C,): the logarithm of the object's mean, in the image's units."""
    light: tuple[float, ...]
    """(C,): the logarithm of the background's median, in the image's units."""
    occluded_fraction: float
    """The fraction of the outline that borders on something nearer, or on the frame's edge."""

    @property
    def angular_size(self) -> float:
        """The box's longer side over its depth."""
        return max(self.size_m) / float(self.centre[2])

    @property
    def brightness(self) -> float:
        """The mean of `light`; -inf without an image."""
        return sum(self.light) / len(self.light) if self.light else -math.inf

    def is_lit_like(self, other: "Appearance") -> bool:
        return len(self.light) == len(other.light) and all(
            abs(change) < _LIGHT_UNIT for change in _subtract(self.light, other.light)
        )

    def compute_difference(self, other: "Appearance") -> float:
        """Return a distance that is below 1 for the same view, whatever the lighting."""
        coverage, relief_m, shade, hue = _compare_cells(self.cells, other.cells)
        depth_noise_m = 0.003 * self.centre.item(2) ** 2
        relief_unit_m = _RELIEF_UNIT * max(self.size_m) + depth_noise_m
        size_change_m = max(map(abs, _subtract(self.size_m, other.size_m)))
        mean_size_m = (max(self.size_m) + max(other.size_m)) / 2
        distances = [
            size_change_m / mean_size_m / _SIZE_UNIT,
            coverage / _COVERAGE_UNIT,
            relief_m / relief_unit_m,
        ]
        if self._has_comparable_image(other):
            light_change = _subtract(self.light, other.light)
            if max(map(abs, light_change)) < _LIGHT_UNIT:
                distances.append(shade / _SHADE_UNIT)
            # A change of intensity alone leaves the hues as they were.
            if max(light_change) - min(light_change) < _LIGHT_UNIT:
                distances.append(hue / _HUE_UNIT)
        return max(distances)

    def compute_colour_distance(self, other: "Appearance") -> float:
        """Return a distance between mean colours that is below 1 for similar views of one object.

        The background's change is a change of light for a fixed camera, but not for a moving one,
        so the result is the smaller of the distances with and without it. It is 0 without images.
        """
        if not self._has_comparable_image(other):
            return 0.0
        change = _subtract(self.colour, other.colour)
        distances = []
        for channels in (change, _subtract(change, _subtract(self.light, other.light))):
            mean = sum(channels) / len(channels)
            chroma = math.dist(channels, [mean] * len(channels))
            distances.append(math.hypot(chroma / _CHROMA_UNIT, mean / _BRIGHTNESS_UNIT))
        return min(distances)

    def could_be_part_of(self, whole: "Appearance") -> bool:
        """Return whether it is no larger than `whole`, and has no hue that `whole` lacks."""
        sizes_m = zip(self.size_m, whole.size_m, strict=True)
        is_within = all(part_m <= _MAX_PART_SIZE_RATIO * whole_m for part_m, whole_m in sizes_m)
        return is_within and self.has_only_hues_of(whole)

    def has_only_hues_of(self, whole: "Appearance") -> bool:
        """Return whether each cell's hue is, on average, near that of some cell of `whole`."""
        if not self._has_comparable_image(whole):
            return True
        # As in `compute_colour_distance`, the background may have changed without the light.
        tint = np.subtract(self.light, whole.light) - (self.brightness - whole.brightness)
        return any(
            _compute_hue_distance(self.cells, whole.cells, offset) < _MAX_HUE_DISTANCE
            for offset in (0 * tint, tint)
        )

    def contains_point(self, point: np.ndarray, centre: np.ndarray) -> bool:
        """Return whether `point` lies within this object when it is at `centre`; both are (3,)."""
        x, y, depth_m = np.abs(point - centre).tolist()
        return max(x, y) < self.angular_size / 2 and depth_m < max(self.size_m)

    def _has_comparable_image(self, other: "Appearance") -> bool:
        return len(self.light) == len(other.light) > 0


def sample_depth_m(frame: Frame, centre: np.ndarray) -> float:
    """Return the depth in the direction of an `Appearance.centre`; 0 outside the frame."""
    height, width = frame.shape
    column, row = centre[:2] * get_lens_or_default(frame).fx + (width / 2, height / 2)
    is_inside = 0 <= row < height and 0 <= column < width
    return float(frame.depth_m[int(row), int(column)]) if is_inside else 0.0


def compute_appearances(
    frame: Frame, regions: Sequence[Region], light: tuple[float, ...] | None = None
) -> list[Appearance]:
    """Describe all `regions` in one batch. `light` is that of other appearances in this frame."""
    if not regions:
        return []
    light = _estimate_light(frame, regions) if light is None else light
    boxes = np.array([region.box for region in regions])
    sizes_px = boxes[:, 2:] - boxes[:, :2]
    # Indexed by region, then x or y, then sample.
    offsets_px = np.floor(sizes_px[..., None] * _OFFSETS).astype(int)
    positions_px = boxes[:, :2, None] + offsets_px
    pixels = np.minimum(np.maximum(positions_px, 0), np.subtract(frame.shape[::-1], 1)[:, None])
    indices = pixels[:, 1, :, None] * frame.shape[1] + pixels[:, 0, None, :]
    depth_m = frame.depth_m.take(indices)
    masks = np.zeros(depth_m.shape, bool)
    for mask, region, (columns, rows) in zip(masks, regions, offsets_px[..., _INNER], strict=True):
        mask[_INNER, _INNER] = region.mask[rows[:, None], columns]
    is_measured = masks & (depth_m > 0)
    reading_counts = is_measured.sum((1, 2))
    distances_m = np.where(reading_counts, (depth_m * is_measured).sum((1, 2)), 1.0)
    distances_m = distances_m / np.maximum(reading_counts, 1)
    focal_px = get_lens_or_default(frame).fx
    pixels_m = distances_m[:, None] / focal_px

    # A support under the object rises towards the camera by less than this.
    margins_m = 0.015 + 0.25 * (sizes_px * pixels_m).max(1)
    is_clipped = (pixels != positions_px) & is_whole_view(frame)
    occluded_fractions = _compute_occluded_fractions(depth_m, masks, margins_m, is_clipped)

    inner = slice(None), _INNER, _INNER
    layers = np.empty((*masks[inner].shape, 2 + len(light)), np.float32)
    layers[..., 0] = 1
    layers[..., 1] = (depth_m[inner] - distances_m[:, None, None]) * is_measured[inner]
    if frame.image is not None and light:
        columns, rows = pixels[:, 0, None, _INNER], pixels[:, 1, _INNER, None]
        layers[..., 2:] = np.atleast_3d(frame.image)[rows, columns]
    layers *= masks[inner][..., None]
    cells, colours = _pool_cells(layers, light)

    centres_px = (boxes[:, :2] + boxes[:, 2:] - frame.shape[::-1]) / 2
    sizes_m = (sizes_px + _SIZE_PADDING_PX) * pixels_m
    areas_m2 = sizes_m.prod(1) * np.maximum(cells[..., _COVERAGE].sum(1), 0.1) / _CELL_COUNT**2
    fields = zip(
        np.column_stack([centres_px / focal_px, distances_m]),
        sizes_m.tolist(),
        areas_m2.tolist(),
        cells,
        colours.tolist(),
        occluded_fractions.tolist(),
        strict=True,
    )
    return [
        Appearance(centre, tuple(size_m), area_m2, own_cells, tuple(colour), light, occluded)
        for centre, size_m, area_m2, own_cells, colour, occluded in fields
    ]


def _compute_occluded_fractions(
    depth_m: np.ndarray, masks: np.ndarray, margins_m: np.ndarray, is_clipped: np.ndarray
) -> np.ndarray:
    """Return (R,) from samples (R, S, S). `is_clipped` (R, 2, S) marks lines outside the frame."""
    inside_m = np.where(masks & (depth_m > 0), depth_m, _INFINITE_DEPTH_M)
    # The borders keep the regions apart, so one erosion serves them all.
    nearest_m = cv2.erode(inside_m.reshape(-1, masks.shape[2]), _BORDER_KERNEL).reshape(masks.shape)
    is_outline = (nearest_m < _INFINITE_DEPTH_M) & ~masks
    is_occluder = (depth_m > 0) & (depth_m < nearest_m - margins_m[:, None, None])
    is_occluder |= is_clipped[:, 0, None, :] | is_clipped[:, 1, :, None]
    return (is_occluder & is_outline).sum((1, 2)) / np.maximum(is_outline.sum((1, 2)), 1)


def _pool_cells(layers: np.ndarray, light: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return `cells` (R, 16, 3 + C) and `colour` (R, C) from masked samples (R, S, S, 2 + C).

    The layers are the mask, the relief in metres, and the image's channels.
    """
    count, side, _, layer_count = layers.shape
    size = _CELL_COUNT, count * _CELL_COUNT
    sums = cv2.resize(layers.reshape(-1, side, layer_count), size, interpolation=cv2.INTER_AREA)
    sums = sums.reshape(count, _CELL_COUNT**2, layer_count)
    coverage = sums[..., :1]
    means = sums / np.maximum(coverage, 1e-6)
    log_means = np.log(means[..., 2:] * np.exp(np.negative(light)) + _SHADE_OFFSET)
    shade = log_means.sum(2, keepdims=True) / max(len(light), 1)
    cells = np.concatenate([coverage, means[..., 1:2], shade, log_means - shade], 2, dtype="f4")
    totals = sums.sum(1)
    colours = np.maximum(totals[:, 2:] / np.maximum(totals[:, :1], 1e-6), 1e-3)
    return cells, np.log(colours + _COLOUR_OFFSET * colours.max(1, keepdims=True, initial=0))


@jit_kernel
def _compare_cells(first: np.ndarray, second: np.ndarray) -> tuple[float, float, float, float]:
    """Return the mean absolute differences of coverage, relief, shade and the most changed hue.

    All but the first are weighted by the coverage that the two have in common.
    """
    coverage = relief_m = shade = hue = total_weight = 0.0
    for cell in range(len(first)):
        weight = min(first[cell, _COVERAGE], second[cell, _COVERAGE])
        total_weight += weight
        coverage += abs(first[cell, _COVERAGE] - second[cell, _COVERAGE])
        relief_m += weight * abs(first[cell, _RELIEF] - second[cell, _RELIEF])
        shade += weight * abs(first[cell, _SHADE] - second[cell, _SHADE])
        largest = 0.0
        for column in range(_FIRST_HUE, min(first.shape[1], second.shape[1])):
            largest = max(largest, abs(first[cell, column] - second[cell, column]))
        hue += weight * largest
    total_weight = max(total_weight, 1e-6)
    return coverage / len(first), relief_m / total_weight, shade / total_weight, hue / total_weight


@jit_kernel
def _compute_hue_distance(part: np.ndarray, whole: np.ndarray, offset: np.ndarray) -> float:
    """Return the mean distance from the hues of `part`, plus `offset` (C,), to those of `whole`.

    Both are `Appearance.cells`. It is 0 if either has no cell with enough coverage.
    """
    total, count = 0.0, 0
    for cell in range(len(part)):
        nearest = np.inf
        for other in range(len(whole)):
            if min(part[cell, _COVERAGE], whole[other, _COVERAGE]) > _MIN_CELL_COVERAGE:
                distance = 0.0
                for channel in range(len(offset)):
                    column = _FIRST_HUE + channel
                    difference = part[cell, column] + offset[channel] - whole[other, column]
                    distance = max(distance, abs(difference))
                nearest = min(nearest, distance)
        if nearest < np.inf:
            total, count = total + nearest, count + 1
    return total / max(count, 1)


def _subtract(first: Sequence[float], second: Sequence[float]) -> list[float]:
    return list(map(operator.sub, first, second))


def _estimate_light(frame: Frame, regions: Sequence[Region]) -> tuple[float, ...]:
    """Return `Appearance.light`. It excludes `regions`, so that a new object is no new light."""
    if frame.image is None:
        return ()
    step = max(1, min(frame.shape) // _LIGHT_SAMPLE_COUNT)
    samples = np.atleast_3d(frame.image[::step, ::step])
    if samples.dtype == np.uint8 and samples.max() <= _DARK_LEVEL:
        return ()
    is_background = np.ones(samples.shape[:2], bool)
    for region in regions:
        left, top = region.box[:2]
        inside = region.mask[-top % step :: step, -left % step :: step]
        row, column = math.ceil(top / step), math.ceil(left / step)
        is_background[row : row + inside.shape[0], column : column + inside.shape[1]] &= ~inside
    if not is_background.any():
        return (0.0,) * samples.shape[2]
    background = np.sort(samples[is_background], axis=0)
    return tuple(math.log(max(level, 1e-3)) for level in background[len(background) // 2].tolist())
