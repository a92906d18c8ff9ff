"""Convert radial distance, which time-of-flight drivers publish, to Z."""

from dataclasses import replace

from ..codecs.depth_encodings import convert_radial_to_z
from ..errors import InputError
from ..frame import Frame
from ..lens import Lens

_SWISSRANGER_SUFFIX = "distance/image_raw16"
_SWISSRANGER_SHAPE = (144, 176)
SWISSRANGER_DEPTH_SCALE = 5.0 / 0xFFFF
"""The 16-bit range spans the unambiguous range: 5 m at the default modulation of 30 MHz."""
SWISSRANGER_SCALE_NOTE = (
    "the SwissRanger's range is taken as 5 m (30 MHz); otherwise give --depth-scale RANGE/65535"
)
_SR4000_LENS = Lens(250.58, 250.58, 87.5, 71.5, (-0.8466, 0.537, 0.0, 0.0))
_SR4000_LENS_NOTE = "the intrinsics are those of a typical SR4000 with the standard lens"


def is_swissranger_topic(base_topic: str) -> bool:
    return base_topic.endswith(_SWISSRANGER_SUFFIX)


def convert_radial_frame(frame: Frame, base_topic: str) -> Frame:
    """Return `frame`, whose `depth_m` is the distance along each pixel's ray, with Z instead."""
    lens, notes = frame.lens, (f"{base_topic} is taken as radial distance and converted to Z",)
    if lens is None and is_swissranger_topic(base_topic) and frame.shape == _SWISSRANGER_SHAPE:
        lens, notes = _SR4000_LENS, (*notes, _SR4000_LENS_NOTE)
    if lens is None or not lens.has_centre:
        raise InputError(
            f"{base_topic} holds radial distance, and converting it to Z needs intrinsics: "
            "provide its CameraInfo or a PointCloud2 topic, or give --fx, --cx and --cy"
        )
    depth_m = convert_radial_to_z(frame.depth_m, lens)
    assumed = (*frame.assumed, *notes)
    return replace(frame, depth_m=depth_m, depth_scale=None, lens=lens, assumed=assumed)
