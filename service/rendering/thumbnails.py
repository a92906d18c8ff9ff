"""JPEG thumbnails of single objects."""

import cv2

from ...drivers import Frame
from ...models.imaging import render_thumbnail

_SIDE_PX = 128
_JPEG_QUALITY = 88


def encode_thumbnail(crop: Frame) -> bytes:
    """Return a JPEG of the image of `crop` or, if it has none, of its depth."""
    bgr = cv2.cvtColor(render_thumbnail(crop, _SIDE_PX), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
