"""Xtion, Carmine and Astra cameras, and .oni recordings, through OpenNI2."""

import math
import os
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from ..codecs.depth_units import MILLIMETRE, convert_to_metres
from ..errors import InputError, UnavailableError
from ..frame import Frame
from ..time_sync import MAX_GAP_S, NO_IMAGE_IN_TIME, pair_by_timestamp
from . import process
from .device import DeviceInfo
from .device_config import DeviceConfig
from .openni_sdk import FieldOfView, Library, Stream, StreamImage

_Captures = Iterable[tuple[float, StreamImage, StreamImage | None]]
"""A timestamp, a depth image and the matching colour image."""

_FIRST_IMAGE_TIMEOUT_MS = 500
_PRIMESENSE_DEPTH_FOV_RAD = (0.98, 1.06)
"""The range of the horizontal field of view of PrimeSense depth lenses: fx 546 to 600 at VGA."""
_PRIMESENSE_COLOUR_FOV = (2 * math.atan(320 / 525), 2 * math.atan(240 / 525))
_REGISTERED_SPAN_FRACTION = (0.86, 0.95)

_CENTRE_NOTE = "the principal point is taken as the image's middle"
_FOCAL_LENGTH_NOTE = (
    "the focal length is that of a typical PrimeSense colour lens (525 px at 640x480), "
    "as OpenNI2 reports only the depth lens's"
)
_REGISTRATION_NOTE = "depth is taken as registered to colour, from its empty border"
_UNREGISTERED_NOTE = "colour is left out: depth is not registered to it"


class Settings(DeviceConfig):
    recording_suffixes: ClassVar = (".oni",)

    image: Literal["colour", "none"] = "colour"
    library: str | None = None


def connect(settings: Settings, cleanup: ExitStack) -> Iterator[Frame]:
    library = Library(settings.library, cleanup)
    camera = library.open_camera(_resolve_uri(library, settings, cleanup), cleanup)
    depth = camera.create_depth_stream()
    colour = camera.create_colour_stream() if settings.image == "colour" else None
    is_registered = None
    if settings.recording:
        camera.enable_looping()
    else:
        for stream in filter(None, (depth, colour)):
            stream.select_vga_mode()
        is_registered = colour is not None and camera.register_depth_to_colour()
    usable_colour = None if is_registered is False else colour
    for stream in filter(None, (depth, usable_colour)):
        stream.start()
    return _build_frames(_read_live_captures(depth, usable_colour), depth, colour, is_registered)


def attached(settings: Settings) -> Iterator[DeviceInfo]:
    with ExitStack() as cleanup:
        library = Library(settings.library, cleanup)
        for uri, model in library.list_cameras().items():
            yield DeviceInfo(_read_serial(library, uri) or uri, model)


def play(path: Path) -> Generator[Frame, None, None]:
    """Yield every frame of an .oni recording once, with its stored time."""
    return process.play_recording(__name__, path)


def read_recording(path: Path, cleanup: ExitStack) -> Iterator[Frame]:
    """Implement `play`, in the child process."""
    library = Library(None, cleanup)
    try:
        camera = library.open_camera(_get_file_uri(path, cleanup), cleanup)
    except UnavailableError as error:
        raise InputError(f"it is truncated or damaged ({error})") from None
    camera.enable_manual_playback()
    depth, colour = camera.create_depth_stream(), camera.create_colour_stream()
    for stream in filter(None, (depth, colour)):
        stream.start()
    captures = pair_by_timestamp(
        ((image.time_s, image) for image in depth.read_recorded_images()),
        ((image.time_s, image) for image in (colour.read_recorded_images() if colour else ())),
    )
    return _build_frames(captures, depth, colour, is_registered=None)


def _get_file_uri(path: Path, cleanup: ExitStack) -> str:
    """OpenNI2 crashes on a non-ASCII path, so on POSIX it is given a file descriptor."""
    if os.name != "posix":
        return str(path.resolve())
    return f"/dev/fd/{cleanup.enter_context(path.open('rb')).fileno()}"


def _resolve_uri(library: Library, settings: Settings, cleanup: ExitStack) -> str:
    if settings.recording:
        return _get_file_uri(settings.recording, cleanup)
    for uri in library.list_cameras():
        if settings.camera in ("", uri) or settings.camera == _read_serial(library, uri):
            return uri
    serial_clause = settings.camera and f" with serial {settings.camera}"
    raise UnavailableError(f"no OpenNI2 camera{serial_clause} is attached")


def _read_serial(library: Library, uri: str) -> str | None:
    with ExitStack() as cleanup, suppress(UnavailableError):
        return library.open_camera(uri, cleanup).read_serial()
    return None


def _read_live_captures(depth_stream: Stream, colour_stream: Stream | None) -> _Captures:
    image = None
    while True:
        if depth := depth_stream.read_image():  # The parent's watchdog handles timeouts.
            time_s = time.time()
            if colour_stream:
                image = colour_stream.read_image(0 if image else _FIRST_IMAGE_TIMEOUT_MS) or image
            # The newest image may be one frame period behind.
            is_recent = image and abs(image.time_s - depth.time_s) <= 2 * MAX_GAP_S
            yield time_s, depth, image if is_recent else None


def _build_frames(
    captures: _Captures,
    depth_stream: Stream,
    colour_stream: Stream | None,
    is_registered: bool | None,
) -> Iterator[Frame]:
    """Convert captures to frames. `is_registered` is None for a recording, which omits it."""
    is_inferred = is_registered is None
    for number, (time_s, depth, image) in enumerate(captures):
        if is_registered is None and depth.pixels.any():
            is_registered = _has_registration_border(depth.pixels)
        field_of_view, assumed, pixels = depth_stream.field_of_view, [], None
        if is_registered:
            field_of_view = _get_colour_field_of_view(depth_stream, colour_stream)
            assumed += [_REGISTRATION_NOTE] * is_inferred
            assumed += [_FOCAL_LENGTH_NOTE] * (field_of_view == _PRIMESENSE_COLOUR_FOV)
        if is_registered and image and image.pixels.shape[:2] == depth.pixels.shape:
            pixels = np.ascontiguousarray(image.pixels)
        elif colour_stream:
            assumed.append(NO_IMAGE_IN_TIME if is_registered and not image else _UNREGISTERED_NOTE)
        scale = depth.depth_scale or MILLIMETRE
        yield Frame(
            convert_to_metres(depth.pixels, scale),
            pixels,
            lens=field_of_view and depth.compute_lens(field_of_view),
            depth_scale=scale,
            time_s=time_s,
            number=number,
            assumed=(_CENTRE_NOTE, *assumed) if field_of_view else tuple(assumed),
        )


def _get_colour_field_of_view(
    depth_stream: Stream, colour_stream: Stream | None
) -> FieldOfView | None:
    """Return the field of view of the colour lens, through which registered depth is projected.

    The PS1080 driver reports the depth lens's value for the colour stream too. That lens is
    narrower, and would make every size 9 % too small.
    """
    depth_fov = depth_stream.field_of_view
    colour_fov = (colour_stream and colour_stream.field_of_view) or depth_fov
    if colour_fov and depth_fov and math.isclose(colour_fov[0], depth_fov[0], rel_tol=0.01):
        min_rad, max_rad = _PRIMESENSE_DEPTH_FOV_RAD
        if min_rad < depth_fov[0] < max_rad:
            return _PRIMESENSE_COLOUR_FOV
    return colour_fov


def _has_registration_border(depth: np.ndarray) -> bool:
    """Return whether the valid pixels of `depth` (H, W) span about 90 % of each axis.

    The colour lens is the wider one, so depth that is projected into it leaves an empty border.
    """
    rows, columns = (np.flatnonzero(depth.any(axis=axis)) for axis in (1, 0))
    spans = (np.ptp(rows) / depth.shape[0], np.ptp(columns) / depth.shape[1])
    min_fraction, max_fraction = _REGISTERED_SPAN_FRACTION
    return all(min_fraction < span < max_fraction for span in spans)
