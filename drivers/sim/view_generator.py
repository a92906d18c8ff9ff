"""Labelled simulated views, as in the fusion paper's data set, in memory or as a directory."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from ..errors import InputError
from ..frame import Frame
from .object_categories import KINDS, instance
from .scene import Placed, SimCamera, render

_GOLDEN_ANGLE_DEG = 137.5
"""The golden angle: it spreads any number of views evenly around an object."""


def view(
    kind: str,
    number: int,
    index: int,
    seed: int = 0,
    camera: SimCamera = SimCamera(),
    masks: bool = False,
    hard: bool = False,
) -> Frame:
    """Return view `index` of one object alone on the table.

    Views alternate between two camera elevations and two light levels, and the
    object rotates between them. With `masks` the frame carries the object's true mask.
    `hard` is closer to the paper's set: instances differ more in size and proportion, two poses
    of three are lying down, and depth is twice as noisy.
    """
    sim_object = instance(kind, number)
    if hard:
        size, *stretch = np.random.default_rng([number, KINDS.index(kind)]).uniform(0.75, 1.2, 4)
        sim_object = (
            sim_object.scaled(size).scaled(tuple(stretch)).tipped((0, 90, -90)[index // 4 % 3])
        )
        camera = replace(camera, noise=2 * camera.noise)
    rng = np.random.default_rng([seed, KINDS.index(kind), number, index])
    camera = replace(
        camera,
        elevation_deg=(44, 28)[index % 2] + rng.uniform(-5, 5),
        distance_m=camera.distance_m * rng.uniform(0.85, 1.1),
        light=camera.light * (1, 0.5)[index // 2 % 2] * rng.uniform(0.85, 1.15),
        lamp_deg=rng.uniform(-60, 60),
    )
    yaw_deg = (index + 5 * number) * _GOLDEN_ANGLE_DEG + rng.uniform(-20, 20)
    placed = Placed(sim_object, rng.uniform(-0.1, 0.1), rng.uniform(-0.04, 0.04), yaw_deg)
    frame, truth = render([placed], camera, int(rng.integers(2**32)))
    name = f"{kind}/{number}/{index}"
    return replace(frame, mask=truth.masks[0] if masks else None, number=index, name=name)


def views(
    kinds: Sequence[str] = KINDS,
    instances: int | Sequence[int] = 10,
    views: int = 12,
    seed: int = 0,
    camera: SimCamera = SimCamera(),
    masks: bool = False,
) -> Iterator[tuple[str, str, Frame]]:
    """Yield label, group and frame. `instances` is how many objects of a kind, or their numbers."""
    numbers = range(instances) if isinstance(instances, int) else instances
    for kind, number, index in product(kinds, numbers, range(views)):
        yield kind, str(number), view(kind, number, index, seed, camera, masks)


def write_directory(directory: Path, labelled_frames: Iterable[tuple[str, str, Frame]]) -> Path:
    """Write simulated views as `CLASS/GROUP/NUMBER_depth.png` and so on, with `camera.json`."""
    for label, group, frame in labelled_frames:
        group_directory = directory / label / group
        group_directory.mkdir(parents=True, exist_ok=True)
        if not (directory / "camera.json").exists() and (lens := frame.lens):
            camera = {"fx": lens.fx, "fy": lens.fy, "cx": lens.cx, "cy": lens.cy}
            camera |= {"distortion": lens.distortion, "depth_scale": frame.depth_scale}
            (directory / "camera.json").write_text(json.dumps(camera))
        depth = np.rint(frame.depth_m / frame.depth_scale).astype(np.uint16)
        layers: dict[str, np.ndarray] = {"depth": depth}
        if frame.image is not None and frame.image_kind == "colour":
            layers["color"] = frame.image[..., ::-1]
        elif frame.image is not None:
            layers["amplitude"] = frame.image
        if frame.mask is not None:
            layers["mask"] = frame.mask.astype(np.uint8) * 255
        for name, layer in layers.items():
            path = group_directory / f"{frame.number}_{name}.png"
            if not cv2.imwrite(path, layer):
                raise InputError(f"cannot write {path}")
    return directory
