"""Synthetic frames that compile and validate a model before its first request."""

from dataclasses import replace

import numpy as np

from ..drivers import Frame, Lens
from .backbones.backbone import Backbone
from .view import View


def make_warmup_frame() -> Frame:
    """Return a striped dome on a tilted table, in colour."""
    rows, columns = np.indices((144, 176), np.float32)
    dome = np.sqrt(np.maximum(1 - ((rows - 72) ** 2 + (columns - 88) ** 2) / 24**2, 0))
    stripes = (columns // 6 % 2 * 100 + 60 + 80 * dome).astype(np.uint8)
    image = np.dstack([stripes, stripes // 2, 255 - stripes])
    depth_m = 1 - rows / 1000 - 0.08 * dome - 0.03 * (dome > 0)
    return Frame(depth_m, image, lens=Lens(250, 250, 87.5, 71.5), mask=dome > 0)


def make_warmup_views(backbone: Backbone | None = None) -> list[View]:
    """Return the dome in colour, in amplitude with a saturated pixel, and in depth alone."""
    colour = make_warmup_frame().cropped((58, 42, 118, 102))
    amplitude = (colour.depth_m * 1000).astype(np.uint16)
    amplitude[30, 30] = 0xFFFF
    others = (replace(colour, image=image, image_kind=None) for image in (amplitude, None))
    return [View(frame, backbone=backbone) for frame in (colour, *others)]
