"""Store a frame losslessly as ordinary image files, which people and other tools can open."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat

from ..codecs import image_decoder
from ..codecs.depth_units import check_scale, convert_to_metres
from ..codecs.frame_decoder import make_lens
from ..frame import Frame, ImageKind
from ..source_types import translate_read_errors

_FLAG_LAYERS = ("mask", "coverage", "unreliable")


class FrameMetadata(BaseModel):
    """What a frame's image files cannot hold."""

    files: dict[Literal["depth", "image", "mask", "coverage", "unreliable", "rays"], str]
    """Each layer's file name, after the frame's stem and an underscore."""
    depth_scale: float | None = None
    image_kind: ImageKind | None = None
    time_s: FiniteFloat | None = None
    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None
    distortion: tuple[float, ...] = ()


def write_frame_files(stem: Path, frame: Frame) -> FrameMetadata:
    """Write `STEM_depth.png` and so on. Integer layers are PNG; float layers are NumPy files."""
    depth, lens = frame.depth_m, frame.lens
    if frame.depth_scale:
        units = np.rint(depth / np.float32(frame.depth_scale)).clip(0, 65535).astype(np.uint16)
        depth = (
            units if np.array_equal(convert_to_metres(units, frame.depth_scale), depth) else depth
        )
    layers = {"depth": depth, "image": frame.image, "rays": lens and lens.measured_rays}
    layers |= {name: getattr(frame, name) for name in _FLAG_LAYERS}
    files = {}
    for name, pixels in layers.items():
        if pixels is None:
            continue
        role = frame.image_kind if name == "image" else name
        files[name] = f"{role}.npy" if pixels.dtype.kind == "f" else f"{role}.png"
        Path(f"{stem}_{files[name]}").write_bytes(_encode_layer(pixels))
    intrinsics = ("fx", "fy", "cx", "cy", "distortion") if lens else ()
    return FrameMetadata(
        files=files,
        depth_scale=frame.depth_scale,
        image_kind=frame.image_kind,
        time_s=frame.time_s,
        **{key: getattr(lens, key) for key in intrinsics},
    )


def read_frame_files(stem: Path, metadata: FrameMetadata) -> Frame:
    """Read what `write_frame_files` wrote. Raises `InputError`."""
    with translate_read_errors(stem):
        layers = {}
        for name, suffix in metadata.files.items():
            path = stem.with_name(f"{stem.name}_{suffix}")  # Refuses a suffix with a separator.
            layers[name] = image_decoder.decode(image_decoder.read_file(path), str(path))
        depth = layers.pop("depth")
        check_scale(metadata.depth_scale)
        if depth.dtype.kind != "f" and metadata.depth_scale:
            depth = convert_to_metres(depth, metadata.depth_scale)
        lens = make_lens(metadata.fx, metadata.fy, metadata.cx, metadata.cy, metadata.distortion)
        rays = layers.pop("rays", None)
        return Frame(
            depth,
            image_kind=metadata.image_kind,
            lens=lens and replace(lens, measured_rays=rays),
            depth_scale=metadata.depth_scale,
            time_s=metadata.time_s,
            name=str(stem),
            **layers,
        )


def _encode_layer(pixels: np.ndarray) -> bytes:
    if pixels.dtype.kind != "f":
        return image_decoder.encode_png(pixels * np.uint8(255) if pixels.dtype == bool else pixels)
    stream = io.BytesIO()
    np.save(stream, pixels, allow_pickle=False)
    return stream.getvalue()
