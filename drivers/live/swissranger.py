"""The SwissRanger SR4000, on USB or Ethernet, through Mesa's libmesasr."""

import ctypes
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_uint8, c_uint16, c_void_p
from itertools import count
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ..codecs.organised_cloud import recover_depth_and_lens
from ..errors import UnavailableError
from ..frame import Frame
from . import native
from .device import DeviceInfo
from .device_config import DeviceConfig

_LIBRARY_NAMES = ("libmesasr.so", "libmesasr.so.1.0", "libmesasr.so.1.0.14", "libMesaSR.dll")
_INSTALL_HINT = "install Mesa's own libmesasr package and libusb-0.1-4, or set ?library=PATH"
_DISTANCE, _AMPLITUDE, _CONFIDENCE = 0, 1, 8
# Fixed-pattern correction, photo-like amplitude, the confidence image and the adaptive filter.
_MODE = 0x001 | 0x010 | 0x100 | 0x800
_FREQUENCY_CODES = {"14.5": 10, "15": 6, "15.5": 11, "29": 8, "30": 1, "31": 9}
_AUTO_EXPOSURE = {True: (1, 150, 5, 70), False: (255, 0, 0, 0)}
_SATURATED = 0x8000
_TIMEOUT_MS = 3000


class Settings(DeviceConfig):
    """An omitted setting keeps the camera's value: each unit is calibrated at one frequency."""

    integration_ms: Annotated[float, Field(ge=0.3, le=25.8)] | None = None
    auto_exposure: bool | None = None
    modulation_mhz: Literal["14.5", "15", "15.5", "29", "30", "31"] | None = None
    min_amplitude: Annotated[int, Field(ge=0, le=0xFFFF)] | None = None
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.125
    library: str | None = None

    @model_validator(mode="after")
    def _check_exposure_settings(self) -> Self:
        if self.auto_exposure and self.integration_ms:
            raise ValueError("give integration_ms or auto_exposure, not both")
        return self


class _Image(ctypes.Structure):
    _fields_ = (
        ("kind", c_int),
        ("data_type", c_int),
        ("data", c_void_p),
        ("width", c_uint16),
        ("height", c_uint16),
    )


_SIGNATURES: native.Signatures = {
    "SR_OpenUSB": (c_int, c_void_p, c_uint),
    "SR_OpenETH": (c_int, c_void_p, c_char_p),
    "SR_Close": (c_int, c_void_p),
    "SR_Acquire": (c_int, c_void_p),
    "SR_GetImageList": (c_int, c_void_p, c_void_p),
    "SR_SetMode": (c_int, c_void_p, c_int),
    "SR_SetModulationFrequency": (c_int, c_void_p, c_int),
    "SR_SetIntegrationTime": (c_int, c_void_p, c_uint8),
    "SR_SetAutoExposure": (c_int, c_void_p, *[c_uint8] * 4),
    "SR_SetAmplitudeThreshold": (c_int, c_void_p, c_uint16),
    "SR_SetTimeout": (None, c_void_p, c_int),
    "SR_CoordTrfFlt": (c_int, *[c_void_p] * 4, *[c_int] * 3),
    "SR_ReadSerial": (c_uint, c_void_p),
}


def connect(settings: Settings, cleanup: ExitStack) -> Iterator[Frame]:
    mesa = native.load_library(settings.library, _LIBRARY_NAMES, _SIGNATURES, _INSTALL_HINT)
    camera = _open_camera(mesa, settings.camera, cleanup)
    mesa.SR_SetTimeout(camera, _TIMEOUT_MS)
    _check_result(mesa.SR_SetMode(camera, _MODE), "set its mode")
    if settings.modulation_mhz:
        code = _FREQUENCY_CODES[settings.modulation_mhz]
        _check_result(mesa.SR_SetModulationFrequency(camera, code), "set its modulation frequency")
    if settings.auto_exposure is not None or settings.integration_ms:
        limits = _AUTO_EXPOSURE[bool(settings.auto_exposure)]
        _check_result(mesa.SR_SetAutoExposure(camera, *limits), "set its auto-exposure")
    if settings.integration_ms:
        steps = round((settings.integration_ms - 0.3) / 0.1)
        _check_result(mesa.SR_SetIntegrationTime(camera, steps), "set its integration time")
    if settings.min_amplitude is not None:
        _check_result(
            mesa.SR_SetAmplitudeThreshold(camera, settings.min_amplitude), "set its threshold"
        )
    return _read_frames(mesa, camera, settings.min_confidence)


def attached(settings: Settings) -> Iterator[DeviceInfo]:
    """The library cannot list cameras, so this finds the one addressed, or the first on USB."""
    mesa = native.load_library(settings.library, _LIBRARY_NAMES, _SIGNATURES, _INSTALL_HINT)
    with ExitStack() as cleanup:
        try:
            camera = _open_camera(mesa, settings.camera, cleanup)
        except UnavailableError:
            return
        serial = f"{mesa.SR_ReadSerial(camera):08x}"
        yield DeviceInfo(settings.camera or serial, f"SwissRanger, serial {serial}")


def _open_camera(mesa: ctypes.CDLL, address: str, cleanup: ExitStack) -> c_void_p:
    camera = c_void_p()
    if serial := re.fullmatch("(?:0x)?([0-9a-f]*)", address.lower().replace("-", "")):
        opened = mesa.SR_OpenUSB(byref(camera), int(serial[1][-8:] or "0", 16))
        not_found_message = (
            f"no SwissRanger{address and ' with serial ' + address} is attached by USB"
        )
    else:
        not_found_message = f"no SwissRanger answers at {address}"
        try:
            opened = mesa.SR_OpenETH(byref(camera), socket.gethostbyname(address).encode())
        except OSError as error:
            raise UnavailableError(f"{not_found_message}: {error}") from None
    if opened <= 0:
        raise UnavailableError(not_found_message)
    cleanup.callback(mesa.SR_Close, camera)
    return camera


def _read_frames(mesa: ctypes.CDLL, camera: c_void_p, min_confidence: float) -> Iterator[Frame]:
    for number in count():
        _check_result(mesa.SR_Acquire(camera), "send a frame; is it unplugged?")
        time_s = time.time()
        images = _copy_images(mesa, camera)
        distance, amplitude = images[_DISTANCE], images[_AMPLITUDE]
        x, y, z = (np.empty(distance.shape, np.float32) for _ in range(3))
        planes = (plane.ctypes.data for plane in (x, y, z))
        _check_result(mesa.SR_CoordTrfFlt(camera, *planes, *[z.itemsize] * 3), "compute its points")
        # The camera's x points left and its y up. With no distance it still gives a small z.
        depth_m, lens = recover_depth_and_lens(-x, -y, np.where(distance > 0, z, 0))
        unreliable = amplitude >= _SATURATED
        if _CONFIDENCE in images:
            unreliable |= images[_CONFIDENCE] < min_confidence * 0xFFFF
        yield Frame(
            depth_m,
            amplitude,
            "amplitude",
            lens,
            unreliable=unreliable,
            time_s=time_s,
            number=number,
        )


def _copy_images(mesa: ctypes.CDLL, camera: c_void_p) -> dict[int, np.ndarray]:
    """Copy the images by kind: their order and their buffers change with the mode."""
    entries = POINTER(_Image)()
    entry_count = _check_result(mesa.SR_GetImageList(camera, byref(entries)), "list its images")
    return {
        entry.kind: native.copy_pixels(entry.data, (entry.height, entry.width), np.uint16)
        for entry in entries[:entry_count]
        if entry.kind in (_DISTANCE, _AMPLITUDE, _CONFIDENCE) and entry.data
    }


def _check_result(result: int, action: str) -> int:
    if result < 0:  # Success is not always 0.
        raise UnavailableError(f"error {result}: the SwissRanger did not {action}")
    return result
