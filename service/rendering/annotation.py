"""Frames annotated with their objects."""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from ...drivers import Frame
from ...models import Recognition
from ...models.imaging import render_frame

if TYPE_CHECKING:
    from ...models.pose.projection import PoseDrawing

Colour = tuple[int, int, int]

_MIN_SIDE_PX = 640
"""Smaller frames are upscaled by an integer factor, so that the tags are legible."""
_MAX_UPSCALE = 8
_FONT_SIZE_PX = 14
_AXIS_COLOURS = ((255, 70, 70), (70, 230, 70), (80, 140, 255))
"""x, y and z are red, green and blue, as in RViz."""
_MODEL_OUTLINE_COLOUR = (255, 255, 255)
_UNKNOWN_COLOUR = (225, 225, 225)
_PALETTE = (
    (86, 180, 233),
    (240, 228, 66),
    (60, 210, 160),
    (255, 170, 50),
    (235, 150, 200),
    (255, 125, 105),
    (175, 160, 255),
    (165, 220, 90),
)


def draw_annotations(
    frame: Frame, recognitions: Sequence[Recognition], tracks: Sequence[int] | None = None
) -> np.ndarray:
    """Return a uint8 RGB image with each object's outline, label, and any pose and track id."""
    scale = min(-(-_MIN_SIDE_PX // max(frame.shape)), _MAX_UPSCALE)
    canvas = cv2.resize(
        render_frame(frame), None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR
    )
    origins = [(scale * r.box[0], scale * r.box[1]) for r in recognitions]
    for recognition, origin in zip(recognitions, origins, strict=True):
        mask = recognition.region.mask.view(np.uint8).repeat(scale, 0).repeat(scale, 1)
        outlines, _ = cv2.findContours(
            mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=origin
        )
        cv2.polylines(canvas, outlines, True, _get_colour(recognition.label), 2, cv2.LINE_AA)
    for recognition in recognitions:
        if drawing := project_object_pose(frame, recognition):
            _draw_pose(canvas, drawing, scale)
    for index, recognition in enumerate(recognitions):
        label = recognition.label
        text = "unknown" if label is None else f"{label} {recognition.confidence:.0%}"
        text = f"#{tracks[index]} {text}" if tracks else text
        _draw_tag(canvas, text, *origins[index], _get_colour(label))
    return canvas


def project_object_pose(frame: Frame, recognition: Recognition) -> "PoseDrawing | None":
    """Return the axes and silhouette of the posed model in `frame`; None without a pose."""
    if recognition.pose is None or frame.lens is None:
        return None
    from ...models.pose.projection import project_pose

    return project_pose(recognition.pose, frame.lens)


def _draw_pose(canvas: np.ndarray, drawing: "PoseDrawing", scale: int) -> None:
    def to_canvas(points_px: np.ndarray) -> np.ndarray:
        return np.rint((points_px + 0.5) * scale - 0.5).astype(np.int32)

    outlines = [to_canvas(outline) for outline in drawing.outlines]
    cv2.polylines(canvas, outlines, True, _MODEL_OUTLINE_COLOUR, 1, cv2.LINE_AA)
    origin, *tips = to_canvas(drawing.axes).tolist()
    for tip, colour in zip(tips, _AXIS_COLOURS, strict=True):
        cv2.line(canvas, origin, tip, colour, 2, cv2.LINE_AA)


def _get_colour(label: str | None) -> Colour:
    if label is None:
        return _UNKNOWN_COLOUR
    return _PALETTE[zlib.crc32(label.encode()) % len(_PALETTE)]


def _draw_tag(canvas: np.ndarray, text: str, x: int, y: int, colour: Colour) -> None:
    """Draw `text` on a filled rectangle above pixel (`x`, `y`), clamped to the canvas."""
    font = cv2.FontFace("sans")
    width = cv2.getTextSize((0, 0), text, (0, 0), font, _FONT_SIZE_PX)[2] + 8
    height = _FONT_SIZE_PX + 6
    x, y = max(min(x, canvas.shape[1] - width), 0), max(y, height)
    cv2.rectangle(canvas, (x, y - height), (x + width, y - 1), colour, cv2.FILLED)
    cv2.putText(canvas, text, (x + 4, y - 5), (0, 0, 0), font, _FONT_SIZE_PX)
