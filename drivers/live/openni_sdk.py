"""Bindings for the subset of OpenNI2's C interface that reads depth and colour."""

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import POINTER, byref, c_char, c_char_p, c_float, c_int, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError, UnavailableError
from ..lens import Lens
from . import native

_LIBRARY_NAMES = ("libOpenNI2.so.0", "libOpenNI2.so", "libOpenNI2.dylib", "OpenNI2.dll")
_INSTALL_HINT = (
    "install OpenNI2 (apt install libopenni2-0), or name Orbbec's build with ?library=PATH"
)
_API_VERSION = 2002
_COLOUR, _DEPTH = 2, 3
_METRES_PER_UNIT = {100: 0.001, 101: 0.0001}  # By pixel format.
_RGB888 = 200
_SERIAL, _REGISTRATION, _SPEED, _REPEAT = 3, 5, 100, 101  # Properties of a device.
_FOV_X, _FOV_Y, _MODE, _MIRRORED, _FRAME_COUNT = 1, 2, 3, 7, 8  # Properties of a stream.
_DEPTH_TO_COLOUR = 1
_MANUAL_SPEED = -1.0  # At this speed, playback advances only when a frame is read.
_TIMED_OUT = 102
_READ_TIMEOUT_MS = 3000

FieldOfView = tuple[float, float]
"""Horizontal and vertical, in radians."""


class _Mode(ctypes.Structure):
    _fields_ = tuple((name, c_int) for name in ("format", "width", "height", "fps"))


class _Sensor(ctypes.Structure):
    _fields_ = (("type", c_int), ("count", c_int), ("modes", POINTER(_Mode)))


class _DeviceInfo(ctypes.Structure):
    _fields_ = (
        *((name, c_char * 256) for name in ("uri", "vendor", "name")),
        ("usb_id", c_uint16 * 2),
    )


class _Frame(ctypes.Structure):
    _fields_ = (
        ("size", c_int),
        ("data", c_void_p),
        ("sensor", c_int),
        ("time_us", c_uint64),
        *((name, c_int) for name in ("index", "width", "height")),
        ("mode", _Mode),
        *((name, c_int) for name in ("cropped", "left", "top", "stride")),
    )


_SIGNATURES: native.Signatures = {
    "oniInitialize": (c_int, c_int),
    "oniShutdown": (None,),
    "oniGetExtendedError": (c_char_p,),
    "oniGetDeviceList": (c_int, c_void_p, c_void_p),
    "oniReleaseDeviceList": (c_int, c_void_p),
    "oniDeviceOpen": (c_int, c_char_p, c_void_p),
    "oniDeviceClose": (c_int, c_void_p),
    "oniDeviceGetSensorInfo": (POINTER(_Sensor), c_void_p, c_int),
    "oniDeviceCreateStream": (c_int, c_void_p, c_int, c_void_p),
    "oniDeviceGetProperty": (c_int, c_void_p, c_int, c_void_p, c_void_p),
    "oniDeviceSetProperty": (c_int, c_void_p, c_int, c_void_p, c_int),
    "oniStreamGetProperty": (c_int, c_void_p, c_int, c_void_p, c_void_p),
    "oniStreamSetProperty": (c_int, c_void_p, c_int, c_void_p, c_int),
    "oniStreamStart": (c_int, c_void_p),
    "oniStreamDestroy": (None, c_void_p),
    "oniStreamReadFrame": (c_int, c_void_p, c_void_p),
    "oniWaitForAnyStream": (c_int, c_void_p, c_int, c_void_p, c_int),
    "oniFrameRelease": (None, c_void_p),
}


@dataclass(frozen=True)
class StreamImage:
    """Unmirrored pixels, copied out of the library."""

    pixels: np.ndarray
    time_s: float
    depth_scale: float | None
    mode_size: tuple[int, int]
    """Width and height before cropping."""
    crop_origin: tuple[int, int]

    def compute_lens(self, field_of_view: FieldOfView) -> Lens:
        """Return a pinhole lens whose principal point is the centre of the uncropped image."""
        (width, height), (left, top) = self.mode_size, self.crop_origin
        fx = width / 2 / math.tan(field_of_view[0] / 2)
        fy = height / 2 / math.tan(field_of_view[1] / 2)
        return Lens(fx, fy, (width - 1) / 2 - left, (height - 1) / 2 - top)


class Library:
    def __init__(self, path: str | None, cleanup: ExitStack) -> None:
        self._oni = native.load_library(path, _LIBRARY_NAMES, _SIGNATURES, _INSTALL_HINT)
        _check_status(self._oni, self._oni.oniInitialize(_API_VERSION), "start")
        cleanup.callback(self._oni.oniShutdown)

    def list_cameras(self) -> dict[str, str]:
        """Return each attached camera's URI and model."""
        devices, device_count = POINTER(_DeviceInfo)(), c_int()
        _check_status(
            self._oni,
            self._oni.oniGetDeviceList(byref(devices), byref(device_count)),
            "list cameras",
        )
        models_by_uri = {
            info.uri.decode(): b" ".join([info.vendor, info.name]).decode()
            for info in devices[: device_count.value]
        }
        self._oni.oniReleaseDeviceList(devices)
        return models_by_uri

    def open_camera(self, uri: str, cleanup: ExitStack) -> "Camera":
        """Open a camera or a recording."""
        return Camera(self._oni, uri, cleanup)


class Camera:
    def __init__(self, oni: ctypes.CDLL, uri: str, cleanup: ExitStack) -> None:
        self._oni, self._handle, self._cleanup = oni, c_void_p(), cleanup
        _check_status(oni, oni.oniDeviceOpen(os.fsencode(uri), byref(self._handle)), "open it")
        cleanup.callback(oni.oniDeviceClose, self._handle)

    def read_serial(self) -> str:
        text = ctypes.create_string_buffer(256)
        self._oni.oniDeviceGetProperty(self._handle, _SERIAL, text, byref(c_int(len(text))))
        return text.value.decode()

    def create_depth_stream(self) -> "Stream":
        if not self._oni.oniDeviceGetSensorInfo(self._handle, _DEPTH):
            raise InputError("it has no depth stream")
        return Stream(self._oni, self._handle, _DEPTH, self._cleanup)

    def create_colour_stream(self) -> "Stream | None":
        if not self._oni.oniDeviceGetSensorInfo(self._handle, _COLOUR):
            return None
        stream = Stream(self._oni, self._handle, _COLOUR, self._cleanup)
        return stream if stream.supports_rgb() else None

    def register_depth_to_colour(self) -> bool:
        """Return whether it succeeded. Set the modes first: registration depends on them."""
        return self._set_property(_REGISTRATION, c_int(_DEPTH_TO_COLOUR))

    def enable_looping(self) -> None:
        self._set_property(_REPEAT, c_int(True))

    def enable_manual_playback(self) -> None:
        self._set_property(_SPEED, c_float(_MANUAL_SPEED))
        self._set_property(_REPEAT, c_int(False))

    def _set_property(self, key: int, value: c_int | c_float) -> bool:
        size = ctypes.sizeof(value)
        return self._oni.oniDeviceSetProperty(self._handle, key, byref(value), size) == 0


class Stream:
    def __init__(self, oni: ctypes.CDLL, device: c_void_p, sensor: int, cleanup: ExitStack) -> None:
        self._oni, self._handle, self._sensor = oni, c_void_p(), sensor
        info = oni.oniDeviceGetSensorInfo(device, sensor).contents
        self._modes = [_Mode.from_buffer_copy(mode) for mode in info.modes[: info.count]]
        _check_status(
            oni, oni.oniDeviceCreateStream(device, sensor, byref(self._handle)), "open a stream"
        )
        cleanup.callback(oni.oniStreamDestroy, self._handle)
        self.field_of_view: FieldOfView | None = None
        self._is_mirrored = False

    def select_vga_mode(self) -> None:
        """Select 640x480 at 30 fps if available; most of these cameras default to 320x240."""
        expected_mode = (
            _RGB888 if self._sensor == _COLOUR else min(_METRES_PER_UNIT),
            640,
            480,
            30,
        )
        for mode in self._modes:
            if (mode.format, mode.width, mode.height, mode.fps) == expected_mode:
                self._oni.oniStreamSetProperty(
                    self._handle, _MODE, byref(mode), ctypes.sizeof(mode)
                )

    def start(self) -> None:
        _check_status(self._oni, self._oni.oniStreamStart(self._handle), "start a stream")
        angles = (self._get_property(_FOV_X, c_float()), self._get_property(_FOV_Y, c_float()))
        self.field_of_view = angles if all(0 < angle < math.pi for angle in angles) else None
        self._is_mirrored = bool(self._get_property(_MIRRORED, c_int()))

    def read_image(self, timeout_ms: int = _READ_TIMEOUT_MS) -> StreamImage | None:
        """Return the next image, or None on timeout. `oniStreamReadFrame` alone has no timeout."""
        oni, pointer = self._oni, POINTER(_Frame)()
        status = oni.oniWaitForAnyStream(byref(self._handle), 1, byref(c_int()), timeout_ms)
        if status == _TIMED_OUT:
            return None
        _check_status(
            oni, status or oni.oniStreamReadFrame(self._handle, byref(pointer)), "read a frame"
        )
        try:
            return self._copy_frame(pointer.contents)
        finally:
            oni.oniFrameRelease(pointer)

    def read_recorded_images(self) -> Iterator[StreamImage]:
        frame_count = self._get_property(_FRAME_COUNT, c_int())
        for index in range(frame_count):
            if not (image := self.read_image()):
                raise InputError(f"it ends after {index} of its {frame_count} frames")
            yield image

    def supports_rgb(self) -> bool:
        return any(mode.format == _RGB888 for mode in self._modes)

    def _copy_frame(self, frame: _Frame) -> StreamImage:
        mode, shape = frame.mode, (frame.height, frame.width)
        if mode.format == _RGB888:
            pixels = native.copy_pixels(frame.data, (*shape, 3), np.uint8, frame.stride)
        elif mode.format in _METRES_PER_UNIT:
            pixels = native.copy_pixels(frame.data, shape, np.uint16, frame.stride)
        else:
            raise InputError(f"OpenNI2 gives pixel format {mode.format}, not RGB or metric depth")
        left, top = (frame.left, frame.top) if frame.cropped else (0, 0)
        if self._is_mirrored:
            pixels, left = pixels[:, ::-1], mode.width - left - frame.width
        time_s, depth_scale = frame.time_us / 1e6, _METRES_PER_UNIT.get(mode.format)
        return StreamImage(pixels, time_s, depth_scale, (mode.width, mode.height), (left, top))

    def _get_property(self, key: int, value: c_int | c_float) -> Any:
        """Return 0 for a property that the stream lacks."""
        size = c_int(ctypes.sizeof(value))
        self._oni.oniStreamGetProperty(self._handle, key, byref(value), byref(size))
        return value.value


def _check_status(oni: ctypes.CDLL, status: int, action: str) -> None:
    if status:
        reason = oni.oniGetExtendedError().decode(errors="replace").strip() or f"status {status}"
        raise UnavailableError(f"OpenNI2 could not {action}: {reason}")
