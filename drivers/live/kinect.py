"""The Kinect v1, through libfreenect."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import POINTER, byref, c_char_p, c_int, c_int8, c_int16, c_long, c_uint32, c_void_p
from itertools import count
from typing import Any, Literal

import numpy as np

from ..codecs.depth_units import MILLIMETRE, convert_to_metres
from ..codecs.kinect_disparity import build_disparity_frame
from ..errors import UnavailableError
from ..frame import Frame
from ..lens import Lens
from . import native
from .device import DeviceInfo
from .device_config import DeviceConfig

# By soname, not by path, so that `fakenect` can substitute its own.
_LIBRARY_NAMES = ("libfreenect.so.0.5", "libfreenect.so.0", "libfreenect.dylib", "freenect.dll")
_INSTALL_HINT = "install libfreenect (apt install libfreenect0.5), or set ?library=PATH"
_CAMERA_ONLY = 2  # The motor of later models fails to open without the audio firmware.
_VGA, _SHAPE = 1, (480, 640)
_DISPARITY, _REGISTERED_MM, _RGB = 0, 4, 0
_COLOUR_LENS = Lens(525.0, 525.0, 319.5, 239.5)
_ASSUMED = ("the intrinsics are those of a typical Kinect v1, not this unit's",)
_MAX_COLOUR_LAG_S = 0.2


class Settings(DeviceConfig):
    depth: Literal["registered", "disparity"] = "registered"
    image: Literal["colour", "none"] = "colour"
    library: str | None = None


class _Mode(ctypes.Structure):
    _fields_ = (
        ("reserved", c_uint32),
        *((name, c_int) for name in ("resolution", "format", "bytes")),
        *((name, c_int16) for name in ("width", "height")),
        *((name, c_int8) for name in ("data_bits", "padding_bits", "rate", "is_valid")),
    )


class _DeviceAttributes(ctypes.Structure):
    _fields_ = (("next", c_void_p), ("serial", c_char_p))


_Callback = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_uint32)
_SIGNATURES: native.Signatures = {
    f"freenect_{name}": signature
    for name, signature in {
        "init": (c_int, c_void_p, c_void_p),
        "shutdown": (c_int, c_void_p),
        "select_subdevices": (None, c_void_p, c_int),
        "num_devices": (c_int, c_void_p),
        "open_device": (c_int, c_void_p, c_void_p, c_int),
        "open_device_by_camera_serial": (c_int, c_void_p, c_void_p, c_char_p),
        "close_device": (c_int, c_void_p),
        "process_events_timeout": (c_int, c_void_p, c_void_p),
        "get_depth_mode_count": (c_int,),
        "get_depth_mode": (_Mode, c_int),
        **{f"find_{kind}_mode": (_Mode, c_int, c_int) for kind in ("depth", "video")},
        **{f"set_{kind}_mode": (c_int, c_void_p, _Mode) for kind in ("depth", "video")},
        **{f"set_{kind}_callback": (None, c_void_p, _Callback) for kind in ("depth", "video")},
        **{f"start_{kind}": (c_int, c_void_p) for kind in ("depth", "video")},
        **{f"stop_{kind}": (c_int, c_void_p) for kind in ("depth", "video")},
    }.items()
}


class _Stream:
    """Holds the latest image from the library's callback."""

    def __init__(
        self, freenect: Any, device: c_void_p, kind: str, format_: int, cleanup: ExitStack
    ) -> None:
        self.pixels: np.ndarray | None = None
        self.time_s = 0.0
        self._layout = (_SHAPE, np.uint16) if kind == "depth" else ((*_SHAPE, 3), np.uint8)
        self._callback = _Callback(self._on_image)
        mode = getattr(freenect, f"freenect_find_{kind}_mode")(_VGA, format_)
        _check_status(
            getattr(freenect, f"freenect_set_{kind}_mode")(device, mode), f"set up {kind}"
        )
        getattr(freenect, f"freenect_set_{kind}_callback")(device, self._callback)
        _check_status(getattr(freenect, f"freenect_start_{kind}")(device), f"start {kind}")
        # Through `self`, which keeps the callback alive for as long as it can be called.
        self._stop = getattr(freenect, f"freenect_stop_{kind}")
        cleanup.callback(lambda: self._stop(device))

    def _on_image(self, _device: int, data: int, _stamp: int) -> None:
        self.time_s, self.pixels = time.time(), native.copy_pixels(data, *self._layout)


def connect(settings: Settings, cleanup: ExitStack) -> Iterator[Frame]:
    freenect, context = _create_context(settings.library, cleanup)
    device, serial = c_void_p(), settings.camera
    if freenect.freenect_num_devices(context) < 1:
        raise UnavailableError("no Kinect v1 is attached; it needs its own power supply too")
    if serial:
        status = freenect.freenect_open_device_by_camera_serial(
            context, byref(device), serial.encode()
        )
    else:
        status = freenect.freenect_open_device(context, byref(device), 0)
    _check_status(status, f"open {serial or 'the camera'}: is it there, and not in use?")
    cleanup.callback(freenect.freenect_close_device, device)

    # Query the modes first: older fakenect has only disparity, and aborts if anything else is set.
    modes = map(freenect.freenect_get_depth_mode, range(freenect.freenect_get_depth_mode_count()))
    registered = settings.depth == "registered" and any(m.format == _REGISTERED_MM for m in modes)
    depth_format = _REGISTERED_MM if registered else _DISPARITY
    depth, colour = _Stream(freenect, device, "depth", depth_format, cleanup), None
    if registered and settings.image == "colour":
        colour = _Stream(freenect, device, "video", _RGB, cleanup)
    return _read_frames(freenect, context, depth, colour, registered)


def attached(settings: Settings) -> Iterator[DeviceInfo]:
    with ExitStack() as cleanup:
        freenect, context = _create_context(settings.library, cleanup)
        serials: list[str] = []
        if hasattr(freenect, "freenect_list_device_attributes"):  # Not in fakenect.
            head = c_void_p()
            freenect.freenect_list_device_attributes(context, byref(head))
            cleanup.callback(freenect.freenect_free_device_attributes, head)
            node = head.value
            while node:
                attributes = ctypes.cast(node, POINTER(_DeviceAttributes)).contents
                serials.append(attributes.serial.decode())
                node = attributes.next
        for serial in serials or [""] * freenect.freenect_num_devices(context):
            yield DeviceInfo(serial, "Kinect v1")


def _create_context(library: str | None, cleanup: ExitStack) -> tuple[ctypes.CDLL, c_void_p]:
    freenect, context = (
        native.load_library(library, _LIBRARY_NAMES, _SIGNATURES, _INSTALL_HINT),
        c_void_p(),
    )
    _check_status(freenect.freenect_init(byref(context), None), "reach USB")
    cleanup.callback(freenect.freenect_shutdown, context)
    freenect.freenect_select_subdevices(context, _CAMERA_ONLY)
    return freenect, context


def _read_frames(
    freenect: Any, context: c_void_p, depth: _Stream, colour: _Stream | None, registered: bool
) -> Iterator[Frame]:
    for number in count():
        while depth.pixels is None:
            timeval = (c_long * 2)(0, 100_000)
            status = freenect.freenect_process_events_timeout(context, timeval)
            _check_status(status, "read from the camera: is it unplugged?")
        raw, depth.pixels = depth.pixels, None
        if not registered:
            yield build_disparity_frame(raw, time_s=depth.time_s, number=number)
            continue
        is_recent = colour and abs(depth.time_s - colour.time_s) < _MAX_COLOUR_LAG_S
        yield Frame(
            convert_to_metres(raw, MILLIMETRE),
            colour.pixels if colour and is_recent else None,
            lens=_COLOUR_LENS,
            depth_scale=MILLIMETRE,
            time_s=depth.time_s,
            number=number,
            assumed=_ASSUMED,
        )


def _check_status(status: int, action: str) -> None:
    if status < 0:
        raise UnavailableError(f"error {status}: libfreenect could not {action}")
