"""Channels made of a pretrained network's tokens: pooled over the object, or patch by patch."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..augmentation import Augmentation
from ..backbones.backbone import GRID_SIZE
from ..view import View
from .channel import Channel, Codebook, Sight, unit
from .network_input import InputMode, render_input

MEANS_PATH = Path(__file__).with_name("network_means.npz")
"""The mean descriptors of objects in general; benchmarks/train_network_means.py makes it."""

AUGMENTATIONS = (
    Augmentation(roll_deg=90, dilation=0.03),
    Augmentation(roll_deg=180, gain=0.6, tint=(1.12, 0.82)),
    Augmentation(roll_deg=270, scale=0.6),
    Augmentation(roll_deg=225, occluded_fraction=0.3, occlusion_deg=270, tint=(0.9, 1.15)),
    Augmentation(scale=0.35),
    Augmentation(grey=True, dilation=-0.04, occluded_fraction=0.3, occlusion_deg=100),
    Augmentation(viewpoint_deg=(30, 0), gain=1.3),
    Augmentation(viewpoint_deg=(-20, 20), roll_deg=45, occluded_fraction=0.2, occlusion_deg=10),
)
"""Each costs a forward pass, so each combines several changes. Nothing is ever mirrored."""

_CLASS_TOKEN_WEIGHT = 0.7
_MIN_TOKEN_COVERAGE = 0.05
"""Token pruning: a patch with less of the object than this shows only the blank background."""
_MIN_PATCH_COVERAGE = 0.5
_PATCH_POSITIONS = np.indices((GRID_SIZE, GRID_SIZE), np.float32).reshape(2, -1)


class _Encoding(NamedTuple):
    """The result of a forward pass over N of the input's patches."""

    tokens: np.ndarray
    """(3, 1 + N, D)"""
    coverage: np.ndarray
    """(N,): the object's fraction of each patch."""
    patch_indices: np.ndarray


def pool_tokens(view: View, mode: InputMode) -> np.ndarray:
    """Return a unit vector (768,): the class token and three layers' mean tokens over the mask.

    Middle layers describe the texture that tells instances apart, and the last layer the category.
    They are summed in reversed order of components, where they are nearly orthogonal, which halves
    the width of a concatenation at no measured loss.
    """
    tokens, coverage, _ = _encode_view(view, mode)
    middle, late, last = unit(coverage @ tokens[:, 1:])
    class_token = _CLASS_TOKEN_WEIGHT * unit(tokens[-1, 0])
    return unit(np.concatenate([last + middle[::-1], class_token + late[::-1]]))


def compute_layout(view: View) -> np.ndarray:
    """Return (768,): the first spatial moments of the middle layer's tokens over the mask.

    Pooled tokens are nearly invariant to mirroring, since the network was trained that way. These
    moments change sign under it.
    """
    tokens, coverage, patch_indices = _encode_view(view, "masked")
    weights, positions = coverage / (coverage.sum() + 1e-6), _PATCH_POSITIONS[:, patch_indices]
    offsets = positions - (positions @ weights)[:, None]
    offsets /= np.sqrt(offsets**2 @ weights)[:, None] + 0.1
    return ((offsets * weights) @ unit(tokens[0, 1:])).ravel()


def _encode_view(view: View, mode: InputMode) -> _Encoding:
    if ("tokens", mode) not in view.shared:
        if view.backbone is None:
            raise ValueError("view.backbone is None; a network channel needs one")
        image, coverage = render_input(view, mode)
        min_coverage = 0 if mode == "context" else min(_MIN_TOKEN_COVERAGE, coverage.max())
        indices = np.flatnonzero(coverage >= min_coverage)
        tokens = view.backbone.compute_tokens(image, indices)
        view.shared["tokens", mode] = _Encoding(tokens, coverage[indices], indices)
    return view.shared["tokens", mode]


@cache
def _load_mean(name: str) -> np.ndarray:
    with np.load(MEANS_PATH) as means:
        return means[name].astype(np.float32)


def _describe_pooled(mode: InputMode, view: View, _: Codebook) -> np.ndarray:
    return unit(pool_tokens(view, mode) - _load_mean(mode))[None]


def _describe_upright(view: View, codebook: Codebook) -> np.ndarray:
    layout = unit(compute_layout(view) - _load_mean("layout"))
    return unit(_describe_pooled("masked", view, codebook) + layout)


def _describe_patches(view: View, _: Codebook) -> np.ndarray:
    tokens, coverage, _indices = _encode_view(view, "masked")
    return unit(tokens[-1, 1:][coverage >= min(_MIN_PATCH_COVERAGE, coverage.max())])


def _make_pooled_channel(
    name: str,
    mode: InputMode,
    weight: float,
    novelty_weight: float,
    variations: tuple[Augmentation, ...] = (),
) -> Channel:
    return Channel(
        name,
        partial(_describe_pooled, mode),
        "whole",
        Sight.DEPTH if mode == "depth" else Sight.GREY,
        version=2,
        variations=variations,
        weight=weight,
        typical=0.8,
        novelty_weight=novelty_weight,
        network=mode,
        is_centred=True,
    )


CHANNELS = (
    _make_pooled_channel("network", "masked", 8, 9, AUGMENTATIONS),
    # It has no rolled copies, so it separates classes that differ only by roll or mirroring.
    replace(
        _make_pooled_channel("network-upright", "masked", 2, 0),
        describe=_describe_upright,
        version=3,
    ),
    _make_pooled_channel("network-context", "context", 5, 9),
    _make_pooled_channel("network-depth", "depth", 6, 6, AUGMENTATIONS),
    Channel(
        "network-patches",
        _describe_patches,
        "local",
        Sight.GREY,
        version=2,
        variations=AUGMENTATIONS[:3],
        weight=10,
        typical=0.2,
        novelty_weight=5,
        network="masked",
    ),
)
