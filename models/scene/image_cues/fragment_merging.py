"""Greedy merging of fragments into objects, by their contact, the image's edges and their depth."""

import numpy as np

from ....drivers.jit import jit_kernel
from .fragments import MIN_CONFIDENT_OBJECTNESS, Fragments
from .layers import Layers

MIN_OBJECT_AREA_PX = 120
_MAX_CABLE_WIDTH_PX = 4.5
_MAX_TANGLE_WIDTH_PX = 6.0
_MIN_CABLE_PERIMETER_PX = 375
"""A free structure that is thin and shorter than half of this may be a pen or a needle."""
_MIN_ATTACHED_CABLE_PERIMETER_PX = 50
_MIN_APPLIANCE_AREA_PX = 1000
_MAX_SHADOW_GRADIENT = 8.0
"""A patch of support beside an object is its shadow or reflection if its outline is softer."""
_MIN_DEPTH_COVERAGE = 0.45
_FULL_DEPTH_COVERAGE = 0.75
_MIN_TALL_HEIGHT_M = 0.04
_MIN_SOLID_HEIGHT_M = 0.02
"""Anything lower sinks into the support's tolerance, and breaks up into islands."""
_MAX_WEAK_EDGE_GRADIENT = 3.5
"""A contact with a lower mean gradient shows no edge."""
_MIN_STRONG_EDGE_GRADIENT = 6.0
_MIN_WEAK_CONTACT_PX = 20
_MAX_UTENSIL_AREA_PX = 2500
"""A thin fragment and one smaller than this are a handle and its head."""


class FragmentGraph:
    """The adjacency of fragments, and their statistics by label. Label 0 is the background."""

    def __init__(
        self,
        fragments: Fragments,
        layers: Layers,
        objectness: np.ndarray,
        heights_m: np.ndarray,
    ) -> None:
        """`objectness` and `heights_m` (n,) describe the depth regions, labelled 1 to n."""
        count, region_count = len(fragments.is_thin), len(objectness)
        contacts, edge_sums = np.zeros((2, count, count))
        _measure_borders(fragments.labels, layers.gradient, contacts, edge_sums)
        self.contacts, self.edge_sums = contacts + contacts.T, edge_sums + edge_sums.T
        self.areas = fragments.runs.areas.copy()
        self.support_areas = fragments.runs.count_within(layers.on_support)
        self.objectness, self.heights_m, self.depth_areas = np.zeros((3, count))
        regions = slice(1, region_count + 1)
        self.objectness[regions], self.heights_m[regions] = objectness, heights_m
        self.depth_areas[regions] = layers.depth_runs.areas[1:]
        self.is_thin = fragments.is_thin.copy()
        self.roots = np.arange(count, dtype=np.int32)
        """The label into which each fragment has been merged."""

    def get_outline_gradient(self, label: int) -> float:
        """Return the mean gradient along the fragment's border with the background."""
        return float(self.edge_sums[label, 0] / max(self.contacts[label, 0], 1))

    def remove_clutter(self) -> None:
        """Merge cables, and soft patches beside depth regions, into the background."""
        perimeters = self.contacts.sum(axis=1)
        widths_px = 2.5 * self.areas / (perimeters + 1)  # A staircase is 1.25 times too long.
        is_appliance = (self.areas > _MIN_APPLIANCE_AREA_PX) & ~self.is_thin
        is_attached = self.contacts[:, is_appliance].any(axis=1)
        min_perimeters = np.where(
            is_attached, _MIN_ATTACHED_CABLE_PERIMETER_PX, _MIN_CABLE_PERIMETER_PX
        )
        is_cable = (widths_px < _MAX_CABLE_WIDTH_PX) & (perimeters > min_perimeters)
        is_cable |= (widths_px < _MAX_TANGLE_WIDTH_PX) & (perimeters > 2 * _MIN_CABLE_PERIMETER_PX)
        has_depth, outlines = self.depth_areas > 0, self.contacts[:, 0]
        is_shadow = ~has_depth & self.contacts[:, has_depth].any(axis=1)
        is_shadow &= (self.support_areas > 0.7 * self.areas) & (outlines > 0.3 * perimeters)
        is_shadow &= self.edge_sums[:, 0] < _MAX_SHADOW_GRADIENT * outlines
        for label in np.flatnonzero((is_cable & self.is_thin) | is_shadow):
            self._merge_pair(int(label), 0)

    def merge_objects(self) -> None:
        """Merge the best pair until no pair scores above 1."""
        first, second = np.nonzero(np.triu(self.contacts[1:, 1:]))
        pairs = np.array([first + 1, second + 1])
        perimeters = self.contacts.sum(axis=1) + 1
        while pairs.size:
            pairs = np.where(self.areas[pairs[0]] < self.areas[pairs[1]], pairs, pairs[::-1])
            scores = self._score_pairs(pairs, perimeters)
            if scores.max() <= 1:
                break
            smaller, larger = pairs[:, scores.argmax()].tolist()
            self._merge_pair(smaller, larger)
            perimeters[larger] = self.contacts[larger].sum() + 1
            pairs[pairs == smaller] = larger
            pairs = pairs[:, pairs[0] != pairs[1]]

    def _score_pairs(self, pairs: np.ndarray, perimeters: np.ndarray) -> np.ndarray:
        """Score `pairs` (2, n), smaller first: the contact over the least that the pair needs.

        Contact is measured as a fraction of the smaller fragment's perimeter. Separate objects
        touch at a point or across an edge; the parts of one share a long border, or no edge.
        """
        areas = np.maximum(self.areas[pairs], 1)
        coverage = self.depth_areas[pairs] / areas
        is_confident = self.objectness[pairs] > MIN_CONFIDENT_OBJECTNESS
        is_confident &= coverage > _MIN_DEPTH_COVERAGE
        is_tall = is_confident & (self.heights_m[pairs] > _MIN_TALL_HEIGHT_M)
        is_flat = self.support_areas[pairs] > 0.5 * areas
        contacts = self.contacts[pairs[0], pairs[1]]
        gradients = self.edge_sums[pairs[0], pairs[1]] / contacts
        has_edge = gradients >= _MAX_WEAK_EDGE_GRADIENT

        min_fractions = np.where(gradients < _MIN_STRONG_EDGE_GRADIENT, 0.12, 0.25)
        min_fractions[~has_edge & (contacts > _MIN_WEAK_CONTACT_PX)] = 0.03
        min_fractions[is_confident[0]] *= 1.3
        min_fractions[has_edge & is_flat[0] & is_tall[1]] = 0.4
        scores = contacts / perimeters[pairs[0]] / min_fractions
        is_utensil = self.is_thin[pairs].any(axis=0) & (areas[1] < _MAX_UTENSIL_AREA_PX)
        is_part = (is_utensil & ~is_confident.any(axis=0)) | (areas[0] < MIN_OBJECT_AREA_PX)
        scores[is_part] = np.maximum(scores[is_part], 1.01)

        # Two of these three keep a pair apart: depth was sure, depth saw both whole, an edge.
        is_measured = (coverage > _FULL_DEPTH_COVERAGE).all(axis=0)
        is_separate = (is_confident[0] & is_confident[1]).astype(int) + is_measured + has_edge >= 2
        is_separate |= (is_confident & (self.heights_m[pairs] > _MIN_SOLID_HEIGHT_M)).all(axis=0)
        return scores * ~(is_separate | (has_edge & is_tall[0] & is_flat[1]))

    def _merge_pair(self, source: int, target: int) -> None:
        self.roots[self.roots == source] = target
        for matrix in (self.contacts, self.edge_sums):
            matrix[target] += matrix[source]
            matrix[:, target] += matrix[:, source]
            matrix[source] = matrix[:, source] = matrix[target, target] = 0
        pair = [source, target]
        if self.depth_areas[pair].any():
            weights = self.depth_areas[pair]
            self.objectness[target] = self.objectness[pair] @ weights / weights.sum()
        self.heights_m[target] = self.heights_m[pair].max()
        self.is_thin[target] |= self.is_thin[source]
        for areas in (self.areas, self.depth_areas, self.support_areas):
            areas[target] += areas[source]
            areas[source] = 0


@jit_kernel
def _measure_borders(
    labels: np.ndarray, gradient: np.ndarray, contacts: np.ndarray, edge_sums: np.ndarray
) -> None:
    """Add each border's length to `contacts` (count, count), and its gradients to `edge_sums`."""
    height, width = labels.shape
    for dr, dc in ((0, 1), (1, 0)):
        for r in range(height - dr):
            row, other_row = labels[r], labels[r + dr, dc:]
            for c in range(width - dc):
                if row[c] != other_row[c]:
                    contacts[row[c], other_row[c]] += 1
                    edge_sums[row[c], other_row[c]] += max(gradient[r, c], gradient[r + dr, c + dc])
