"""Small images for reports."""

import base64
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ...drivers import Frame
from ..imaging import render_frame, render_thumbnail
from ..region import Region
from ..view import cut_out
from .results import Figure

_SIDE_PX = 96
_OUTLINE_SIDE_PX = 224
_TRUE_BGR = (255, 170, 40)
_DETECTED_BGR = (0, 160, 255)
"""Blue and orange, which every common kind of colour vision tells apart."""
_PATCH_PIXEL_SCALE = 14
_PATCH_MARGIN_PX = 3


def render_object(caption: str, frame: Frame, region: Region) -> Figure:
    """Render the image of `region` beside its depth."""
    crop = cut_out(frame, region)
    layers = [crop] if crop.image is None else [crop, replace(crop, image=None, image_kind=None)]
    rgb = np.hstack([render_thumbnail(layer, _SIDE_PX) for layer in layers])
    return _encode_figure(caption, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))


def render_outlines(
    caption: str, frame: Frame, true_region: Region | None, detected_regions: Sequence[Region]
) -> Figure:
    """Render the surroundings of `true_region`, or else of the first detection, with outlines."""
    left, top, right, bottom = (true_region or detected_regions[0]).box
    margin = max(right - left, bottom - top) // 2
    window = np.s_[max(top - margin, 0) : bottom + margin, max(left - margin, 0) : right + margin]
    rgb = render_frame(frame)[window]
    scale = _OUTLINE_SIDE_PX / max(rgb.shape[:2])
    size = [max(1, round(side * scale)) for side in rgb.shape[1::-1]]
    bgr = cv2.cvtColor(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    outlines = [(true_region, _TRUE_BGR, 3)] if true_region else []
    for region, colour, thickness in outlines + [(r, _DETECTED_BGR, 1) for r in detected_regions]:
        mask = cv2.resize(region.full_mask(frame.shape)[window].astype(np.uint8), size)
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(bgr, contours, -1, colour, thickness, cv2.LINE_AA)
    return _encode_figure(caption, bgr)


def render_codewords(caption: str, codewords: np.ndarray) -> Figure:
    """Render (M, 9 L) `codewords` as a row of 3x3 patches for each of their L layers."""
    patches = codewords.reshape(len(codewords), -1, 3, 3)
    levels = (127.5 + 127.5 * patches / max(np.abs(patches).max(), 1e-9)).astype(np.uint8)
    bgra = np.stack([levels] * 3 + [np.full_like(levels, 255)], axis=-1)
    enlarged = bgra.repeat(_PATCH_PIXEL_SCALE, 2).repeat(_PATCH_PIXEL_SCALE, 3)
    margin = (_PATCH_MARGIN_PX, _PATCH_MARGIN_PX)
    tiles = np.pad(enlarged, [(0, 0), (0, 0), margin, margin, (0, 0)])
    return _encode_figure(caption, np.vstack(list(np.concatenate(tiles, axis=2))))


def _encode_figure(caption: str, bgr: np.ndarray) -> Figure:
    png = cv2.imencode(".png", bgr)[1].tobytes()
    return Figure(caption, "data:image/png;base64," + base64.b64encode(png).decode())
