"""Comparing and deduplicating pose hypotheses."""

import numpy as np

from ...drivers.jit import jit_kernel


def select_distinct(
    transforms: np.ndarray,
    scores: np.ndarray,
    probes_m: np.ndarray,
    min_distance_m: float,
    max_count: int,
) -> np.ndarray:
    """Return the indices of the best `transforms` (K, 4, 4), by non-maximum suppression.

    Two are distinct if they move `probes_m` (P, 3) at least `min_distance_m` apart (RMS).
    """
    positions_m = transforms[:, :3].reshape(-1, 4) @ np.vstack([probes_m.T, np.ones(len(probes_m))])
    positions_m = positions_m.reshape(len(transforms), 3 * len(probes_m))
    order = np.argsort(-scores, kind="stable")
    threshold_m2 = len(probes_m) * float(min_distance_m) ** 2
    return order[: _suppress_duplicates(positions_m, order, threshold_m2, max_count)]


@jit_kernel
def _suppress_duplicates(
    positions_m: np.ndarray, order: np.ndarray, threshold_m2: float, max_count: int
) -> int:
    """Move the indices of distinct rows of `positions_m` to the front of `order`; count them."""
    count = 0
    for index in order:
        if count == max_count:
            break
        for other in order[:count]:
            total_m2 = 0.0
            for i in range(positions_m.shape[1]):
                total_m2 += (positions_m[index, i] - positions_m[other, i]) ** 2
            if total_m2 < threshold_m2:
                break
        else:
            order[count] = index
            count += 1
    return count


def build_transforms(
    rotations: np.ndarray, sources_m: np.ndarray, targets_m: np.ndarray
) -> np.ndarray:
    """Return transforms (K, 4, 4) with `rotations` that map `sources_m` to `targets_m`."""
    transforms = np.zeros((len(rotations), 4, 4))
    transforms[:, :3, :3], transforms[:, 3, 3] = rotations, 1
    transforms[:, :3, 3] = targets_m - (rotations @ sources_m[..., None])[..., 0]
    return transforms
