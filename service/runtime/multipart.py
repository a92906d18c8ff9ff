"""Read a posted frame, from a multipart form or a binary frame message."""

import re
from dataclasses import replace
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema
from pydantic_core import PydanticCustomError
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from ...drivers import Box, Frame, ImageKind, InputError, message
from ...drivers.calibration.calibration_file import CalibrationFile
from ...drivers.calibration.discovery import parse_calibration
from ...drivers.calibration.keys import CAMERA_JSON
from ...drivers.codecs.depth_encodings import DepthEncoding, parse_depth_encoding
from ...drivers.codecs.frame_decoder import parse_image_kind
from ...drivers.errors import TooLargeError
from ...drivers.frame_builder import decode_frame
from ...drivers.source_types import SourceOptions
from ...drivers.validation import validate_fields
from ..schemas import BaseSchema

FORM = "multipart/form-data"
MESSAGE = "application/octet-stream"

_IMAGE_FIELDS = ("depth", "image", "mask")
_OPTION_FIELDS = ("depth_scale", "depth_encoding", "fx", "fy", "cx", "cy", "image_kind")
_MAX_CALIBRATION_BYTES = 16 << 10
_MAX_MAT_BYTES = 8 << 20  # YCB-Video's also hold an image, which is skipped.
_MAX_PARTS = 32
_MAX_FIELD_BYTES = 1024
_BOX = r"^\[?\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*\]?$"


def _split_box(text: str) -> tuple[str, ...]:
    if not (match := re.match(_BOX, text.strip())):
        raise PydanticCustomError("box", "must be four whole numbers: left,top,right,bottom")
    return match.groups()


_File = Annotated[bytes, WithJsonSchema({"type": "string", "format": "binary"})]
_Box = Annotated[
    Box, BeforeValidator(_split_box), WithJsonSchema({"type": "string", "pattern": _BOX})
]


class FrameForm(BaseSchema):
    """One frame. Only `depth` is required."""

    depth: _File
    """16-bit PNG, PGM or TIFF; or floats in metres as TIFF, EXR, PFM, .npy or .npz."""
    image: _File | None = None
    """Colour, grey or amplitude of the same view as depth, at any resolution."""
    mask: _File | None = None
    """Not zero on the object that is meant."""
    calibration: _File | None = None
    """A calibration file, such as camera.json or a ROS camera_info.yaml. It may be repeated."""
    depth_encoding: Annotated[DepthEncoding, BeforeValidator(parse_depth_encoding)] | None = None
    """How depth is stored, where no scale can express it."""
    depth_scale: float | None = None
    """Metres per unit of integer depth; left out, millimetres are assumed."""
    fx: float | None = None
    """Focal length in depth pixels. Sizes need it."""
    fy: float | None = None
    """The vertical focal length, if it differs."""
    cx: float | None = None
    """The principal point's column. Positions need it."""
    cy: float | None = None
    """The principal point's row."""
    box: _Box | None = None
    """Where the object is: left,top,right,bottom in pixels; right and bottom are exclusive."""
    image_kind: Annotated[ImageKind, BeforeValidator(parse_image_kind)] | None = None
    """By default it follows the image: colour for RGB, grey for 8 bits, else amplitude."""


def read_frame(body: bytes, content_type: str, max_pixels: int) -> Frame:
    """Decode a request's body. This blocks, so it belongs on a worker thread."""
    kind, options = parse_options_header(content_type)
    if kind == MESSAGE.encode():
        return message.decode(body, max_pixels=max_pixels)[0]
    if kind != FORM.encode() or not options.get(b"boundary"):
        raise InputError(
            f"post the frame as {FORM} (curl -F depth=@FILE), or as a frame message in {MESSAGE}"
        )
    parts, calibration = _parse_form(body, options[b"boundary"])
    form = validate_fields(FrameForm, parts, "the form")
    frame = decode_frame(
        form.depth,
        form.image,
        form.mask,
        options=SourceOptions(**{name: getattr(form, name) for name in _OPTION_FIELDS}),
        calibration=calibration,
        box=form.box,
        max_pixels=max_pixels,
    )
    unknown_names = sorted(parts.keys() - FrameForm.model_fields.keys())
    notes = tuple(f"ignored the unknown form field {name!r}" for name in unknown_names)
    return replace(frame, assumed=frame.assumed + notes) if notes else frame


def _parse_form(
    body: bytes, boundary: bytes
) -> tuple[dict[str, bytes | str], list[CalibrationFile]]:
    """Return files as bytes and fields as text, without blank ones, and the calibration files."""
    parts: dict[str, bytes | str] = {}
    calibration = []
    for disposition, content in _split_form(body, boundary):
        name, file_name = _parse_disposition(disposition)
        if not content and not file_name:
            continue
        if name in parts:
            raise InputError(f"the form has {name!r} twice: post one frame a request")
        if name == "calibration":
            calibration.append(_parse_calibration_part(content, file_name))
        elif name in _IMAGE_FIELDS:
            parts[name] = content
        elif file_name and name not in FrameForm.model_fields:
            raise InputError(
                f"the form's files must be named calibration, depth, image or mask, not {name!r}"
            )
        elif len(content) > _MAX_FIELD_BYTES:
            raise TooLargeError(f"the form field {name!r} is over {_MAX_FIELD_BYTES} bytes")
        else:
            parts[name] = content.decode(errors="replace")
    return parts, calibration


@lru_cache(maxsize=2 * _MAX_PARTS)  # A client repeats its headers in every request.
def _parse_disposition(header: bytes) -> tuple[str, str]:
    """Return a part's field name and file name."""
    options = parse_options_header(header)[1]
    name, file_name = (
        options.get(key, b"").decode(errors="replace") for key in (b"name", b"filename")
    )
    return name[:40], file_name


def _parse_calibration_part(content: bytes, file_name: str) -> CalibrationFile:
    """Parse a file by its name's suffix. A part without one is read as camera.json."""
    path = PureWindowsPath(" ".join(file_name.split())[-100:])
    max_bytes = _MAX_MAT_BYTES if path.suffix.lower() == ".mat" else _MAX_CALIBRATION_BYTES
    if len(content) > max_bytes:
        raise TooLargeError(f"the calibration file {path.name!r} is over {max_bytes:,} bytes")
    return parse_calibration(content, path.name if path.suffix else CAMERA_JSON)


def _split_form(body: bytes, boundary: bytes) -> list[tuple[bytes, bytes]]:
    """Return each part's Content-Disposition and content.

    Starlette's form reader would do this on the event loop and spool large files to disk.
    """
    parts: list[tuple[dict[bytes, bytes], list[bytes]]] = []
    names: list[bytes] = []
    ended: list[bool] = []

    def begin_part() -> None:
        if len(parts) == _MAX_PARTS:
            raise TooLargeError(f"the form has more than {_MAX_PARTS} parts")
        parts.append(({}, []))

    def store_header_value(data: bytes, start: int, end: int) -> None:
        parts[-1][0][names[-1]] = data[start:end]

    parser = {
        "on_part_begin": begin_part,
        "on_header_field": lambda data, start, end: names.append(data[start:end].lower()),
        "on_header_value": store_header_value,
        "on_part_data": lambda data, start, end: parts[-1][1].append(data[start:end]),
        "on_end": lambda: ended.append(True),
    }
    try:
        MultipartParser(boundary, parser).write(body)  # pyright: ignore[reportArgumentType]
    except FormParserError as error:
        raise InputError(f"the form is not valid multipart data: {error}") from None
    if not ended:
        raise InputError("the form is truncated: its closing boundary is missing")
    return [(head.get(b"content-disposition", b""), b"".join(data)) for head, data in parts]


def _build_form_schema() -> dict[str, Any]:
    """Describe the form with blank in place of null, or Swagger UI fills in placeholder values."""
    schema = FrameForm.model_json_schema()
    for field in schema["properties"].values():
        if "default" in field:
            field["default"] = ""
        field.update(field.pop("anyOf", [{}])[0])
    return schema


FRAME_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            FORM: {"schema": _build_form_schema()},
            MESSAGE: {"schema": {"type": "string", "format": "binary"}},
        },
    }
}
"""The `openapi_extra` of a route that reads a frame."""
