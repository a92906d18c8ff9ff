"""Repair unreliable depth readings, clip depth by range, and back-project it to points."""

import math
from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np

from ...drivers import Box, Frame, InputError, Lens
from ...drivers.jit import jit_kernel

_MIN_AMPLITUDE_FRACTION = 0.04
"""A time-of-flight return below this fraction of the median amplitude is mostly noise."""
_MAX_INPAINT_DISTANCE_PX = 24
_MIN_SATURATED_NEIGHBOURS = 3
"""Three valid neighbours of eight let inpainting advance from a straight edge."""
_MIN_ISOLATED_NEIGHBOURS = 5
"""Five valid neighbours of eight enclose a pixel; with fewer, inpainting would invent a surface."""

_NOMINAL_CROP_FOCAL_PX = 550.0
_NOMINAL_VIEW_WIDTH = 1.15
"""The long side over the focal length, for a field of view of 60 degrees."""
_MIN_VIEW_WIDTH = 0.5
"""The same ratio for 28 degrees, which is narrower than any depth camera."""
_MAX_CENTRE_OFFSET = 0.1
"""The principal point of an uncropped frame lies within this fraction of its middle."""
_MIN_SENSOR_SIDE_PX = 160
_MAX_CROP_PIXEL_COUNT = 200_000
"""Two thirds of VGA: a larger frame shows a scene, even with its border trimmed."""
_SENSOR_ASPECT_RATIOS = (Fraction(4, 3), Fraction(16, 9), Fraction(16, 10))
_SENSOR_SIZES = {
    (80, 60),
    (100, 100),
    (160, 60),
    (165, 120),
    (176, 144),
    (204, 204),
    (224, 171),
    (224, 172),
    (224, 173),
    (320, 288),
    (352, 287),
    (352, 288),
    (424, 240),
}
"""Long and short sides of small sensors whose aspect ratio is not a standard one."""


def repair_depth(frame: Frame, max_range_m: float | None = None) -> Frame:
    """Return `frame` with unreliable readings inpainted and those past `max_range_m` removed.

    Saturated areas and isolated weak pixels are inpainted from their neighbours. A broad weak area
    is a surface of its own, so it is only median-filtered. Pixels without a reading stay 0: most
    are occlusion shadows, whose true depth may be that of either side of the edge.
    """
    if len(indices := _find_unreliable_pixels(frame)):
        frame = _inpaint_frame(frame, indices)
    if max_range_m is not None:
        frame = replace(frame, depth_m=clip_depth_range(frame.depth_m, max_range_m))
    return frame


def clip_depth_range(depth_m: np.ndarray, max_range_m: float | None) -> np.ndarray:
    """Return `depth_m` with the readings past `max_range_m` set to 0."""
    if max_range_m is None:
        return depth_m
    if not max_range_m > 0:
        raise InputError(f"max_range_m must be a distance in metres, not {max_range_m}")
    return depth_m * (depth_m <= max_range_m)


def is_whole_view(frame: Frame) -> bool:
    """Return whether `frame` is a camera's whole image rather than a crop round one object."""
    height, width = frame.shape
    lens = frame.lens
    if lens is not None and max(width / lens.fx, height / lens.fy) < _MIN_VIEW_WIDTH:
        return False
    if lens is not None and lens.cx is not None and lens.cy is not None:
        return max(abs(lens.cx / width - 0.5), abs(lens.cy / height - 0.5)) < _MAX_CENTRE_OFFSET
    return _is_sensor_size(width, height)


def _is_sensor_size(width: int, height: int) -> bool:
    """Return whether a sensor in either orientation has this size, as few crops do."""
    long_side, short_side = max(width, height), min(width, height)
    if (long_side, short_side) in _SENSOR_SIZES or width * height > _MAX_CROP_PIXEL_COUNT:
        return True
    is_aligned_landscape = 1 <= width / height < 2 and width % 8 == height % 4 == 0
    return long_side >= _MIN_SENSOR_SIDE_PX and (
        is_aligned_landscape or Fraction(long_side, short_side) in _SENSOR_ASPECT_RATIOS
    )


def get_lens_or_default(frame: Frame) -> Lens:
    """Return `frame.lens`, or a nominal one that suits segmentation but not measurement."""
    if frame.lens is not None:
        return frame.lens
    is_whole = is_whole_view(frame)
    focal_px = max(frame.shape) / _NOMINAL_VIEW_WIDTH if is_whole else _NOMINAL_CROP_FOCAL_PX
    return Lens(focal_px, focal_px)


def compute_point_cloud(frame: Frame, box: Box | None = None) -> np.ndarray:
    """Return x, y, z in metres, float32 (H, W, 3), zero where there is no reading.

    Lens distortion is corrected. With a `box`, the result covers only that box.
    """
    left, top, right, bottom = box or (0, 0, frame.shape[1], frame.shape[0])
    window = slice(top, bottom), slice(left, right)
    return backproject_depth(frame.depth_m[window], frame, window)


def backproject_depth(depth_m: np.ndarray, frame: Frame, window: tuple[slice, slice]) -> np.ndarray:
    """Return the points at `depth_m` (h, w) on the rays in `window`, float32 (h, w, 3)."""
    height, width = frame.shape
    lens = get_lens_or_default(frame)
    if lens.is_pinhole:
        cx = (width - 1) / 2 if lens.cx is None else lens.cx
        cy = (height - 1) / 2 if lens.cy is None else lens.cy
        ray_x = (np.arange(width, dtype=np.float32)[window[1]] - cx) / lens.fx
        ray_y = (np.arange(height, dtype=np.float32)[window[0], None] - cy) / lens.fy
    else:
        rays = lens.rays(frame.shape)[window]
        ray_x, ray_y = rays[..., 0], rays[..., 1]
    cloud = np.empty((*depth_m.shape, 3), np.float32)
    np.multiply(depth_m, ray_x, out=cloud[..., 0])
    np.multiply(depth_m, ray_y, out=cloud[..., 1])
    cloud[..., 2] = depth_m
    return cloud


def _find_unreliable_pixels(frame: Frame) -> np.ndarray:
    """Return the flat indices of the flagged, saturated or weak readings."""
    unreliable, amplitude = frame.unreliable, frame.image
    if amplitude is not None and frame.image_kind == "amplitude":
        threshold = _MIN_AMPLITUDE_FRACTION * _estimate_median(amplitude, frame.depth_m)
        # Comparing integers with a float would convert every pixel.
        is_integer = amplitude.dtype.kind == "u"
        out_of_range = amplitude < (math.ceil(threshold) if is_integer else threshold)
        if amplitude.dtype == np.uint16:
            out_of_range |= amplitude == 0xFFFF
        if out_of_range.any():
            out_of_range &= frame.depth_m > 0
        if frame.coverage is not None:
            out_of_range &= frame.coverage
        unreliable = out_of_range if unreliable is None else unreliable | out_of_range
    return np.flatnonzero(() if unreliable is None else unreliable)


def _estimate_median(amplitude: np.ndarray, depth_m: np.ndarray) -> float:
    """Return the median of a sparse sample of `amplitude` at valid depth; 0 if there is none."""
    step = max(1, min(amplitude.shape) // 24)
    sample = np.sort(amplitude[::step, ::step][depth_m[::step, ::step] > 0])
    return float(sample[sample.size // 2]) if sample.size else 0.0


def _inpaint_frame(frame: Frame, indices: np.ndarray) -> Frame:
    image, depth_m = frame.image, frame.depth_m.copy()
    depth_m.put(indices, 0)
    if image is not None and frame.image_kind == "amplitude":
        # Cameras flag both weak and saturated pixels; the saturated ones exceed the median.
        threshold = _estimate_median(image, depth_m) or image.max()
        saturated_indices = indices[image.take(indices) >= threshold]
        if len(saturated_indices):
            amplitude = image.astype(np.float32, order="C")
            amplitude.put(saturated_indices, 0)
            _inpaint_median(amplitude, saturated_indices.copy(), _MIN_SATURATED_NEIGHBOURS)
            _inpaint_median(depth_m, saturated_indices.copy(), _MIN_SATURATED_NEIGHBOURS)
            image = image.copy()
            image.put(saturated_indices, amplitude.take(saturated_indices))
    weak_indices = indices[depth_m.take(indices) == 0]
    unfilled = weak_indices[: _inpaint_median(depth_m, weak_indices, _MIN_ISOLATED_NEIGHBOURS)]
    unfilled = unfilled[frame.depth_m.take(unfilled) > 0]
    if len(unfilled):
        depth_m.put(unfilled, cv2.medianBlur(frame.depth_m, 3).take(unfilled))
    return replace(frame, depth_m=depth_m, image=image, unreliable=None)


def _inpaint_median(values: np.ndarray, indices: np.ndarray, min_neighbour_count: int) -> int:
    """Fill `values` (H, W) in place at the flat `indices`; return how many remain 0.

    Each pass gives a pixel the median of its valid neighbours. A median stays on one side of a
    depth edge, where a mean would create a flying pixel. Those that remain move to the front of
    `indices`.
    """
    neighbours, medians = np.empty(9, np.float32), np.empty(len(indices), np.float32)
    return _run_median_passes(values, indices, min_neighbour_count, neighbours, medians)


@jit_kernel
def _run_median_passes(
    values: np.ndarray,
    indices: np.ndarray,
    min_neighbour_count: int,
    neighbours: np.ndarray,
    medians: np.ndarray,
) -> int:
    height, width = values.shape
    count = len(indices)
    for _ in range(_MAX_INPAINT_DISTANCE_PX):
        for i in range(count):
            row, column = divmod(indices[i], width)
            valid_count = 0
            for r in range(max(row - 1, 0), min(row + 2, height)):
                for c in range(max(column - 1, 0), min(column + 2, width)):
                    if values[r, c] > 0:
                        k = valid_count  # Insertion sort.
                        while k and neighbours[k - 1] > values[r, c]:
                            neighbours[k] = neighbours[k - 1]
                            k -= 1
                        neighbours[k] = values[r, c]
                        valid_count += 1
            medians[i] = neighbours[valid_count // 2] if valid_count >= min_neighbour_count else 0
        remaining_count = 0
        for i in range(count):
            if medians[i] > 0:
                values[indices[i] // width, indices[i] % width] = medians[i]
            else:
                indices[remaining_count] = indices[i]
                remaining_count += 1
        if remaining_count == count:
            break
        count = remaining_count
    return count
