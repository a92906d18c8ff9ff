"""The Azure Kinect, and the Orbbec Femto through Orbbec's wrapper, by the k4a C interface."""

import ctypes
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from ctypes import byref, c_bool, c_int, c_size_t, c_uint32, c_void_p
from itertools import count
from typing import Literal

import cv2
import numpy as np

from ..calibration.k4a_calibration import Calibration, parse_k4a_calibration
from ..calibration.registration import register_image
from ..codecs.depth_units import MILLIMETRE, convert_to_metres
from ..errors import UnavailableError
from ..frame import Frame
from . import native
from .device import DeviceInfo
from .device_config import DeviceConfig
from .usb import UsbDevice

_LIBRARY_NAMES = ("libk4a.so.1.4", "libk4a.so.1.3", "libk4a.so", "k4a.dll")
_INSTALL_HINT = (
    "install Microsoft's libk4a1.4 with its depth engine, or for a Femto name the library "
    "of Orbbec's K4A wrapper with ?library=PATH"
)
# The SDK's code for a mode, and its width and height.
_DEPTH_MODES = {
    "narrow": (2, (640, 576)),
    "narrow-binned": (1, (320, 288)),
    "wide": (4, (1024, 1024)),
    "wide-binned": (3, (512, 512)),
}
_COLOUR_720P, _COLOUR_SIZE, _BGRA = 1, (1280, 720), 3
_FPS_CODES = {"5": 0, "15": 1, "30": 2}
_FEMTO_MEGA_USB_ID = "2bc5:0669"
_TIMED_OUT = 2
_CAPTURE_TIMEOUT_MS = 200


class Settings(DeviceConfig):
    mode: Literal["narrow", "narrow-binned", "wide", "wide-binned"] = "narrow"
    fps: Literal["5", "15", "30"] | None = None
    """By default the highest rate that the mode supports."""
    image: Literal["colour", "infrared", "none"] = "colour"
    library: str | None = None


class _Configuration(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("colour_format", "colour_resolution", "depth_mode", "fps")),
        ("synchronised_only", c_bool),
        *((name, c_int) for name in ("depth_delay_us", "sync_mode", "subordinate_delay_us")),
        ("indicator_off", c_bool),
    )


_SIGNATURES: native.Signatures = {
    "k4a_device_get_installed_count": (c_uint32,),
    "k4a_device_open": (c_int, c_uint32, c_void_p),
    "k4a_device_close": (None, c_void_p),
    "k4a_device_get_serialnum": (c_int, c_void_p, c_void_p, c_void_p),
    "k4a_device_get_raw_calibration": (c_int, c_void_p, c_void_p, c_void_p),
    "k4a_device_start_cameras": (c_int, c_void_p, c_void_p),
    "k4a_device_stop_cameras": (None, c_void_p),
    "k4a_device_get_capture": (c_int, c_void_p, c_void_p, c_int),
    **{f"k4a_capture_get_{kind}_image": (c_void_p, c_void_p) for kind in ("depth", "color", "ir")},
    "k4a_capture_release": (None, c_void_p),
    "k4a_image_get_buffer": (c_void_p, c_void_p),
    "k4a_image_get_width_pixels": (c_int, c_void_p),
    "k4a_image_get_height_pixels": (c_int, c_void_p),
    "k4a_image_get_stride_bytes": (c_int, c_void_p),
    "k4a_image_release": (None, c_void_p),
}


def connect(settings: Settings, cleanup: ExitStack) -> Iterator[Frame]:
    k4a = native.load_library(settings.library, _LIBRARY_NAMES, _SIGNATURES, _INSTALL_HINT)
    device = _open_device(k4a, settings.camera, cleanup)
    mode, size = _DEPTH_MODES[settings.mode]
    with_colour = settings.image == "colour"
    raw_calibration = _read_buffer(k4a.k4a_device_get_raw_calibration, device)
    lenses = parse_k4a_calibration(raw_calibration, size, _COLOUR_SIZE if with_colour else None)
    configuration = _Configuration(
        colour_format=_BGRA if with_colour else 0,
        colour_resolution=_COLOUR_720P if with_colour else 0,
        depth_mode=mode,
        fps=_FPS_CODES[settings.fps or ("15" if settings.mode == "wide" else "30")],
        synchronised_only=with_colour,
    )
    if k4a.k4a_device_start_cameras(device, byref(configuration)):
        raise UnavailableError(
            _check_display()
            or "the k4a camera did not start: it needs USB 3, its depth engine and OpenGL 4.4, "
            "and mode=wide allows at most 15 fps"
        )
    cleanup.callback(k4a.k4a_device_stop_cameras, device)
    return _read_frames(k4a, device, lenses, settings.image == "infrared")


def attached(settings: Settings) -> Iterator[DeviceInfo]:
    k4a = native.load_library(settings.library, _LIBRARY_NAMES, _SIGNATURES, _INSTALL_HINT)
    for index in range(k4a.k4a_device_get_installed_count()):
        device = c_void_p()
        if k4a.k4a_device_open(index, byref(device)):
            yield DeviceInfo("", "k4a camera, in use or not permitted")
        else:
            serial = _read_serial(k4a, device)
            k4a.k4a_device_close(device)
            yield DeviceInfo(serial, "k4a camera")


def diagnose_host(usb_devices: list[UsbDevice]) -> Iterator[str]:
    # A Femto Mega computes depth on the device.
    if any(not device.matches([_FEMTO_MEGA_USB_ID]) for device in usb_devices):
        yield from filter(None, [_check_display()])


def _check_display() -> str | None:
    """Return why the depth engine cannot create its OpenGL context, if that is evident."""
    if sys.platform != "linux" or os.environ.get("DISPLAY"):
        return None
    return (
        "the k4a depth engine needs an X display with OpenGL 4.4, but DISPLAY is not set: "
        "set DISPLAY and XAUTHORITY, also under systemd or SSH"
    )


def _open_device(k4a: ctypes.CDLL, serial: str, cleanup: ExitStack) -> c_void_p:
    has_inaccessible_device = False
    for index in range(k4a.k4a_device_get_installed_count()):
        device = c_void_p()
        if k4a.k4a_device_open(index, byref(device)):
            has_inaccessible_device = True
        elif serial and serial != _read_serial(k4a, device):
            k4a.k4a_device_close(device)
        else:
            cleanup.callback(k4a.k4a_device_close, device)
            return device
    qualifier = ", unless it is the one in use or not permitted" if has_inaccessible_device else ""
    raise UnavailableError(
        f"no k4a camera{serial and ' with serial ' + serial} is attached{qualifier}"
    )


def _read_serial(k4a: ctypes.CDLL, device: c_void_p) -> str:
    return _read_buffer(k4a.k4a_device_get_serialnum, device).rstrip(b"\0").decode()


def _read_buffer(getter: Callable[..., int], device: c_void_p) -> bytes:
    size = c_size_t()
    getter(device, None, byref(size))  # With a null buffer it returns the required size.
    buffer = ctypes.create_string_buffer(size.value)
    if getter(device, buffer, byref(size)):
        raise UnavailableError("the k4a camera did not return its serial number or calibration")
    return buffer.raw


def _read_frames(
    k4a: ctypes.CDLL, device: c_void_p, lenses: Calibration, with_infrared: bool
) -> Iterator[Frame]:
    numbers = count()
    while True:
        capture = c_void_p()
        status = k4a.k4a_device_get_capture(device, byref(capture), _CAPTURE_TIMEOUT_MS)
        if status == _TIMED_OUT:
            continue
        if status:
            raise UnavailableError("the k4a camera did not send a frame: is it unplugged?")
        time_s = time.time()
        try:
            depth = _copy_image(k4a, k4a.k4a_capture_get_depth_image(capture))
            infrared = _copy_image(k4a, with_infrared and k4a.k4a_capture_get_ir_image(capture))
            colour = _copy_image(k4a, k4a.k4a_capture_get_color_image(capture), colour=True)
        finally:
            k4a.k4a_capture_release(capture)
        if depth is None:
            continue
        frame = Frame(
            convert_to_metres(depth, MILLIMETRE),
            infrared,
            lens=lenses.depth_lens,
            depth_scale=MILLIMETRE,
            time_s=time_s,
            number=next(numbers),
        )
        if colour is not None and lenses.colour:
            frame = register_image(frame, cv2.cvtColor(colour, cv2.COLOR_BGRA2RGB), lenses.colour)
        yield frame


def _copy_image(k4a: ctypes.CDLL, image: int | None, colour: bool = False) -> np.ndarray | None:
    """Copy an image and release it: the SDK stalls once a few are held."""
    if not image:
        return None
    try:
        shape = (k4a.k4a_image_get_height_pixels(image), k4a.k4a_image_get_width_pixels(image))
        layout = ((*shape, 4), np.uint8) if colour else (shape, np.uint16)
        stride_bytes = k4a.k4a_image_get_stride_bytes(image)
        return native.copy_pixels(k4a.k4a_image_get_buffer(image), *layout, stride_bytes)
    finally:
        k4a.k4a_image_release(image)
