"""The fusion paper's data sets, simulated: labelled entries that are rendered when read."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from ..datasets.labelled_dataset import DatasetEntry
from ..frame import Frame
from .object_categories import KINDS
from .primitives import Finish, SimObject, make_box_part, make_rod_part
from .scene import Placed, Rendering, SimCamera, render
from .view_generator import view

_CORNERS_M = ((-0.045, -0.045), (0.045, -0.045), (0.045, 0.045), (-0.045, 0.045))
_OVERHEAD_CAMERA = SimCamera(elevation_deg=90, distance_m=0.5, distortion=False)


def make_eight_kinds_dataset(
    instances: int = 10, views: int = 12, seed: int = 0, masks: bool = False
) -> list[DatasetEntry]:
    """The fusion paper's eight kinds; its own set has 10 instances of each, in 12 views."""
    return [
        DatasetEntry(
            kind,
            str(number),
            f"{kind}/{number}/{index}",
            partial(view, kind, number, index, seed, masks=masks, hard=True),
        )
        for kind, number, index in product(KINDS, range(instances), range(views))
    ]


def make_binding_dataset(instances: int = 6, views: int = 8, seed: int = 0) -> list[DatasetEntry]:
    """The fusion paper's Figure 1: boxes with a knob and a black circle, together or apart."""
    return [
        DatasetEntry(
            label,
            str(number),
            f"{label}/{number}/{index}",
            partial(_render_marked_box, is_together, [seed, is_together, number], index),
        )
        for label, is_together in (("apart", False), ("together", True))
        for number, index in product(range(instances), range(views))
    ]


def _render_marked_box(is_together: bool, box_seed: list[int], index: int) -> Frame:
    """Render a box whose knob and circle are uniform over the corners, so neither gives the class.

    As in the figure, depth shows only the knob and the image only the circle. One render would
    leak the class: black returns noisy depth, and a knob's side is shaded.
    """
    radius_m = np.random.default_rng(box_seed).uniform(0.018, 0.024)
    rng = np.random.default_rng([*box_seed, index + 1])
    knob_corner = rng.integers(4)
    circle_corner = knob_corner if is_together else (knob_corner + rng.integers(1, 4)) % 4
    jitter_m, yaw_deg = rng.uniform(-0.008, 0.008, (4, 2)), rng.uniform(-8, 8)

    def render_mark(corner: int, height_m: float, finish: Finish) -> Rendering:
        x, y = _CORNERS_M[corner] + jitter_m[corner]
        mark = make_rod_part((x, y, 0.04), (x, y, 0.05 + height_m), radius_m, finish)
        box = SimObject("box", (make_box_part((0, 0, 0.025), (0.2, 0.2, 0.05), Finish()), mark))
        return render([Placed(box, yaw_deg=yaw_deg)], _OVERHEAD_CAMERA, int(rng.integers(2**32)))

    knob_frame, truth = render_mark(int(knob_corner), 0.015, Finish())
    circle_frame, _ = render_mark(int(circle_corner), 0.0001, Finish((0.05, 0.05, 0.05)))
    return replace(knob_frame, image=circle_frame.image, mask=truth.masks[0])
