"""Scenes with instance annotations, as the BOP and COCO readers return them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np

from ..frame import Box, Frame


class AnnotatedPose(NamedTuple):
    """`rotation @ point + translation_m` transforms a mesh point, in metres, to the camera."""

    rotation: np.ndarray
    translation_m: np.ndarray


class MeshFile(NamedTuple):
    """The mesh of a class. `unit_m` is the length of one of the file's units."""

    path: Path
    unit_m: float
    diameter_m: float | None = None


@dataclass(frozen=True, eq=False)
class Annotation:
    """What a data set states about one object, without its pixels."""

    label: str
    category_id: int
    visible_fraction: float = 1.0
    """The fraction of the object's silhouette that is visible; 1 where it is not stated."""
    is_crowd: bool = False
    """Whether the annotation covers several objects."""
    pose: AnnotatedPose | None = None


@dataclass(frozen=True, eq=False)
class Instance:
    """An annotated object on the depth pixel grid."""

    annotation: Annotation
    mask: np.ndarray | None
    """The visible pixels, bool (H, W); None where only a box is annotated."""
    box: Box

    def apply(self, frame: Frame) -> Frame:
        """Return `frame` with this instance's mask or, without one, its box."""
        return replace(frame, mask=self.mask, box=self.box if self.mask is None else None)


@dataclass(frozen=True, eq=False)
class AnnotatedScene:
    """One frame and its annotations. Nothing is decoded until `load` is called."""

    name: str
    """The depth file's path within the data set."""
    group: str
    """Shared by frames of one physical scene, which cross-validation holds out together."""
    image_id: int | str
    annotations: tuple[Annotation, ...]
    load: Callable[[], tuple[Frame, list[Instance]]] = field(repr=False)
    """Decode the frame, and an instance for each annotation that has a visible pixel."""
    scene_id: int | None = None
    """BOP's scene number."""
    image_size: tuple[int, int] | None = None
    """The width and height that a COCO file's coordinates refer to."""


@dataclass(frozen=True, eq=False)
class AnnotatedDataset:
    """A BOP split or a COCO file."""

    kind: Literal["bop", "coco"]
    scenes: list[AnnotatedScene]
    category_ids: dict[str, int]
    """The id of each label, including those that no scene shows."""
    list_files: Callable[[], list[Path]] = field(repr=False)
    """List every file that the data set consists of."""
    meshes: dict[str, MeshFile] = field(default_factory=dict)
    """By label, for the classes that the scenes show."""


class AnnotatedPixels(NamedTuple):
    """An annotation's pixels, bool (H, W), and whether they are only a filled box."""

    mask: np.ndarray
    is_box: bool


def fill_box(xywh: Iterable[float], size: tuple[int, int]) -> AnnotatedPixels:
    """Rasterise a box (left, top, width, height) on an image of `size` (width, height)."""
    left, top, width, height = xywh
    columns = np.clip(np.rint([left, left + width]), 0, size[0]).astype(int)
    rows = np.clip(np.rint([top, top + height]), 0, size[1]).astype(int)
    mask = np.zeros(size[::-1], bool)
    mask[slice(*rows), slice(*columns)] = True
    return AnnotatedPixels(mask, is_box=True)


def build_instance(annotation: Annotation, mask: np.ndarray, is_box: bool) -> Instance | None:
    """Return the instance that `mask`, bool (H, W) on the depth grid, covers; None if empty."""
    left, top, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    if not width:
        return None
    return Instance(annotation, None if is_box else mask, (left, top, left + width, top + height))
