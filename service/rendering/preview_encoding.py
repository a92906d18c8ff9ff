"""Encoding of a frame for a browser: one layer as a JPEG, and object outlines as polygons."""

import struct
from collections.abc import Callable
from typing import Literal

import cv2
import numpy as np

from ...drivers import Frame
from ...models.imaging import colourise_depth, render_frame
from ...models.region import Region
from ..schemas import BaseSchema

Layer = Literal["image", "depth", "saliency"]
Polyline = list[tuple[float, float]]
"""(column, row) in depth pixels, whose centres have integer coordinates."""

_MAX_SIDE_PX = 848
"""Larger frames are subsampled: the console shows no more on a common screen."""
_SMALL_SIDE_PX = 320
"""A smaller frame is magnified so much on screen that JPEG blocks would be visible."""
_JPEG_QUALITY, _SMALL_JPEG_QUALITY = 78, 92


def compute_saliency_map(frame: Frame) -> np.ndarray:
    """Return the Sobel gradient energy of depth and image as (H, W, 3) uint8 RGB; high is bright.

    Local descriptors are sampled by this energy.
    """
    layers = [frame.depth_m]
    if frame.image is not None:
        layers.append(cv2.cvtColor(render_frame(frame), cv2.COLOR_RGB2GRAY).astype(np.float32))
    energy = np.zeros(frame.shape, np.float32)
    for layer in layers:
        blurred = cv2.GaussianBlur(layer, (5, 5), 0)
        gradient = cv2.magnitude(cv2.Sobel(blurred, -1, 1, 0), cv2.Sobel(blurred, -1, 0, 1))
        energy += gradient / (gradient + np.float32(3 * gradient.mean() + 1e-9))
    levels = cv2.convertScaleAbs(energy, alpha=280 / len(layers))
    return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)


_LAYER_RENDERERS: dict[Layer, Callable[[Frame], np.ndarray]] = {
    "image": render_frame,
    "depth": colourise_depth,
    "saliency": compute_saliency_map,
}


def encode_jpeg(frame: Frame, layer: Layer) -> bytes:
    """Render one layer of `frame` as a JPEG whose longer side is at most `_MAX_SIDE_PX`."""
    step = -(-max(frame.shape) // _MAX_SIDE_PX)
    if step > 1:
        image, coverage = (
            None if array is None else np.ascontiguousarray(array[::step, ::step])
            for array in (frame.image, frame.coverage)
        )
        frame = Frame(frame.depth_m[::step, ::step], image, frame.image_kind, coverage=coverage)
    quality = _SMALL_JPEG_QUALITY if max(frame.shape) < _SMALL_SIDE_PX else _JPEG_QUALITY
    bgr = cv2.cvtColor(_LAYER_RENDERERS[layer](frame), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def compute_outlines(region: Region) -> list[Polyline]:
    """Return a polygon for each connected component of `region`.

    Contours are smoothed, since pixel steps would be visible when magnified, and then simplified
    with the Douglas-Peucker algorithm.
    """
    mask = np.ascontiguousarray(region.mask).view(np.uint8)
    contours, _ = cv2.findContours(
        mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=region.box[:2]
    )
    tolerance_px = max(0.25, max(mask.shape) / 200)
    radius = max(2, max(mask.shape) // 30)
    polygons = []
    for contour in contours:
        padded = contour.take(np.arange(-radius, len(contour) + radius), axis=0, mode="wrap")
        smoothed = cv2.GaussianBlur(padded.astype(np.float32), (1, 2 * radius + 1), 0)
        polygons.append(to_polyline(cv2.approxPolyDP(smoothed[radius:-radius], tolerance_px, True)))
    return polygons


def to_polyline(points_px: np.ndarray) -> Polyline:
    """Convert (N, 2) or (N, 1, 2) pixel coordinates for JSON, to a tenth of a pixel."""
    return [(x, y) for x, y in points_px.reshape(-1, 2).astype(float).round(1).tolist()]


def encode_preview_message(header: BaseSchema, jpeg: bytes = b"") -> bytes:
    """Return the length of `header`'s JSON as a little-endian uint32, that JSON, then `jpeg`."""
    header_json = header.model_dump_json().encode()
    return struct.pack("<I", len(header_json)) + header_json + jpeg
