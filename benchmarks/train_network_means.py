"""Compute the mean pooled descriptor of objects in general, which the network channels subtract.

python benchmarks/train_network_means.py

Run it after any change to the network's input or pooling. The objects are simulated ones, and
dead-leaves textures (Lee, Mumford and Huang 2001), which have the statistics of natural images.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

import cv2
import numpy as np

from rangesight.drivers import Frame, sim
from rangesight.models.backbones.onnx_backbone import load_backbone
from rangesight.models.channels.network_input import InputMode
from rangesight.models.channels.pretrained import MEANS_PATH, compute_layout, pool_tokens
from rangesight.models.region import Region
from rangesight.models.view import View, cut_out

FIRST_INSTANCE = 1000
"""Far from the instances that tests and benchmarks use."""
INSTANCE_COUNT = 16


def render_dead_leaves(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    image = np.zeros((*shape, 3), np.uint8)
    palette = rng.uniform(20, 235, (4, 1)) + rng.normal(0, 30, (4, 3))
    for radius in np.sort(1.5 / rng.uniform(0.01, 1, 1500) ** 0.7)[::-1]:
        colour = palette[rng.integers(4)] * rng.uniform(0.8, 1.2)
        centre = rng.integers(shape[::-1]).tolist()
        cv2.circle(image, centre, round(radius * 2), colour.clip(0, 255).tolist(), -1)
    return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.6, 1.5))


def generate_cutouts() -> Iterator[Frame]:
    rng = np.random.default_rng(0)
    for kind in sim.KINDS:
        for index in range(INSTANCE_COUNT):
            image_kind = "colour" if index % 4 else "amplitude"
            camera = sim.SimCamera((352, 288) if index % 2 else (176, 144), image=image_kind)
            frame = sim.view(kind, FIRST_INSTANCE + index, index, 0, camera, masks=True, hard=True)
            assert frame.mask is not None
            cutout = cut_out(frame, Region.from_mask(frame.mask))
            if index % 4 == 3:
                cutout = replace(cutout, image=render_dead_leaves(cutout.shape, rng))
            yield cutout


if __name__ == "__main__":
    backbone = load_backbone()
    views = [View(cutout, backbone=backbone) for cutout in generate_cutouts()]
    means = {
        mode: np.mean([pool_tokens(view, mode) for view in views], axis=0).astype(np.float16)
        for mode in get_args(InputMode)
    }
    means["layout"] = np.mean([compute_layout(view) for view in views], axis=0).astype(np.float16)
    np.savez(MEANS_PATH, **means)
