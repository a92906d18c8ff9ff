"""Pair the images of one stream with the depth frames of another."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

MAX_GAP_S = 0.05
NO_IMAGE_IN_TIME = f"the image is left out where none was taken within {MAX_GAP_S:g} s of depth"

_Depth = TypeVar("_Depth")
_Image = TypeVar("_Image")


def pair_by_timestamp(
    depths: Iterable[tuple[float, _Depth]], images: Iterable[tuple[float, _Image]]
) -> Iterator[tuple[float, _Depth, _Image | None]]:
    """Yield each time and depth with the nearest image, or None. Both come in order of time."""
    images = iter(images)
    image, next_image = next(images, None), next(images, None)
    for time_s, depth in depths:
        while image and next_image:
            # Skip a timestamp that decreases, or it would block every later image.
            if next_image[0] > image[0] and abs(next_image[0] - time_s) > abs(image[0] - time_s):
                break
            image, next_image = next_image, next(images, None)
        yield time_s, depth, image[1] if image and abs(image[0] - time_s) <= MAX_GAP_S else None
