"""Run-length encoded label images, and connected components by union-find over runs.

A frame's masks have about a hundredth as many runs as pixels, and NumPy finds them with SIMD.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....drivers.jit import jit_inline, jit_kernel


@dataclass(frozen=True, eq=False)
class LabelRuns:
    """The horizontal runs of equal positive labels in an image, in row-major order."""

    shape: tuple[int, ...]
    starts: np.ndarray
    """Flat pixel indices, (n,)."""
    ends: np.ndarray
    """Exclusive, (n,)."""
    labels: np.ndarray
    """int32 (n,), below `count`."""
    count: int
    """The length of every table by label, which includes label 0."""

    @cached_property
    def areas(self) -> np.ndarray:
        """The pixel count of each label, (count,); 0 for label 0."""
        return np.bincount(self.labels, self.ends - self.starts, self.count)

    def count_within(self, mask: np.ndarray) -> np.ndarray:
        """Return each label's pixel count within the bool `mask` of this shape, (count,)."""
        counts, flat_mask = np.zeros(self.count), mask.reshape(self.shape).ravel()
        _sum_runs(self.starts, self.ends, self.labels, flat_mask, counts)
        return counts

    def compute_boxes(self) -> np.ndarray:
        """Return each label's box, (count, 4); its right is 0 if the label has no pixel."""
        boxes = np.zeros((self.count, 4), np.int64)
        _extend_boxes(self.starts, self.ends, self.labels, self.shape[1], boxes)
        return boxes

    def map_labels(self, table: np.ndarray) -> "LabelRuns":
        """Return the runs with `table[label]`, int32, for each label, less those mapped to 0."""
        labels = table.take(self.labels)
        kept = labels.nonzero()[0]
        count = int(table.max()) + 1
        return LabelRuns(self.shape, self.starts[kept], self.ends[kept], labels[kept], count)

    def paint_labels(self, image: np.ndarray | None = None) -> np.ndarray:
        """Write the labels into a contiguous int32 `image`, by default of zeros, and return it."""
        image = np.zeros(self.shape, np.int32) if image is None else image
        _fill_runs(self.starts, self.ends, self.labels, image.reshape(-1, copy=False))
        return image

    def paint_mask(self, is_selected: np.ndarray) -> np.ndarray:
        """Return the pixels whose label `is_selected` (count,), as a bool image."""
        mask = np.zeros(self.shape, bool)
        _fill_runs(self.starts, self.ends, is_selected.take(self.labels), mask.ravel())
        return mask

    def rank_by_area(self, kept_count: int, first_label: int) -> "LabelRuns":
        """Return the `kept_count` largest labels, renumbered from `first_label` by area."""
        table = np.zeros(self.count, np.int32)
        largest = np.argsort(-self.areas, kind="stable")[:kept_count]
        table[largest] = np.arange(first_label, first_label + kept_count)
        return self.map_labels(table)


def encode_labels(image: np.ndarray, count: int) -> LabelRuns:
    """Return the runs of the positive labels in `image` (H, W), which are below `count`."""
    values, is_bound = image.ravel(), np.empty(image.size + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_bound[1:-1])
    is_bound[:: image.shape[1]] = True
    bounds = is_bound.nonzero()[0]
    labels = values.take(bounds[:-1]).astype(np.int32)
    kept = (labels > 0).nonzero()[0]
    return LabelRuns(image.shape, bounds[kept], bounds[1:][kept], labels[kept], count)


def find_components(mask: np.ndarray, connectivity: int = 8) -> LabelRuns:
    """Return the connected components of `mask` (H, W), labelled from 1 in row-major order."""
    runs = encode_labels(mask, 2)
    count = _link_runs(runs.starts, runs.ends, mask.shape[1], int(connectivity == 8), runs.labels)
    return LabelRuns(runs.shape, runs.starts, runs.ends, runs.labels, count + 1)


@jit_kernel
def _link_runs(
    starts: np.ndarray, ends: np.ndarray, width: int, margin: int, labels: np.ndarray
) -> int:
    """Fill `labels`, and return the component count. A `margin` of 1 connects diagonally."""
    parents, first = labels, 0
    for run in range(len(starts)):
        parents[run] = run
        row_start = starts[run] // width * width
        low = max(starts[run] - margin, row_start) - width
        high = min(ends[run] + margin, row_start + width) - width
        while ends[first] <= low:
            first += 1
        other = first
        while starts[other] < high:
            a, b = _find_root(parents, run), _find_root(parents, other)
            parents[max(a, b)] = min(a, b)
            other += 1
    count = 0
    for run in range(len(starts)):  # A parent precedes its children, so it has its label already.
        is_root = parents[run] == run
        count += is_root
        labels[run] = count if is_root else labels[parents[run]]
    return count


@jit_inline
def _find_root(parents: np.ndarray, index: int) -> int:
    while parents[index] != index:
        parents[index] = parents[parents[index]]  # Path halving.
        index = int(parents[index])
    return index


@jit_kernel
def _sum_runs(
    starts: np.ndarray, ends: np.ndarray, labels: np.ndarray, mask: np.ndarray, counts: np.ndarray
) -> None:
    for run in range(len(starts)):
        pixels, total = mask[starts[run] : ends[run]], 0
        for i in range(len(pixels)):
            total += pixels[i]
        counts[labels[run]] += total


@jit_kernel
def _fill_runs(starts: np.ndarray, ends: np.ndarray, values: np.ndarray, image: np.ndarray) -> None:
    for run in range(len(starts)):
        pixels, value = image[starts[run] : ends[run]], values[run]
        for i in range(len(pixels)):
            pixels[i] = value


@jit_kernel
def _extend_boxes(
    starts: np.ndarray, ends: np.ndarray, labels: np.ndarray, width: int, boxes: np.ndarray
) -> None:
    for run in range(len(starts)):
        box, row = boxes[labels[run]], starts[run] // width
        left, right = starts[run] - row * width, ends[run] - row * width
        if box[2] == 0:
            box[0], box[1] = left, row
        box[0], box[2], box[3] = min(box[0], left), max(box[2], right), row + 1
