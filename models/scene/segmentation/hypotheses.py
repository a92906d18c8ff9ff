"""Scored regions from the partitions of a scene: its objects, and ways to split them."""

from dataclasses import replace

import cv2
import numpy as np

from ...region import Region
from .background_filter import filter_objects
from .mask_upsampling import upsample_regions
from .objectness import estimate_objectness
from .scene_decomposition import SceneDecomposition
from .segment_merging import Partition, score_pairs
from .segment_statistics import UP

_MIN_OBJECTNESS = 0.1
"""Nearly all less likely regions are fragments or sensor error."""
_MAX_FRAGMENT_SIZE_M = 0.1
"""A region that is larger in every direction is something, however unlike the training shapes."""
_MIN_ISOLATED_OBJECTNESS = 0.5
_MIN_ISOLATED_OUTLINE_FRACTION = 0.7
_MIN_ISOLATED_STEP_SIGMAS = 8
"""A region that rises so clearly from a plane all round is an object, whatever its shape."""
_MIN_CERTAIN_OBJECTNESS = 0.9
_MAX_RANGE_ERROR_M = 0.08
_MIN_AMPLITUDE_CONTRAST = 0.25
"""A region below all three of these is an error of the sensor."""
_MIN_BACKGROUND_CELL_COUNT = 400
_MIN_BACKGROUND_HEIGHT_M = 0.03
"""A rejected segment this large and high is an arm or a fixture, not part of an object."""
_MIN_PART_FRACTION = 0.1
_MAX_CUTS_PER_OBJECT = 4
_MAX_SPLIT_COUNT = 5
_MIN_SPLIT_PROBABILITY = 0.05


def score_objects(
    scene: SceneDecomposition, partition: Partition, is_background_excluded: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's objectness, 0 if rejected, and whether it is surely background.

    Both are (N + 1,). A rejected label that is small or low may still be part of an object.
    """
    segments, objectness = partition.graph.segments, estimate_objectness(partition)
    is_large = (segments["high"] - segments["low"]).min(axis=1) > _MAX_FRAGMENT_SIZE_M
    objectness = np.maximum(objectness, _MIN_OBJECTNESS * is_large)
    is_isolated = _is_isolated(segments)
    objectness = np.maximum(objectness, _MIN_ISOLATED_OBJECTNESS * is_isolated)
    is_object = filter_objects(segments, scene, is_background_excluded)
    is_uncertain = is_object & (objectness < _MIN_CERTAIN_OBJECTNESS) & ~is_isolated
    objectness *= ~_find_range_errors(scene, partition, is_uncertain)
    is_background = ~is_object & (segments["cell_count"] > _MIN_BACKGROUND_CELL_COUNT)
    is_background &= segments["high"][:, UP] > _MIN_BACKGROUND_HEIGHT_M
    return objectness * (is_object & (objectness >= _MIN_OBJECTNESS)), is_background


def _is_isolated(segments: np.ndarray) -> np.ndarray:
    line_counts = segments["over_plane_count"]
    noise_m = segments["noise_m"] / np.maximum(segments["cell_count"], 1)
    is_surrounded = line_counts > _MIN_ISOLATED_OUTLINE_FRACTION * segments["outline_count"]
    min_step_m = _MIN_ISOLATED_STEP_SIGMAS * noise_m
    return is_surrounded & (segments["step_height_m"] > min_step_m * line_counts)


def _find_range_errors(
    scene: SceneDecomposition, partition: Partition, is_candidate: np.ndarray
) -> np.ndarray:
    """Return which candidates (N + 1,) are low, and have the amplitude of the plane round them.

    Stray light raises parts of a dark floor by centimetres, but leaves no outline in amplitude.
    """
    amplitude, segments = scene.grid.amplitude, partition.graph.segments
    heights_m = segments["point"][:, 2] / np.maximum(segments["cell_count"], 1)
    is_candidate = is_candidate & (heights_m < _MAX_RANGE_ERROR_M)
    if amplitude is None or not is_candidate.any():
        return np.zeros_like(is_candidate)
    labels = (partition.labels * is_candidate[partition.labels]).take(scene.segment_labels)
    surround = cv2.dilate(labels.astype(np.uint16), np.ones((7, 7), np.uint8))
    surround *= scene.plane_labels > 0
    inner, outer = (
        np.bincount(cells.ravel(), amplitude.ravel(), len(segments))
        / np.bincount(cells.ravel(), minlength=len(segments)).clip(1)
        for cells in (labels, surround)
    )
    return is_candidate & (np.abs(inner - outer) < _MIN_AMPLITUDE_CONTRAST * outer)


def extract_regions(
    scene: SceneDecomposition, partition: Partition, labels: np.ndarray, objectness: np.ndarray
) -> list[Region]:
    """Return the regions of `labels` (n,), in that order, with their `objectness` (N + 1,)."""
    return [
        replace(region, objectness=float(objectness[label]))
        for label, region in upsample_regions(scene, partition.labels, labels).items()
    ]


def split_objects(
    scene: SceneDecomposition, partitions: list[Partition], is_object: np.ndarray
) -> list[tuple[Region, Region]]:
    """Return the likeliest ways to cut an object in two, with each part's probability.

    `partitions` come from `merge_segments`, and `is_object` (N + 1,) selects labels of the last.
    A cut separates a group of an earlier partition from the rest of its object.
    """
    best, cuts, seen_sizes = partitions[-1], [], set()
    object_sizes = best.graph.segments["cell_count"]
    for partition in reversed(partitions[:-1]):
        sizes = partition.graph.segments["cell_count"]
        parents = np.zeros(len(sizes), np.int32)
        parents[partition.labels] = best.labels
        smaller_sizes = np.minimum(sizes, object_sizes[parents] - sizes)
        is_candidate = smaller_sizes > _MIN_PART_FRACTION * object_sizes[parents]
        for label in np.flatnonzero(is_candidate & is_object[parents]):
            if (key := (parents[label], smaller_sizes[label])) not in seen_sizes:
                seen_sizes.add(key)
                cuts.append((int(parents[label]), partition.labels == label))
    scored_cuts = []
    for _ in range(_MAX_CUTS_PER_OBJECT):
        # Score one cut of every object at a time, in a single contraction of the graph.
        batch = dict(reversed(cuts))
        cuts = [cut for cut in cuts if cut[1] is not batch[cut[0]]]
        scored_cuts += _score_cuts(scene, best, batch) if batch else []
    scored_cuts.sort(key=lambda cut: -cut[0])
    splits = []
    for probability, labels, pair in scored_cuts[:_MAX_SPLIT_COUNT]:
        if probability <= _MIN_SPLIT_PROBABILITY:
            break
        if len(parts := upsample_regions(scene, labels, pair).values()) == 2:
            splits.append(tuple(replace(part, objectness=probability) for part in parts))
    return splits


def _score_cuts(
    scene: SceneDecomposition, best: Partition, cuts: dict[int, np.ndarray]
) -> list[tuple[float, np.ndarray, np.ndarray]]:
    """Return the probability, the partition's labels and the two parts' labels of each cut.

    `cuts` maps an object's label to the initial segments on one side of its cut, bool (N + 1,).
    """
    labels, label_count = best.labels.copy(), len(best.graph.segments)
    pairs = np.array([(parent, label_count + index) for index, parent in enumerate(cuts)])
    for (_, new_label), is_cut_off in zip(pairs, cuts.values(), strict=True):
        labels[is_cut_off] = new_label
    objectness = estimate_objectness(score_pairs(labels, scene.graph.contract(labels)))
    return [(float(np.sqrt(objectness[pair].prod())), labels, pair) for pair in pairs]
