"""What a calibration file states, whichever program wrote it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ..codecs.image_decoder import RawLayout
from ..lens import Lens

CameraRole = Literal["depth", "colour"] | None
Size = tuple[int, int]
"""Width and height in pixels."""


class Intrinsics(NamedTuple):
    """A lens as a file states it, not yet scaled to an image."""

    origin: str
    """The file, and the key if the file has several, for messages."""
    lens: Lens
    role: CameraRole = None
    size: Size | None = None
    rectified_lens: Lens | None = None
    """From ROS's projection matrix, for images that are named as rectified."""
    may_be_cropped: bool = False
    """Whether the format describes crops, so that the principal point implies no resolution."""


class Extrinsics(NamedTuple):
    """`rotation @ point + translation_m` transforms from the depth to the colour camera."""

    origin: str
    rotation: np.ndarray
    translation_m: np.ndarray


class StatedScale(NamedTuple):
    """A depth unit as a file states it."""

    origin: str
    value: float
    may_be_millimetres: bool = False
    """Whether `value` is millimetres per unit, as in BOP, unless depth is floats in metres."""


@dataclass
class CalibrationFile:
    """The contents of one file, or of one frame's row in a table."""

    name: str
    intrinsics: list[Intrinsics] = field(default_factory=list)
    extrinsics: list[Extrinsics] = field(default_factory=list)
    scales: list[StatedScale] = field(default_factory=list)
    centre_px: tuple[float, float] | None = None
    """A principal point without a focal length, which an option may complete."""
    depth_encoding: str | None = None
    image_kind: str | None = None
    raw_layouts: dict[CameraRole, RawLayout] = field(default_factory=dict)
    k4a_json: bytes | None = None
    """An Azure Kinect's factory calibration, whose lenses depend on the sizes of the images."""
    notes: list[str] = field(default_factory=list)
    """What was read but is not used, for `Frame.assumed`."""

    @property
    def is_empty(self) -> bool:
        stated = (self.intrinsics, self.extrinsics, self.scales, self.centre_px, self.raw_layouts)
        return not any((*stated, self.depth_encoding, self.image_kind, self.k4a_json))
