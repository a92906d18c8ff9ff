"""The feature-lab paper's channels, and concatenations: one vector each, scored by a linear SVM."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import cv2
import numpy as np

from ...drivers import InputError
from ..preprocessing.depth import compute_point_cloud
from ..view import View
from . import crop_histograms
from .channel import Channel, Codebook, Sight
from .linear_svm import fit_svm

_BACKGROUND_OFFSET_M = 0.03
"""Depth HOG clips depth this far behind the object, so that background edges do not dominate."""
_DENSITY_UNIT_M = 0.005
"""Brings the densities of a hand-sized object to about unit length, like the other vectors."""


def concatenate_channels(parts: Sequence[Channel]) -> Channel:
    """Return the channel that joins one-vector channels end to end under one SVM."""
    for part in parts:
        if part.kind == "local":
            raise InputError(
                f"{part.name} has many descriptors a view, so + cannot join it: use a comma"
            )
    return Channel(
        "+".join(part.name for part in parts),
        _ConcatenatedDescriptor(parts),
        "whole",
        max(part.needs for part in parts),
        version=sum(part.version for part in parts),
        typical=sum(part.typical for part in parts),
        head=fit_svm,
        network="+".join(sorted({part.network for part in parts if part.network})) or None,
    )


class _ConcatenatedDescriptor(tuple[Channel, ...]):
    """A tuple, so that two concatenations of the same channels are equal."""

    def __call__(self, view: View, codebook: Codebook) -> np.ndarray:
        vectors = [part.describe(view, codebook) for part in self]
        return np.hstack(vectors) if all(map(len, vectors)) else np.empty((0, 0))


def _convert_to_grey(view: View) -> np.ndarray:
    image = view.frame.image
    assert image is not None, "only channels that need an image ask for it"
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image


def _get_point_cloud(view: View) -> np.ndarray:
    if compute_point_cloud not in view.shared:
        view.shared[compute_point_cloud] = compute_point_cloud(view.frame)
    return view.shared[compute_point_cloud]


def _describe_hog(view: View) -> np.ndarray:
    return crop_histograms.compute_hog(_convert_to_grey(view).astype(np.float32)) / 3


def _describe_depth_hog(view: View) -> np.ndarray:
    depth_m = view.frame.depth_m
    far_m = depth_m[view.mask].max() + np.float32(_BACKGROUND_OFFSET_M)
    return crop_histograms.compute_hog(np.where(depth_m > 0, np.minimum(depth_m, far_m), far_m)) / 3


def _describe_normals(view: View) -> np.ndarray:
    normals = crop_histograms.compute_sobel_normals(_get_point_cloud(view))
    return crop_histograms.compute_normal_histogram(normals) / 4


def _describe_shape(
    support: Literal["crop", "object", "edges"], view: View, density: bool = True
) -> np.ndarray:
    is_selected = view.frame.depth_m > 0
    if support != "crop":
        is_selected &= (
            view.mask
            if support == "object"
            else crop_histograms.detect_canny_edges(_convert_to_grey(view))
        )
    histograms = crop_histograms.compute_shape_distribution(
        _get_point_cloud(view)[is_selected], density
    )
    return histograms * (_DENSITY_UNIT_M if density else 10)


def _make_channel(name: str, compute_vector: Callable[[View], np.ndarray], needs: Sight) -> Channel:
    def describe(view: View, _: Codebook) -> np.ndarray:
        if name not in view.shared:  # A concatenation may ask for it again.
            view.shared[name] = compute_vector(view)[None]
        return view.shared[name]

    return Channel(name, describe, "whole", needs, head=fit_svm)


CHANNELS = (
    _make_channel("hog", _describe_hog, Sight.GREY),
    _make_channel("depth-hog", _describe_depth_hog, Sight.DEPTH),
    _make_channel("normals", _describe_normals, Sight.DEPTH),
    _make_channel("shape-dist", partial(_describe_shape, "crop"), Sight.DEPTH),
    _make_channel("shape-dist-masked", partial(_describe_shape, "object"), Sight.DEPTH),
    _make_channel("shape-dist-edges", partial(_describe_shape, "edges"), Sight.GREY),
    _make_channel(
        "shape-dist-probability", partial(_describe_shape, "crop", density=False), Sight.DEPTH
    ),
)
