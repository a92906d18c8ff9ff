"""Which objects lie on which, and an order in which to pick them."""

from collections.abc import Sequence

import numpy as np

from ..scene.localisation.measurement import OrientedBox
from ..scene.localisation.object_pose import Pick
from ..scene.localisation.support import CONTACT_TOLERANCE_M

_MIN_OVERLAP_FRACTION = 0.1
"""Of the upper object's points, over the lower one's footprint."""
_MAX_NESTED_AREA_RATIO = 0.7
_MIN_NESTED_FRACTION = 0.9


def order_picks(
    boxes: Sequence[OrientedBox | None], points_m: Sequence[np.ndarray], levels_m: Sequence[float]
) -> list[Pick]:
    """Return each object's `order`, `rests_on` and `covered_by`.

    `boxes` are upright on one support, or None. `points_m` holds a surface sample (N, 3) for each
    object in the same axes, and `levels_m` the height of each one's top.
    """
    count = len(boxes)
    is_on = np.zeros((count, count), bool)
    centres_m = np.array([box.centre_m if box else (np.nan,) * 3 for box in boxes]).reshape(-1, 3)
    radii_m = np.array([np.linalg.norm(box.size_m) / 2 if box else np.nan for box in boxes])
    is_near = np.linalg.norm(centres_m[:, None] - centres_m, axis=2) < radii_m[:, None] + radii_m
    for upper, lower in np.argwhere(is_near).tolist():
        upper_box, lower_box = boxes[upper], boxes[lower]
        if upper != lower and upper_box and lower_box and len(points_m[upper]):
            is_on[upper, lower] = _is_resting_on(upper_box, points_m[upper], lower_box)
    # An object hides much of what it lies across, so it may not overlap the visible part of that.
    half_heights_m = np.array([box.size_m[2] / 2 if box else np.nan for box in boxes])
    for upper in np.flatnonzero(~is_on.any(axis=1)).tolist():
        if box := boxes[upper]:
            offsets_m = centres_m[upper] - centres_m
            gaps_m = offsets_m @ box.axes[2] - half_heights_m[upper] - half_heights_m
            is_level = is_near[upper] & (np.abs(gaps_m) < CONTACT_TOLERANCE_M)
            is_level &= half_heights_m > CONTACT_TOLERANCE_M
            if is_level.any():
                distances_m = np.where(is_level, np.linalg.norm(offsets_m, axis=1), np.inf)
                is_on[upper, distances_m.argmin()] = True

    # A topological sort, highest first. A cycle is broken at its highest object.
    orders = np.zeros(count, int)
    cover_counts = is_on.sum(axis=0)
    by_level = np.argsort(-np.array(levels_m), kind="stable")
    for order in range(1, count + 1):
        remaining = by_level[orders[by_level] == 0]
        index = remaining[(cover_counts[remaining] == 0).argmax()]
        orders[index] = order
        cover_counts -= is_on[index]
    return [
        Pick(order, tuple(sorted(orders[row].tolist())), tuple(sorted(orders[column].tolist())))
        for order, row, column in zip(orders.tolist(), is_on, is_on.T, strict=True)
    ]


def _is_resting_on(upper: OrientedBox, upper_points_m: np.ndarray, lower: OrientedBox) -> bool:
    """Whether `upper` stands on `lower`, leans over it, or lies inside it."""
    axes, half_size_m = np.array(lower.axes), np.array(lower.size_m) / 2
    coordinates_m = (upper_points_m - lower.centre_m) @ axes.T
    outside_m = (np.abs(coordinates_m[:, :2]) - half_size_m[:2]).max(axis=1)
    base_m = np.subtract(upper.centre_m, lower.centre_m) @ axes[2] - upper.size_m[2] / 2
    if base_m + upper.size_m[2] < CONTACT_TOLERANCE_M - half_size_m[2]:
        return False
    # An object that stands on the same level may touch the other's side, but not overlap it.
    is_raised = base_m > CONTACT_TOLERANCE_M - half_size_m[2]
    is_over = outside_m < (CONTACT_TOLERANCE_M if is_raised else -CONTACT_TOLERANCE_M)
    is_above = coordinates_m[:, 2] > half_size_m[2]
    if np.mean(is_over & is_above) > _MIN_OVERLAP_FRACTION:
        return True
    area_ratio = upper.size_m[0] * upper.size_m[1] / max(4 * half_size_m[0] * half_size_m[1], 1e-9)
    return bool(
        area_ratio < _MAX_NESTED_AREA_RATIO and np.mean(outside_m < 0) > _MIN_NESTED_FRACTION
    )
