"""RVL, the run-length and variable-length depth code of Wilson (2017), as ROS stores it."""

import struct

import numpy as np

from ..errors import InputError
from ..jit import jit_kernel
from .image_size import check_size


def decode(data: bytes) -> np.ndarray:
    """Return uint16 (H, W) from uint32 columns, uint32 rows and the coded words."""
    if len(data) < 8:
        raise InputError("the RVL image is truncated")
    width, height = struct.unpack_from("<II", data)
    check_size(width, height, "the RVL image")
    words = np.frombuffer(data, "<u4", (len(data) - 8) // 4, 8).astype(np.uint32)
    pixels = np.zeros(width * height, np.uint16)
    if not _decode_runs(words, pixels):
        raise InputError("the RVL image is truncated or damaged")
    return pixels.reshape(height, width)


@jit_kernel
def _decode_runs(words: np.ndarray, pixels: np.ndarray) -> bool:
    """Decode runs of: a zero count, a value count, and that many zigzag-coded deltas."""
    pixel_count = remaining_count = previous = number = shift = 0
    expects_zero_count = True
    for index in range(8 * len(words)):
        nibble = (np.int64(words[index >> 3]) >> (28 - 4 * (index & 7))) & 15
        number |= (nibble & 7) << shift
        shift += 3
        if nibble & 8:
            if shift > 30:
                return False
            continue
        if remaining_count:
            previous += (number >> 1) ^ -(number & 1)
            pixels[pixel_count] = previous & 0xFFFF
            pixel_count += 1
            remaining_count -= 1
        elif number > len(pixels) - pixel_count:
            return False
        elif expects_zero_count:
            pixel_count, expects_zero_count = pixel_count + number, False
        else:
            remaining_count, expects_zero_count = number, True
        if pixel_count == len(pixels):
            return True
        number = shift = 0
    return False
