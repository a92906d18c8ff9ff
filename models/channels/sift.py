"""Dense upright SIFT at five scales, on intensity or depth, kept where either is salient.

After Bar-Hillel et al. 2011, section 4. The first letter of a name is the source of saliency and
the second that of the descriptor. We take square roots (RootSIFT) and step by a whole bin.
"""

from functools import partial
from typing import Literal

import numpy as np

from ..view import View
from .channel import ROLLS, Channel, Codebook, Sight, unit
from .histograms import (
    BIN_SIZES_PX,
    SIDE_PX,
    Grid,
    bind_cells,
    compute_depth_orientation_votes,
    compute_orientation_votes,
    pool_votes,
    select_salient_descriptors,
)

Source = Literal["intensity", "depth"]


def compute_dense_sift(votes: np.ndarray) -> list[Grid]:
    """Return 4x4x8 histograms at each scale from per-pixel orientation votes."""
    return [bind_cells(pool_votes(votes, bin_px, "triangle"), 4) for bin_px in BIN_SIZES_PX]


def _get_grids(view: View, source: Source) -> list[Grid]:
    if ("sift", source) not in view.shared:
        crop = view.canvas(SIDE_PX)
        if source == "depth" or crop.intensity is None:
            votes = compute_depth_orientation_votes(crop)
        else:
            votes = compute_orientation_votes(crop.intensity, crop.mask, 1e3)
        view.shared["sift", source] = compute_dense_sift(votes)
    return view.shared["sift", source]


def _describe_view(saliency_source: Source, source: Source, view: View, _: Codebook) -> np.ndarray:
    scales = zip(_get_grids(view, saliency_source), BIN_SIZES_PX, strict=True)
    saliencies = [grid.lengths / bin_px**2 for grid, bin_px in scales]
    return unit(np.sqrt(select_salient_descriptors(_get_grids(view, source), saliencies)))


def _make_channel(name: str, saliency_source: Source, source: Source) -> Channel:
    needs = Sight.DEPTH if source == "depth" else Sight.GREY
    describe = partial(_describe_view, saliency_source, source)
    return Channel(name, describe, "local", needs, variations=ROLLS, weight=3, typical=0.08)


CHANNELS = (
    _make_channel("sift-ii", "intensity", "intensity"),
    _make_channel("sift-dd", "depth", "depth"),
    _make_channel("sift-di", "depth", "intensity"),
)
