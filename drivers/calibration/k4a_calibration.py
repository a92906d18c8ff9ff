"""The factory calibration of an Azure Kinect or Orbbec Femto, for the mode in use.

The JSON is in fractions of the whole sensor. A mode scales the sensor, then crops it.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..lens import Lens
from ..validation import parse_json_object
from .calibration_file import CalibrationFile, Extrinsics, Intrinsics, Size
from .registration import ImageCameraCalibration


class _Mode(NamedTuple):
    scaled_width: float
    scaled_height: float
    crop_x: float = 0
    crop_y: float = 0


_LOCATION_PREFIX = "CALIBRATION_CameraLocation"

# Each depth mode has an image size of its own, so width and height name it.
_DEPTH_MODES = {
    (320, 288): _Mode(512, 512, 96, 90),
    (640, 576): _Mode(1024, 1024, 192, 180),
    (512, 512): _Mode(512, 512),
    (1024, 1024): _Mode(1024, 1024),
}


@dataclass(frozen=True)
class Calibration:
    depth_lens: Lens
    colour: ImageCameraCalibration | None


def parse_k4a_calibration(
    data: bytes, depth_size: tuple[int, int], colour_size: tuple[int, int] | None = None
) -> Calibration:
    """Return the lenses for images of the given width and height, from the device's JSON."""
    if depth_size not in _DEPTH_MODES:
        raise InputError(f"{depth_size[0]}x{depth_size[1]} is not the size of a k4a depth mode")
    fields = parse_json_object(data.rstrip(b"\0"), "the k4a calibration")
    try:
        cameras = fields["CalibrationInformation"]["Cameras"]
        by_location = {
            camera["Location"].removeprefix(_LOCATION_PREFIX): camera for camera in cameras
        }
        depth_lens = _build_lens(by_location["D0"], _DEPTH_MODES[depth_size])
        if colour_size is None or "PV0" not in by_location:
            return Calibration(depth_lens, None)
        width, height = colour_size
        # The colour sensor is 4:3; the 16:9 modes lose a band at the top and the bottom.
        lens = _build_lens(
            by_location["PV0"], _Mode(width, 0.75 * width, 0, (0.75 * width - height) / 2)
        )
        pose = by_location["PV0"]["Rt"]
        rotation = np.array(pose["Rotation"], float).reshape(3, 3)
        return Calibration(
            depth_lens, ImageCameraCalibration(lens, rotation, np.array(pose["Translation"], float))
        )
    except InputError:
        raise
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"the k4a calibration is incomplete or malformed: {error!r}") from None


def select_k4a_modes(file: CalibrationFile, size: Size, image_size: Size | None) -> CalibrationFile:
    """Return `file` with the lenses of its `k4a_json`, if any, for exported depth and colour.

    Depth whose `size` is not that of a depth mode was transformed to the colour camera.
    """
    if not file.k4a_json:
        return file
    is_native = size in _DEPTH_MODES
    colour_size = image_size if is_native else size
    if is_native and image_size == size:  # Infrared, or colour that was transformed to depth.
        colour_size = None
    cameras = parse_k4a_calibration(file.k4a_json, size if is_native else (1024, 1024), colour_size)
    intrinsics = [Intrinsics(file.name, cameras.depth_lens, "depth", size)] if is_native else []
    if not (colour := cameras.colour):
        return replace(file, intrinsics=intrinsics)
    return replace(
        file,
        intrinsics=[*intrinsics, Intrinsics(file.name, colour.lens, "colour", colour_size)],
        extrinsics=[Extrinsics(file.name, colour.rotation, colour.translation_m)],
    )


def _build_lens(camera: dict[str, Any], mode: _Mode) -> Lens:
    intrinsics = camera["Intrinsics"]
    cx, cy, fx, fy, *radial, _, _, p2, p1 = map(float, intrinsics["ModelParameters"][:14])
    k1, k2, k3, k4, k5, k6 = radial
    return Lens(
        fx * mode.scaled_width,
        fy * mode.scaled_height,
        cx * mode.scaled_width - mode.crop_x - 0.5,
        cy * mode.scaled_height - mode.crop_y - 0.5,
        (k1, k2, p1, p2, k3, k4, k5, k6),
    )
