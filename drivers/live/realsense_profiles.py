"""Select a RealSense's stream profiles, and read their calibration."""

from contextlib import suppress
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..calibration.registration import ImageCameraCalibration
from ..errors import InputError
from ..lens import Lens

# Per pixel format, in order of preference: a pixel's shape, its dtype and the conversion to RGB.
PIXEL_FORMATS = {
    "z16": ((), np.uint16, None),
    "rgb8": ((3,), np.uint8, None),
    "bgr8": ((3,), np.uint8, cv2.COLOR_BGR2RGB),
    "rgba8": ((4,), np.uint8, cv2.COLOR_RGBA2RGB),
    "bgra8": ((4,), np.uint8, cv2.COLOR_BGRA2RGB),
    "yuyv": ((2,), np.uint8, cv2.COLOR_YUV2RGB_YUYV),
    "uyvy": ((2,), np.uint8, cv2.COLOR_YUV2RGB_UYVY),
    "y8": ((), np.uint8, None),
    "y16": ((), np.uint16, None),
}
_IMAGE_STREAMS = {
    "auto": ("color", "infrared"),
    "colour": ("color",),
    "infrared": ("infrared",),
    "none": (),
}
_DEFAULT_MODE = (640, 480, 30)
_LEFT_IMAGER_INDEX = 1


class SensorProfile(NamedTuple):
    sensor_index: int
    profile: Any
    """The SDK's `video_stream_profile`."""


def select_profiles(
    device: Any, size: str | None, fps: int | None, image: str
) -> tuple[SensorProfile, SensorProfile | None]:
    """Return the profiles of depth and of the image, if any, for the driver's settings."""
    available = list_profiles(device, "depth")
    matching = [
        entry
        for entry in available
        if size in (None, _format_size(entry.profile)) and fps in (None, entry.profile.fps())
    ]
    if not matching:
        modes = sorted({f"{_format_size(profile)} at {profile.fps()}" for _, profile in available})
        raise InputError(f"no such depth mode; there is {', '.join(modes) or 'no depth stream'}")
    depth = min(matching, key=lambda entry: _rank_profile(entry.profile, *_DEFAULT_MODE))
    depth_mode = (depth.profile.width(), depth.profile.height(), depth.profile.fps())
    for stream in _IMAGE_STREAMS[image]:
        if images := list_profiles(device, stream):
            return depth, min(images, key=lambda entry: _rank_profile(entry.profile, *depth_mode))
    if image in ("colour", "infrared"):
        raise InputError(f"there is no {image} stream; try image=auto")
    return depth, None


def list_profiles(device: Any, stream: str) -> list[SensorProfile]:
    return [
        SensorProfile(sensor_index, profile.as_video_stream_profile())
        for sensor_index, sensor in enumerate(device.query_sensors())
        for profile in sensor.get_stream_profiles()
        if profile.stream_type().name == stream and profile.format().name in PIXEL_FORMATS
    ]


def read_lens(profile: Any) -> Lens | None:
    """Return the intrinsics; None if they are absent or their distortion model is unsupported."""
    with suppress(InputError, RuntimeError):  # Not stored, or all zeros.
        intrinsics = profile.get_intrinsics()
        # At these cameras' coefficients the SDK's three Brown-Conrady variants agree with OpenCV's.
        is_distorted = any(intrinsics.coeffs) and intrinsics.model.name != "none"
        if not is_distorted or "brown_conrady" in intrinsics.model.name:
            distortion = tuple(intrinsics.coeffs) if is_distorted else ()
            return Lens(intrinsics.fx, intrinsics.fy, intrinsics.ppx, intrinsics.ppy, distortion)
    return None


def read_image_calibration(depth: Any, image: Any) -> ImageCameraCalibration | None:
    """Return the calibration of the `image` profile; None if it is on `depth`'s pixel grid."""
    lens, depth_lens, extrinsics = (
        read_lens(image),
        read_lens(depth),
        depth.get_extrinsics_to(image),
    )
    if lens is None or depth_lens is None:
        raise InputError("there are no intrinsics")
    has_same_size = _format_size(image) == _format_size(depth)
    if lens == depth_lens and has_same_size and not any(extrinsics.translation):
        return None
    column_major = np.reshape(extrinsics.rotation, (3, 3))
    return ImageCameraCalibration(lens, column_major.T, np.array(extrinsics.translation))


def _rank_profile(profile: Any, width: int, height: int, fps: int) -> tuple[int, ...]:
    """Return a sort key, lowest for the profile that best matches the given mode."""
    pixel_format = profile.format().name
    is_infrared = profile.stream_type().name == "infrared"
    return (
        # Only Y8 from the left imager is on depth's pixel grid. Infrared index 0 is a colour
        # stream on a D415 or D455, and Y16 is an unrectified calibration format.
        is_infrared and pixel_format != "y8",
        is_infrared and profile.stream_index() != _LEFT_IMAGER_INDEX,
        abs(profile.fps() - fps),
        abs(profile.width() - width) + abs(profile.height() - height),
        profile.stream_index(),
        list(PIXEL_FORMATS).index(pixel_format),
    )


def _format_size(profile: Any) -> str:
    return f"{profile.width()}x{profile.height()}"
