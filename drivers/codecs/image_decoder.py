"""Decode the bytes of one image file to an array, checking its size before it is decoded."""

import io
import re
import threading
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from ..errors import InputError, TooLargeError
from ..frame import MAX_PIXELS
from . import numpy_files, tiff
from .image_size import check_size

__all__ = ["RawLayout", "check_size", "decode", "encode_png", "read_file", "warm_up"]

JPEG_MAGIC = b"\xff\xd8\xff"
_JPEG_END_MARKER = b"\xff\xd9"
_PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
EXR_MAGIC = b"\x76\x2f\x31\x01"
_PFM_HEADER = re.compile(rb"P([Ff])\s+(\d{1,9})\s+(\d{1,9})\s+(-?)[\d.e+-]{1,30}\r?\s")
_MAX_FILE_BYTES = 10 * MAX_PIXELS  # Enough for float64.
_PILLOW_FORMATS = ("PNG", "JPEG", "PPM", "WEBP", "BMP")
# librealsense's pixel formats: the type of a value, and the channels in RGB order.
_RAW_FORMATS = {
    "Z16": ("<u2", [0]),
    "Y16": ("<u2", [0]),
    "Y8": ("<u1", [0]),
    "RGB8": ("<u1", [0, 1, 2]),
    "BGR8": ("<u1", [2, 1, 0]),
    "RGBA8": ("<u1", [0, 1, 2, 3]),
    "BGRA8": ("<u1", [2, 1, 0, 3]),
}
_opencv_log_lock = threading.Lock()


class RawLayout(NamedTuple):
    """How to read a file of pixels that has no header."""

    width: int
    height: int
    pixel_format: str


def decode(
    data: bytes,
    input_name: str,
    max_pixels: int = MAX_PIXELS,
    role: str = "colour",
    raw_layout: RawLayout | None = None,
) -> np.ndarray:
    """Return the stored values: (H, W), or (H, W, C) as grey and alpha, RGB or RGBA.

    Without `raw_layout`, the content determines the format. `input_name` names the file in errors.
    `role` (depth, colour or mask) selects among the images of an `.npz` or EXR file.
    """
    if not data:
        raise InputError(f"{input_name} is empty")
    try:
        if raw_layout:
            pixels = _decode_raw(data, input_name, max_pixels, raw_layout)
        else:
            pixels = _decode_by_content(data, input_name, max_pixels, role)
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise TooLargeError(f"{input_name} is past the limit of {max_pixels:,} pixels") from None
    except Exception as error:  # The decoders raise a dozen unrelated types for invalid bytes.
        if isinstance(error, Image.UnidentifiedImageError) and not data.startswith(
            (_PNG_MAGIC, JPEG_MAGIC)
        ):
            raise InputError(
                f"{input_name} is not a PNG, PGM, TIFF, JPEG, EXR, PFM, .npy or .npz file"
            ) from None
        raise InputError(f"{input_name} is truncated or damaged") from error
    return pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] == 1 else pixels


def warm_up() -> None:
    """Compile the decoder now, so that the first frame does not wait for it."""
    decode(encode_png(np.zeros((1, 1), np.uint16)), "a test image")


def read_file(path: Path) -> bytes:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise TooLargeError(f"{path} is larger than one image may be: {_MAX_FILE_BYTES:,} bytes")
    return path.read_bytes()


def encode_png(pixels: np.ndarray) -> bytes:
    """Return a PNG of uint8 RGB, or of one uint8 or uint16 value a pixel."""
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".png", pixels)[1].tobytes()


def _decode_by_content(data: bytes, input_name: str, max_pixels: int, role: str) -> np.ndarray:
    if data.startswith(_PNG_MAGIC):
        from . import png  # Loads Numba, which a process that only passes raw frames does not need.

        if size := png.read_size(data):
            check_size(*size, input_name, max_pixels)
            return png.decode(data)
    if data.startswith(numpy_files.NPY_MAGIC):
        return numpy_files.decode_npy(io.BytesIO(data), input_name, max_pixels)
    if data.startswith(numpy_files.NPZ_MAGIC):
        return numpy_files.decode_npz(data, input_name, max_pixels, role)
    if data.startswith(tiff.MAGICS):
        data, is_half_float = tiff.prepare_for_decoding(data, input_name, max_pixels)
        pixels = _decode_with_opencv(data)
        return pixels.view(np.float16) if is_half_float else pixels
    if data.startswith(EXR_MAGIC):
        from . import exr

        return exr.decode(data, input_name, max_pixels, role)
    if header := _PFM_HEADER.match(data):
        return _decode_pfm(data, header, input_name, max_pixels)
    return _decode_with_pillow(data, input_name, max_pixels)


def _decode_with_pillow(data: bytes, input_name: str, max_pixels: int) -> np.ndarray:
    image = Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)
    check_size(*image.size, input_name, max_pixels)
    if image.format == "PPM":  # Pillow would stretch the values to fill their 16 bits.
        return _decode_with_opencv(data)
    if image.format == "PNG":
        image.verify()  # Decoding alone skips the checksums.
        if data[24] == 16 and image.mode.startswith("RGB"):  # Pillow would keep only 8 bits.
            return _decode_with_opencv(data)
        image = Image.open(io.BytesIO(data), formats=["PNG"])
    if image.format == "JPEG" and image.mode == "RGB" and data.endswith(_JPEG_END_MARKER):
        # The same pixels without Pillow's two copies. OpenCV would not notice a truncated file.
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
        if (pixels := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is not None:
            return pixels
    if (
        image.format == "JPEG"
        and data.endswith(bytes(16))
        and not data.rstrip(b"\0").endswith(_JPEG_END_MARKER)
    ):
        raise ValueError("no end marker")  # Zeros left by an unfinished copy decode as pixels.
    if image.mode == "1":
        image = image.convert("L")
    elif image.mode in ("P", "PA", "CMYK"):
        image = image.convert("RGBA")
    return np.array(image)


def _decode_with_opencv(data: bytes) -> np.ndarray:
    """Decode without OpenCV's log lines, and leave its log level as the host program set it."""
    opencv_log = cv2.utils.logging  # pyright: ignore[reportAttributeAccessIssue]
    with _opencv_log_lock:
        previous_level = opencv_log.setLogLevel(opencv_log.LOG_LEVEL_SILENT)
        try:
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        finally:
            opencv_log.setLogLevel(previous_level)
    if pixels is None:
        raise ValueError("OpenCV could not decode it")
    if pixels.ndim == 3 and pixels.shape[2] >= 3:
        pixels[..., [0, 2]] = pixels[..., [2, 0]]
    return pixels


def _decode_pfm(
    data: bytes, header: re.Match[bytes], input_name: str, max_pixels: int
) -> np.ndarray:
    """Decode a portable float map: rows run upwards, and a negative scale means little-endian.

    OpenCV would divide by the scale's magnitude, which data sets fill in arbitrarily.
    """
    width, height = int(header[2]), int(header[3])
    check_size(width, height, input_name, max_pixels)
    values = np.frombuffer(data[header.end() :], "<f4" if header[4] else ">f4")
    return values.reshape(height, width, 3 if header[1] == b"F" else 1)[::-1].astype(np.float32)


def _decode_raw(data: bytes, input_name: str, max_pixels: int, layout: RawLayout) -> np.ndarray:
    width, height, pixel_format = layout
    check_size(width, height, input_name, max_pixels)
    if pixel_format not in _RAW_FORMATS:
        raise InputError(
            f"{input_name} has the pixel format {pixel_format!r}; "
            f"expected {', '.join(_RAW_FORMATS)}"
        )
    value_type, channels = _RAW_FORMATS[pixel_format]
    expected_bytes = width * height * len(channels) * np.dtype(value_type).itemsize
    if len(data) != expected_bytes:
        raise InputError(
            f"{input_name} has {len(data):,} bytes, but its metadata states {width}x{height} "
            f"{pixel_format}, which needs {expected_bytes:,}"
        )
    return np.frombuffer(data, value_type).reshape(height, width, -1).take(channels, axis=2)
