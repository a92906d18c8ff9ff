"""The pixels of a ROS Image or CompressedImage message."""

import struct

import cv2
import numpy as np

from ..codecs import frame_decoder
from ..codecs.image_size import check_size
from ..errors import InputError
from .messages import Message

# Per encoding: the dtype, the channel count and OpenCV's conversion to RGB.
_ENCODINGS: dict[str, tuple[str, int, int | None]] = {
    "16uc1": ("u2", 1, None),
    "mono16": ("u2", 1, None),
    "32fc1": ("f4", 1, None),
    "8uc1": ("u1", 1, None),
    "mono8": ("u1", 1, None),
    "rgb8": ("u1", 3, None),
    "bgr8": ("u1", 3, cv2.COLOR_BGR2RGB),
    "8uc3": ("u1", 3, cv2.COLOR_BGR2RGB),
    "rgba8": ("u1", 4, cv2.COLOR_RGBA2RGB),
    "bgra8": ("u1", 4, cv2.COLOR_BGRA2RGB),
    "uyvy": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
    "yuv422_yuy2": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
    "bayer_rggb8": ("u1", 1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr8": ("u1", 1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg8": ("u1", 1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg8": ("u1", 1, cv2.COLOR_BayerGRBG2RGB),
}
_DEPTH_HEADER = struct.Struct("<iff")


def decode_image_message(message: Message) -> np.ndarray:
    """Return uint8 RGB, or one uint8, uint16 or float32 value a pixel."""
    if hasattr(message, "encoding"):
        return _decode_raw(message)
    description = message.format.lower()
    if "compresseddepth" in description:
        return _decode_compressed_depth(message.data.tobytes(), description)
    decoded = frame_decoder.decode_image(message.data.tobytes(), "a compressed image")
    # Old publishers passed RGB to an encoder that expects BGR, and state that in `format`.
    is_swapped = "compressed rgb" in description and decoded.ndim == 3
    return cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB) if is_swapped else decoded


def _decode_raw(message: Message) -> np.ndarray:
    if message.encoding.lower() not in _ENCODINGS:
        raise InputError(f"the image encoding {message.encoding!r} is not supported")
    value_type, channels, to_rgb = _ENCODINGS[message.encoding.lower()]
    dtype = np.dtype((">" if message.is_bigendian else "<") + value_type)
    width, height, step = message.width, message.height, message.step
    check_size(width, height, "an image")
    row_bytes = width * channels * dtype.itemsize
    if step < row_bytes or len(message.data) < step * height:
        raise InputError(f"a {width}x{height} image with step {step} has {len(message.data)} bytes")
    rows = message.data[: step * height].reshape(height, step)[:, :row_bytes]
    values = rows.view(dtype).astype(value_type, order="C")
    values = values.reshape(height, width, channels) if channels > 1 else values
    return values if to_rgb is None else cv2.cvtColor(values, to_rgb)


def _decode_compressed_depth(data: bytes, description: str) -> np.ndarray:
    if len(data) < _DEPTH_HEADER.size:
        raise InputError("a compressedDepth image is truncated")
    payload = data[_DEPTH_HEADER.size :]
    if description.endswith("rvl"):
        from ..codecs import rvl  # Loads Numba.

        stored = rvl.decode(payload)
    else:
        stored = frame_decoder.decode_depth(payload, "a compressedDepth image")
    if not description.startswith("32fc1"):
        return stored
    _, gain, offset = _DEPTH_HEADER.unpack_from(data)  # Metres are stored as quantised inverses.
    with np.errstate(all="ignore"):
        return np.where(stored > 0, gain / (stored.astype(np.float32) - offset), np.float32(0))
