"""The limit on an image's size, which every decoder checks before it allocates memory."""

from ..errors import InputError, TooLargeError
from ..frame import MAX_PIXELS


def check_size(width: int, height: int, input_name: str, max_pixels: int = MAX_PIXELS) -> None:
    """Raise unless a header's `width` and `height` are usable. `input_name` names the file."""
    if width < 1 or height < 1:
        raise InputError(f"{input_name} is {width}x{height}: it has no pixels")
    if width * height > max_pixels:
        raise TooLargeError(f"{input_name} is {width}x{height}; the limit is {max_pixels:,} pixels")
