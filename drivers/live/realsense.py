"""RealSense cameras, and their .bag and .db3 recordings, through pyrealsense2.

The sensors are read directly. The SDK's `pipeline` blocks for 15 s without a camera, restarts
itself without notice, and both skips and repeats the frames of a recording.
"""

import platform
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from importlib import import_module, metadata
from pathlib import Path
from queue import Empty, Full, Queue
from threading import Event
from typing import Annotated, Any, ClassVar, Literal

import cv2
import numpy as np
from pydantic import Field

from ..calibration.registration import register_image
from ..codecs.depth_units import convert_to_metres
from ..errors import InputError, UnavailableError
from ..frame import Frame
from . import native, process
from .device import DeviceInfo
from .device_config import DeviceConfig
from .realsense_profiles import (
    PIXEL_FORMATS,
    list_profiles,
    read_image_calibration,
    read_lens,
    select_profiles,
)
from .usb import UsbDevice

_MAX_IMAGE_LAG_S = 0.5
_MAX_CLOCK_OFFSET_S = 0.5
_MAX_PENDING_IMAGES = 15
_DISCONTINUED_USB_IDS = ("8086:0aa[35]", "8086:0b48", "8086:0b3d", "8086:0b64")
"""The SR300, SR305 and L515, which librealsense supports only before version 2.55."""
_UNCALIBRATED_NOTE = "the image is left out: its calibration is not stored"
_EMITTER_NOTE = "the infrared image shows the emitter's dot pattern (see the setting emitter=off)"


class Settings(DeviceConfig):
    recording_suffixes: ClassVar = (".bag", ".db3")

    image: Literal["auto", "colour", "infrared", "none"] = "auto"
    size: Annotated[str, Field(pattern=r"^\d+x\d+$")] | None = None
    """The depth resolution; by default the nearest to 640x480."""
    fps: Annotated[int, Field(ge=1)] | None = None
    """By default the nearest to 30."""
    emitter: bool | None = None
    """Whether the infrared projector is on; by default the camera's current setting."""


def connect(settings: Settings, cleanup: ExitStack) -> Iterator[Frame]:
    if settings.recording:
        return _loop_recording(settings, settings.recording)
    for device in _import_sdk().context().query_devices():
        serial = _get_info(device, "serial_number")
        if settings.camera in ("", serial) and list_profiles(device, "depth"):
            return CaptureSession(device, settings, cleanup).read_frames()
    serial_clause = settings.camera and f" with serial {settings.camera}"
    raise UnavailableError(f"no RealSense camera{serial_clause} is attached")


def attached(settings: Settings) -> Iterator[DeviceInfo]:
    for device in _import_sdk().context().query_devices():
        is_usb2 = _get_info(device, "usb_type_descriptor").startswith("2")
        model = _get_info(device, "name") + (", on USB 2: few modes work" if is_usb2 else "")
        yield DeviceInfo(_get_info(device, "serial_number"), model)


def diagnose_host(usb_devices: list[UsbDevice]) -> Iterator[str]:
    # The pyrealsense2 wheel streams through Video4Linux, not through the USB node.
    yield from filter(None, (device.check_video_access() for device in usb_devices))
    if any(device.matches(_DISCONTINUED_USB_IDS) for device in usb_devices):
        with suppress(metadata.PackageNotFoundError):
            version = metadata.version("pyrealsense2")
            if tuple(map(int, version.split(".")[:2])) >= (2, 55):
                yield (
                    f"pyrealsense2 {version} does not support the L515 or SR300: "
                    "pip install 'pyrealsense2<2.55'"
                )


def play(path: Path) -> Generator[Frame, None, None]:
    """Yield every depth frame of a recording once, with its stored time."""
    return process.play_recording(__name__, path)


def read_recording(path: Path, cleanup: ExitStack) -> Iterator[Frame]:
    """Implement `play`, in the child process."""
    device = _import_sdk().context().load_device(str(path))
    return CaptureSession(device, Settings(), cleanup, is_real_time=False).read_frames()


def _loop_recording(settings: Settings, path: Path) -> Iterator[Frame]:
    while True:
        with ExitStack() as cleanup:
            device = _import_sdk().context().load_device(str(path))
            yield from CaptureSession(device, settings, cleanup).read_frames()


@dataclass(frozen=True)
class _StreamImage:
    pixels: np.ndarray
    time_s: float
    depth_scale: float | None
    """None for colour and infrared."""


class CaptureSession:
    """The started sensors of a camera or a recording."""

    def __init__(
        self, device: Any, settings: Settings, cleanup: ExitStack, is_real_time: bool = True
    ) -> None:
        self._device, self._is_real_time = device, is_real_time
        self._images: Queue[_StreamImage] = Queue(maxsize=4)
        self._closing = Event()
        self._playback = device.as_playback() if device.is_playback() else None
        depth, image = select_profiles(device, settings.size, settings.fps, settings.image)
        self._lens, self._calibration, self._assumed = read_lens(depth.profile), None, ()
        if image:
            try:
                self._calibration = read_image_calibration(depth.profile, image.profile)
            except (InputError, RuntimeError):
                self._assumed, image = (_UNCALIBRATED_NOTE,), None
        self._depth_fps, self._image_fps = depth.profile.fps(), image and image.profile.fps()

        sensors = device.query_sensors()
        depth_sensor = sensors[depth.sensor_index]
        is_emitter_on = _configure_emitter(
            depth_sensor, None if self._playback else settings.emitter
        )
        is_infrared = image and image.profile.stream_type().name == "infrared"
        if is_infrared and is_emitter_on and settings.emitter is None:
            self._assumed = (_EMITTER_NOTE,)

        if self._playback:
            self._playback.set_real_time(is_real_time)
            self._playback.pause()  # Otherwise the first sensor plays before the second starts.
        selected = [entry for entry in (depth, image) if entry]
        sensor_indices = sorted({entry.sensor_index for entry in selected})
        for index in sensor_indices:
            sensors[index].open(
                [entry.profile for entry in selected if entry.sensor_index == index]
            )
            cleanup.callback(_release_if_connected, sensors[index].close)
        self._default_depth_scale = depth_sensor.as_depth_sensor().get_depth_scale()
        for index in sensor_indices:
            sensors[index].start(self._on_sdk_frame)
            cleanup.callback(_release_if_connected, sensors[index].stop)
        cleanup.callback(self._closing.set)
        if self._playback:
            self._playback.resume()

    def read_frames(self) -> Iterator[Frame]:
        pairs = _pair_images(self._receive_images(), self._image_fps, self._is_real_time)
        for number, (depth, image) in enumerate(pairs):
            scale = depth.depth_scale or 0.0
            frame = Frame(
                convert_to_metres(depth.pixels, scale),
                lens=self._lens,
                depth_scale=scale,
                time_s=depth.time_s,
                number=number,
                assumed=self._assumed,
            )
            if image and self._calibration:
                frame = register_image(frame, image.pixels, self._calibration)
            elif image:
                frame = replace(frame, image=image.pixels)
            yield frame

    def _receive_images(self) -> Iterator[_StreamImage]:
        # Waiting one frame period at the end also paces a recording that loops.
        timeout_s = 1 / max(self._depth_fps, 5)
        while True:
            has_ended = self._playback and self._playback.current_status().name == "stopped"
            try:
                yield self._images.get(timeout=timeout_s)
            except Empty:
                if has_ended:
                    return

    def _on_sdk_frame(self, sdk_frame: Any) -> None:
        """Copy a frame on the SDK's thread: it stalls once 16 are held, even by a NumPy view."""
        video = sdk_frame.as_video_frame()
        pixel_shape, dtype, to_rgb = PIXEL_FORMATS[video.profile.format().name]
        shape = (video.height, video.width, *pixel_shape)
        data = np.asanyarray(video.get_data())
        pixels = native.copy_pixels(data.ctypes.data, shape, dtype, video.stride_in_bytes)
        time_s, scale = video.timestamp / 1000, None
        if self._is_real_time and abs(time_s - time.time()) > _MAX_CLOCK_OFFSET_S:
            time_s = time.time()  # The camera's clock is not synchronised with the host's.
        if sdk_frame.is_depth_frame():
            # The SDK's float32 0.001 is 0.0010000000474974513.
            units = sdk_frame.as_depth_frame().get_units() or self._default_depth_scale
            scale = float(f"{units:.7g}")
        image = _StreamImage(
            pixels if to_rgb is None else cv2.cvtColor(pixels, to_rgb), time_s, scale
        )
        while not self._closing.is_set():
            with suppress(Full):
                return self._images.put(image, timeout=0.02)
            if self._is_real_time:
                with suppress(Empty):
                    self._images.get_nowait()


def _configure_emitter(depth_sensor: Any, is_enabled: bool | None) -> bool:
    """Switch the projector unless `is_enabled` is None, and return whether it is on."""
    option = _import_sdk().option.emitter_enabled
    if not depth_sensor.supports(option):
        if is_enabled:
            raise InputError("emitter=on: this camera has no switchable emitter")
        return False
    if is_enabled is not None:
        depth_sensor.set_option(option, float(is_enabled))
    return bool(depth_sensor.get_option(option))


def _pair_images(
    stream_images: Iterable[_StreamImage], image_fps: int | None, is_real_time: bool
) -> Iterator[tuple[_StreamImage, _StreamImage | None]]:
    """Pair each depth image with the nearest image in time, delaying it while one is due."""
    pending_depths: list[_StreamImage] = []
    images: list[_StreamImage] = []

    def pop_pair() -> tuple[_StreamImage, _StreamImage | None]:
        depth = pending_depths.pop(0)
        recent = (image for image in images if abs(image.time_s - depth.time_s) < _MAX_IMAGE_LAG_S)
        return depth, min(recent, key=lambda image: abs(image.time_s - depth.time_s), default=None)

    for stream_image in stream_images:
        if stream_image.depth_scale is None:
            images = [*images[-_MAX_PENDING_IMAGES:], stream_image]
        else:
            pending_depths.append(stream_image)
        while pending_depths and (
            not image_fps
            or len(pending_depths) > (1 if is_real_time else _MAX_PENDING_IMAGES)
            or (images and images[-1].time_s > pending_depths[0].time_s - 0.5 / image_fps)
        ):
            yield pop_pair()
    while pending_depths:
        yield pop_pair()


def _get_info(device: Any, name: str) -> str:
    key = getattr(_import_sdk().camera_info, name)
    return device.get_info(key) if device.supports(key) else ""


def _release_if_connected(release: Callable[[], None]) -> None:
    with suppress(RuntimeError):
        release()


def _import_sdk() -> Any:
    try:
        return import_module("pyrealsense2")
    except ImportError as error:
        advice = "pip install 'rangesight[realsense]', and on Linux apt install libusb-1.0-0"
        if platform.machine().lower().startswith(("arm", "aarch")):
            advice = (
                "on ARM, few Python versions have a wheel: build librealsense from source "
                "with -DBUILD_PYTHON_BINDINGS=ON"
            )
        raise UnavailableError(f"pyrealsense2 cannot be loaded ({error}): {advice}") from None
