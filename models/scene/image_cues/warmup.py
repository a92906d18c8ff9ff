"""Compile this package's kernels without those of depth segmentation, so the two can overlap."""

import numpy as np

from ...region import Region
from ..segmentation.label_runs import encode_labels
from .colour import compute_gradient
from .fragment_merging import FragmentGraph
from .fragments import cut_fragments
from .image_foreground import find_image_foreground
from .layers import Layers, paint_regions


def warm_up_image_cues() -> None:
    """Run each stage on a bright square with a hole in depth beside it, on a plain support."""
    shape, regions = (96, 96), [Region.whole((32, 32, 64, 64))]
    labels = paint_regions(regions, shape)
    in_region = labels > 0
    is_hole = Region.whole((64, 32, 70, 64)).full_mask(shape)
    lab = np.dstack([np.where(in_region, 200, 100).astype(np.uint8)] * 3)
    layers = Layers(
        lab=lab,
        gradient=compute_gradient(lab),
        gradient_noise=1.0,
        depth_labels=labels,
        depth_runs=encode_labels(labels, 2),
        in_region=in_region,
        is_hole=is_hole,
        on_support=~(in_region | is_hole),
        is_excluded=np.zeros(shape, bool),
        is_covered=np.ones(shape, bool),
    )
    fragments = cut_fragments(layers, find_image_foreground(layers), regions)
    FragmentGraph(fragments, layers, np.ones(1), np.ones(1))
