"""A Frame as one binary message, losslessly: header length, JSON header, then the parts.

Streams, camera processes, recordings and the model file all use it. docs/reference/frame-message.md
is the specification. Decoding is safe on untrusted bytes.
"""

import json
import math
import struct
import zlib
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from .codecs import frame_decoder, image_decoder
from .codecs.depth_units import DepthUnits, check_scale, convert_to_metres
from .errors import InputError, TooLargeError
from .frame import MAX_PIXELS, Frame
from .validation import parse_json_object, validate_fields

MAX_HEADER_BYTES = 64 * 1024
_LENGTH = struct.Struct("<I")

# The type of a raw value, and the shape of one pixel.
_RAW = {
    "uint8": ("<u1", ()),
    "uint16": ("<u2", ()),
    "float32": ("<f4", ()),
    "rgb8": ("<u1", (3,)),
    "float32x2": ("<f4", (2,)),
}
_RAW_ENCODINGS_BY_PART = {
    "depth": ("uint16", "float32"),
    "image": ("rgb8", "uint8", "uint16", "float32"),
    "mask": ("uint8",),
    "coverage": ("uint8",),
    "unreliable": ("uint8",),
    "rays": ("float32x2",),
}
_BOOLEAN_LAYERS = ("mask", "coverage", "unreliable")


class _Part(BaseModel):
    name: Literal["depth", "image", "mask", "coverage", "unreliable", "rays"]
    encoding: Literal["file", "png", "jpeg", "uint8", "uint16", "float32", "rgb8", "float32x2"]
    bytes: Annotated[int, Field(ge=0)]
    zlib: bool = False


class _Header(BaseModel):
    parts: Annotated[list[_Part], Field(max_length=len(_RAW_ENCODINGS_BY_PART))]
    width: int | None = None
    height: int | None = None
    depth_scale: float | None = None
    source_depth_scale: float | None = None
    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None
    distortion: tuple[float, ...] = ()
    box: tuple[int, int, int, int] | None = None
    image_kind: str | None = None
    time_s: Annotated[float, Field(allow_inf_nan=False)] | None = None
    number: Annotated[int, Field(ge=0, lt=2**63)] = 0
    name: str = ""
    assumed: tuple[str, ...] = ()
    ros_frame_id: Annotated[str, Field(max_length=256)] = ""
    ros_stamp_ns: Annotated[int, Field(ge=0, lt=2**31 * 10**9)] | None = None


def encode(frame: Frame, *, compress: bool = False, **header: Any) -> bytes:
    """Return the message for `frame`, with any further keys, such as `id`, in its header."""
    if reserved_keys := header.keys() & _Header.model_fields.keys():
        raise ValueError(f"the header keys {sorted(reserved_keys)} belong to the frame")
    depth, depth_scale = _select_stored_depth(frame)
    lens = frame.lens
    layers = {
        "depth": depth,
        "image": frame.image,
        **{name: getattr(frame, name) for name in _BOOLEAN_LAYERS},
        "rays": lens and lens.measured_rays,
    }
    parts = [
        _pack_part(name, layer, compress) for name, layer in layers.items() if layer is not None
    ]
    fields = {
        "width": frame.shape[1],
        "height": frame.shape[0],
        "depth_scale": depth_scale,
        "source_depth_scale": frame.depth_scale if depth.dtype.kind == "f" else None,
        **{key: lens and getattr(lens, key) for key in ("fx", "fy", "cx", "cy")},
        "distortion": (lens and list(lens.distortion)) or None,
        "box": frame.box,
        "image_kind": frame.image_kind,
        "time_s": frame.time_s,
        "number": frame.number,
        "name": frame.name or None,
        "assumed": frame.assumed or None,
        "ros_frame_id": frame.frame_id or None,
        "ros_stamp_ns": frame.stamp_ns,
        "parts": [description for description, _ in parts],
    }
    header.update((key, value) for key, value in fields.items() if value is not None)
    text = json.dumps(header, separators=(",", ":"), default=np.generic.item).encode()
    return b"".join([_LENGTH.pack(len(text)), text, *(payload for _, payload in parts)])


def read_header(data: bytes) -> dict[str, Any]:
    """Return the whole header without touching the pixels."""
    return parse_json_object(
        bytes(data[_LENGTH.size : _find_header_end(data)]), "the message's header"
    )


def decode(data: bytes, *, max_pixels: int = MAX_PIXELS) -> tuple[Frame, dict[str, Any]]:
    """Return the frame, and the keys of the header that are not the frame's."""
    fields = read_header(data)
    header = validate_fields(_Header, fields, "the message's header")
    check_scale(header.source_depth_scale)
    layers = _unpack_parts(header, memoryview(data)[_find_header_end(data) :], max_pixels)
    lens = frame_decoder.make_lens(header.fx, header.fy, header.cx, header.cy, header.distortion)
    if "rays" in layers:
        if lens is None:
            raise InputError("a message with rays needs a rough focal length too: give fx")
        lens = replace(lens, measured_rays=layers.pop("rays"))
    frame = DepthUnits(header.depth_scale).frame(
        layers.pop("depth"),
        assumed=header.assumed,
        image_kind=frame_decoder.parse_image_kind(header.image_kind),
        lens=lens,
        box=header.box,
        time_s=header.time_s,
        number=header.number,
        name=header.name,
        frame_id=header.ros_frame_id,
        stamp_ns=header.ros_stamp_ns,
        **layers,
    )
    if header.source_depth_scale:
        frame = replace(frame, depth_scale=header.source_depth_scale)
    return frame, {key: value for key, value in fields.items() if key not in _Header.model_fields}


def _select_stored_depth(frame: Frame) -> tuple[np.ndarray, float]:
    """Return depth as the source's integers where they give back identical floats."""
    scale = frame.depth_scale
    if scale and scale < 1 and frame.depth_m.max() / scale < 65535.5:
        units = np.rint(frame.depth_m / np.float32(scale)).astype(np.uint16)
        if np.array_equal(convert_to_metres(units, scale), frame.depth_m):
            return units, scale
    return frame.depth_m, 1.0


def _pack_part(name: str, layer: np.ndarray, compress: bool) -> tuple[dict[str, Any], bytes]:
    if name in _BOOLEAN_LAYERS:
        layer = layer.astype(np.uint8)
    encoding = "float32x2" if name == "rays" else "rgb8" if layer.ndim == 3 else layer.dtype.name
    description: dict[str, Any] = {"name": name, "encoding": encoding}
    if compress and layer.dtype.kind != "f":
        description["encoding"] = "png"
        payload = image_decoder.encode_png(layer)
    else:
        payload = layer.astype(_RAW[encoding][0], copy=False).tobytes()
        if compress:
            description["zlib"] = True
            payload = zlib.compress(payload, 1)
    return description | {"bytes": len(payload)}, payload


def _find_header_end(data: bytes) -> int:
    if len(data) < _LENGTH.size:
        raise InputError("the message is too short: it starts with a 4-byte header length")
    (length,) = _LENGTH.unpack_from(data)
    if _LENGTH.size + length > len(data):
        raise InputError(
            f"the message has {len(data):,} bytes, but its first four (a little-endian uint32) "
            f"declare a header of {length:,}"
        )
    if length > MAX_HEADER_BYTES:
        raise TooLargeError(f"the header has {length:,} bytes; the limit is {MAX_HEADER_BYTES:,}")
    return _LENGTH.size + length


def _unpack_parts(header: _Header, body: memoryview, max_pixels: int) -> dict[str, np.ndarray]:
    names = [part.name for part in header.parts]
    if "depth" not in names or len(set(names)) < len(names):
        raise InputError(f"a message needs a depth part and no part twice, but has {names}")
    declared_bytes = sum(part.bytes for part in header.parts)
    if declared_bytes != len(body):
        raise InputError(f"the parts add up to {declared_bytes:,} bytes, but {len(body):,} follow")
    layers = {}
    for part in header.parts:
        payload, body = body[: part.bytes], body[part.bytes :]
        unpack = _unpack_raw if part.encoding in _RAW else _unpack_file
        layers[part.name] = unpack(part, payload, header, max_pixels)
    return layers


def _unpack_file(part: _Part, payload: memoryview, header: _Header, max_pixels: int) -> np.ndarray:
    input_name, data = f"the {part.name} part", bytes(payload)
    if part.name == "rays" or part.zlib:
        raise InputError(f"{input_name} must be raw values, not a file")
    if part.name == "depth":
        return frame_decoder.decode_depth(data, input_name, max_pixels)
    if part.name == "image":
        return frame_decoder.decode_image(
            data, input_name, frame_decoder.parse_image_kind(header.image_kind), max_pixels
        )
    return frame_decoder.decode_mask(data, input_name, max_pixels)


def _unpack_raw(part: _Part, payload: memoryview, header: _Header, max_pixels: int) -> np.ndarray:
    input_name = f"the {part.name} part"
    if part.encoding not in (allowed := _RAW_ENCODINGS_BY_PART[part.name]):
        raise InputError(f"{input_name} must be {' or '.join(allowed)}, not {part.encoding}")
    if header.width is None or header.height is None:
        raise InputError(f"{input_name} is raw values, so the header needs width and height")
    image_decoder.check_size(header.width, header.height, input_name, max_pixels)
    value_type, pixel_shape = _RAW[part.encoding]
    shape = (header.height, header.width, *pixel_shape)
    expected_bytes = math.prod(shape) * np.dtype(value_type).itemsize
    values = _inflate(payload, expected_bytes, input_name) if part.zlib else payload
    if len(values) != expected_bytes:
        raise InputError(
            f"{input_name} has {len(values):,} bytes, but {header.width}x{header.height} "
            f"{part.encoding} needs {expected_bytes:,}"
        )
    # The copy is aligned and writable, so compiled loops receive only one kind of array.
    return np.frombuffer(values, value_type).reshape(shape).copy()


def _inflate(payload: memoryview, size: int, input_name: str) -> bytes:
    inflater = zlib.decompressobj()
    try:
        values = inflater.decompress(payload, size + 1)
    except zlib.error as error:
        raise InputError(f"{input_name} is not zlib data: {error}") from None
    if not inflater.eof:
        raise InputError(f"{input_name} is truncated, or unpacks to more than {size:,} bytes")
    return values
