"""Which pixels of a frame are one object."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..drivers import Box


@dataclass(frozen=True, eq=False)
class Region:
    """An object's tight box in its frame, and a bool mask of the box's size."""

    box: Box
    mask: np.ndarray
    objectness: float = 1.0
    """From 0 to 1: the confidence that the mask is one whole object. 1 for a given mask."""

    @classmethod
    def from_mask(cls, mask: np.ndarray, left: int = 0, top: int = 0) -> "Region":
        """Trim a bool mask, not empty, whose corner lies at `left`, `top` in the frame."""
        x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
        box = (left + x, top + y, left + x + width, top + y + height)
        return cls(box, mask[y : y + height, x : x + width])

    @classmethod
    def whole(cls, box: Box) -> "Region":
        return cls(box, np.ones((box[3] - box[1], box[2] - box[0]), bool))

    @property
    def window(self) -> tuple[slice, slice]:
        """The box as an index into the frame's arrays."""
        left, top, right, bottom = self.box
        return slice(top, bottom), slice(left, right)

    def full_mask(self, shape: tuple[int, int]) -> np.ndarray:
        mask = np.zeros(shape, bool)
        mask[self.window] = self.mask
        return mask

    @cached_property
    def area(self) -> int:
        """The number of pixels in the mask."""
        return int(np.count_nonzero(self.mask))

    def crop_mask(self, box: Box) -> np.ndarray:
        """Return the mask over another `box` of the same frame."""
        cropped = np.zeros((box[3] - box[1], box[2] - box[0]), bool)
        if common := _intersect_boxes(self.box, box):
            cropped[_to_window(common, box)] = self.mask[_to_window(common, self.box)]
        return cropped

    def count_overlap(self, other: "Region") -> int:
        """Return the number of pixels that are in both regions."""
        if not (common := _intersect_boxes(self.box, other.box)):
            return 0
        own, others = (region.mask[_to_window(common, region.box)] for region in (self, other))
        return int(np.count_nonzero(own & others))

    def compute_iou(self, other: "Region") -> float:
        overlap = self.count_overlap(other)
        return overlap / (self.area + other.area - overlap)

    def unite(self, other: "Region") -> "Region":
        """Return the union, with the lower objectness of the two."""
        left, top = (min(self.box[index], other.box[index]) for index in (0, 1))
        right, bottom = (max(self.box[index], other.box[index]) for index in (2, 3))
        box = left, top, right, bottom
        mask = self.crop_mask(box) | other.crop_mask(box)
        return Region(box, mask, min(self.objectness, other.objectness))


def compute_box_iou(first: Box, second: Box) -> float:
    if not (common := _intersect_boxes(first, second)):
        return 0.0
    overlap, first_area, second_area = (
        (right - left) * (bottom - top) for left, top, right, bottom in (common, first, second)
    )
    return overlap / (first_area + second_area - overlap)


def _intersect_boxes(first: Box, second: Box) -> Box | None:
    left, top = max(first[0], second[0]), max(first[1], second[1])
    right, bottom = min(first[2], second[2]), min(first[3], second[3])
    return (left, top, right, bottom) if left < right and top < bottom else None


def _to_window(box: Box, outer: Box) -> tuple[slice, slice]:
    return slice(box[1] - outer[1], box[3] - outer[1]), slice(box[0] - outer[0], box[2] - outer[0])
