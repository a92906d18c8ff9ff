"""The GIFT channels: their input images, their number of rounds, and their fusion point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..view import View
from . import gift
from .channel import ROLLS, Channel, Codebook, Sight
from .gift import FeatureMap, Mixture
from .histograms import BIN_SIZES_PX, SIDE_PX, render_relief, select_salient_descriptors

Source = Literal["intensity", "depth"]

_CODEWORDS_PER_SOURCE = 8
_PYRAMID_CODEWORD_COUNT = 100
_PYRAMID_FIRST_BIN_PX = 2.5
_PYRAMID_BINS = (2.0, 2.5, 3.2)
"""In descriptors of the first round."""


@dataclass(frozen=True)
class Variant:
    sources: tuple[Source, ...]
    rounds: Literal[1, 2] = 1
    fusion_point: tuple[int, Literal["before", "after"]] = (0, "after")
    """The round in which the sources are fused, and whether before or after the projection."""

    def learn(self, views: Sequence[View]) -> Codebook:
        codebook: dict[str, np.ndarray] = {}
        for stage in range(self.rounds):
            streams = list(
                zip(*(self._compute_feature_maps(v, codebook, stage) for v in views), strict=True)
            )
            codeword_count = (
                _PYRAMID_CODEWORD_COUNT if stage else _CODEWORDS_PER_SOURCE * len(self.sources)
            )
            for stream, feature_maps in enumerate(streams):
                means, sigma = gift.train_mixture(feature_maps, codeword_count // len(streams))
                codebook |= {f"{stage}.{stream}.means": means, f"{stage}.{stream}.sigma": sigma}
        return codebook

    def describe(self, view: View, codebook: Codebook) -> np.ndarray:
        (votes,) = self._compute_votes(view, codebook, self.rounds - 1)
        bins, span = (BIN_SIZES_PX, 4) if self.rounds == 1 else (_PYRAMID_BINS, 3)
        grids = [gift.pool_and_bind(votes, size, span) for size in bins]
        return select_salient_descriptors(
            grids, [g.lengths / size**2 for g, size in zip(grids, bins, strict=True)]
        )

    def _compute_feature_maps(self, view: View, codebook: Codebook, stage: int) -> list[FeatureMap]:
        """Return a round's input: one feature map for each stream that is not yet fused."""
        if stage == 0:
            feature_maps = [_extract_source_patches(view, source) for source in self.sources]
        else:
            previous_votes = self._compute_votes(view, codebook, stage - 1)
            grids = [
                gift.pool_and_bind(votes, _PYRAMID_FIRST_BIN_PX, 3) for votes in previous_votes
            ]
            feature_maps = [FeatureMap(grid.get_descriptors(), grid.lengths) for grid in grids]
        return (
            [gift.stack_feature_maps(feature_maps)]
            if self.fusion_point == (stage, "before")
            else feature_maps
        )

    def _compute_votes(self, view: View, codebook: Codebook, stage: int) -> list[np.ndarray]:
        votes = [
            gift.project_features(feature_map, get_mixture(codebook, stage, stream))
            for stream, feature_map in enumerate(self._compute_feature_maps(view, codebook, stage))
        ]
        if self.fusion_point == (stage, "after"):
            return [np.ascontiguousarray(np.concatenate(votes, axis=2))]
        return votes


def get_mixture(codebook: Codebook, stage: int, stream: int) -> Mixture:
    return Mixture(codebook[f"{stage}.{stream}.means"], codebook[f"{stage}.{stream}.sigma"])


def _extract_source_patches(view: View, source: Source) -> FeatureMap:
    """Return a source's feature map, with unit mean saliency so that the sources weigh alike."""
    crop = view.canvas(SIDE_PX)
    if source == "depth" or crop.intensity is None:
        pixels, saliency = gift.extract_patches(render_relief(crop))
        saliency = saliency / np.sqrt(1 + np.square(saliency / 3))
    else:
        pixels, saliency = gift.extract_patches(crop.intensity, crop.mask)
    return FeatureMap(pixels, saliency / (saliency.mean() + np.float32(1e-6)))


_BOTH: tuple[Source, ...] = ("intensity", "depth")
VARIANTS = {
    "gift-ii": Variant(("intensity",)),
    "gift-dd": Variant(("depth",)),
    "gift-jw": Variant(_BOTH, fusion_point=(0, "before")),
    "gift-sw": Variant(_BOTH, fusion_point=(0, "after")),
    "gift-pr": Variant(_BOTH, rounds=2, fusion_point=(1, "after")),
    "gift-pr-jw1": Variant(_BOTH, rounds=2, fusion_point=(0, "before")),
    "gift-pr-sw1": Variant(_BOTH, rounds=2, fusion_point=(0, "after")),
    "gift-pr-jw2": Variant(_BOTH, rounds=2, fusion_point=(1, "before")),
}

CHANNELS = tuple(
    Channel(
        name,
        variant.describe,
        "local",
        Sight.GREY if "intensity" in variant.sources else Sight.DEPTH,
        variations=ROLLS,
        weight=3,
        typical=0.15,
        learn=variant.learn,
    )
    for name, variant in VARIANTS.items()
)
