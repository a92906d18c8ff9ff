"""Azure Kinect and Orbbec Femto recordings: Matroska with DEPTH, COLOR and IR tracks."""

# pyright: reportMissingModuleSource=false

import re
from collections.abc import Generator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.error import FFmpegError
from av.stream import AttachmentStream, Discard

from ..calibration.k4a_calibration import parse_k4a_calibration
from ..calibration.registration import ImageCameraCalibration, register_image, scale_lens
from ..codecs.depth_units import MILLIMETRE, DepthUnits
from ..codecs.image_decoder import check_size
from ..errors import InputError
from ..frame import Frame
from ..source_types import Source, SourceOptions
from ..time_sync import NO_IMAGE_IN_TIME, pair_by_timestamp

_Size = tuple[int, int]
_MIN_COLOUR_WIDTH = 960
_SEGMENT = re.compile(rb"\x18\x53\x80\x67\x01(.{7})", re.DOTALL)  # Its id, and its length.


def open_recording(path: Path, options: SourceOptions) -> Source:
    with _open_container(path) as container:
        sizes = {
            _get_title(track): (track.cctx.width, track.cctx.height)
            for track in container.streams.video
        }
        attached = [track for track in container.streams if isinstance(track, AttachmentStream)]
        data = next((track.data for track in attached if track.name == "calibration.json"), None)
    if "DEPTH" not in sizes:
        raise InputError("it is a video without a DEPTH track, not an Azure Kinect depth recording")
    for title, size in sizes.items():
        check_size(*size, f"the {title} track")
    lens, colour_camera, assumed = None, None, ()
    # Colour is finer than depth can use, and JPEG decodes much quicker at a half or a quarter.
    halvings = (sizes.get("COLOR", (0, 0))[0] // (2 * _MIN_COLOUR_WIDTH)).bit_length()
    if data:
        lenses = parse_k4a_calibration(data, sizes["DEPTH"], sizes.get("COLOR"))
        lens, colour_camera = lenses.depth_lens, lenses.colour
    if "COLOR" in sizes and not colour_camera:
        assumed = ("colour is left out: it comes from another lens, and no calibration is stored",)
    if _is_truncated(path):
        assumed += ("the recording was cut off: its last frames may be missing",)
    image_track = "COLOR" if colour_camera else "IR" if "IR" in sizes else None

    def read() -> Generator[Frame, None, None]:
        units = DepthUnits(options.depth_scale or MILLIMETRE)
        with ExitStack() as files:
            depths = files.enter_context(closing(_read_packets(path, "DEPTH")))
            images = files.enter_context(closing(_read_packets(path, image_track, halvings)))
            for time_s, depth, image in pair_by_timestamp(depths, images):
                notes = (*assumed, NO_IMAGE_IN_TIME) if image_track and not image else assumed
                frame = units.frame(
                    _decode_grey16(depth, sizes["DEPTH"]), notes, lens=lens, time_s=time_s
                )
                if image and colour_camera:
                    frame = _attach_colour(frame, image, colour_camera, sizes["COLOR"])
                elif image:
                    frame = replace(frame, image=_decode_grey16(image, sizes["IR"]))
                yield frame

    return Source("k4a-mkv", read)


@contextmanager
def _open_container(path: Path) -> Generator[InputContainer, None, None]:
    # Absolute, so that FFmpeg cannot take the start of a name for a protocol.
    with av.open(str(path.absolute()), format="matroska") as container:
        yield container


def _is_truncated(path: Path) -> bool:
    """FFmpeg ends a truncated file as it does a complete one."""
    with path.open("rb") as file:
        segment = _SEGMENT.search(file.read(256))
    return bool(segment and segment.end() + int.from_bytes(segment[1]) > path.stat().st_size)


def _get_title(track: av.VideoStream) -> str:
    return track.metadata.get("title", "")


def _read_packets(
    path: Path, title: str | None, halvings: int = 0
) -> Generator[tuple[float, av.Packet], None, None]:
    if title is None:
        return
    with _open_container(path) as container:
        track = next(track for track in container.streams.video if _get_title(track) == title)
        if halvings and track.cctx.name == "mjpeg":
            track.cctx.options = {"lowres": str(halvings)}
        for other in container.streams:
            if other.index != track.index:
                other.discard = Discard.all
        for packet in container.demux(track):
            if packet.pts is not None and packet.size and packet.time_base:
                yield float(packet.pts * packet.time_base), packet


def _decode_grey16(packet: av.Packet, size: _Size) -> np.ndarray:
    width, height = size
    if packet.size != 2 * width * height:
        raise InputError(f"a frame has {packet.size:,} bytes, not 16 bits for {width}x{height}")
    return np.frombuffer(bytes(packet), ">u2").reshape(height, width).astype(np.uint16)


def _attach_colour(
    frame: Frame, packet: av.Packet, colour_camera: ImageCameraCalibration, size: _Size
) -> Frame:
    try:
        images = [image for image in packet.decode() if isinstance(image, av.VideoFrame)]
    except FFmpegError:
        images = []
    if not images:  # These cameras are known to send a broken JPEG occasionally.
        return replace(frame, assumed=(*frame.assumed, "a damaged colour image is left out"))
    colour_camera = replace(
        colour_camera, lens=scale_lens(colour_camera.lens, images[0].width / size[0])
    )
    return register_image(frame, images[0].to_ndarray(format="rgb24"), colour_camera)
