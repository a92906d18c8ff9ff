import json
import struct
import zlib

import numpy as np
import pytest
from files import (
    assert_reads_or_rejects,
    assert_same_frame,
    corrupt_bytes,
    encode_image,
    get_depth_mm,
    make_colour,
    make_depth_mm,
)
from hypothesis import given
from hypothesis import strategies as st

from rangesight.drivers import Frame, InputError, Lens, message
from rangesight.drivers.errors import TooLargeError
from rangesight.drivers.frame_builder import decode_frame

DEPTH = make_depth_mm()
RAW = DEPTH.astype("<u2").tobytes()
PART = {"name": "depth", "encoding": "uint16", "bytes": len(RAW)}
HEADER = {"width": 16, "height": 12, "parts": [PART]}


def build_message(header, body=RAW):
    text = json.dumps(header).encode()
    return struct.pack("<I", len(text)) + text + body


@st.composite
def frames(draw):
    random = np.random.default_rng(draw(st.integers(0)))
    shape = draw(st.tuples(st.integers(1, 9), st.integers(1, 9)))

    def draw_optional(*values):
        return draw(st.sampled_from([None, *values]))

    units = random.integers(0, 65536, shape).astype(np.uint16)
    scale = draw_optional(0.001, 0.0002, 0.0010000000474974513)
    noise = random.random(shape, np.float32)
    image, kind = draw_optional(
        (make_colour(shape=shape), "colour"),
        (units, "grey"),
        (units.astype(np.uint8), "amplitude"),
        (noise, "amplitude"),
    ) or (None, None)
    rays = random.random((*shape, 2), np.float32)
    return Frame(
        units * np.float32(scale) if scale and draw(st.booleans()) else noise * 90,
        image,
        kind,
        lens=draw_optional(
            Lens(9, 8), Lens(9, 8, 0, 1.5, (0.1, 0, 0, 0)), Lens(9, 8, 1, 1, (), rays)
        ),
        mask=draw_optional(noise > 0.5),
        box=draw_optional((0, 0, 1, 1)),
        coverage=draw_optional(noise > 0.2),
        unreliable=draw_optional(noise > 0.9),
        depth_scale=scale,
        time_s=draw_optional(0.0, 1.7e9 + 1 / 3),
        number=draw(st.integers(0, 2**40)),
        name=draw(st.text(max_size=5)),
        assumed=draw_optional(("one thing", "another")) or (),
    )


@given(frames(), st.booleans())
def test_message_preserves_every_field(frame, compress):
    data = message.encode(frame, compress=compress, id="é", more=[1])
    decoded, header = message.decode(data)
    assert_same_frame(decoded, frame)
    assert header == {"id": "é", "more": [1]}
    assert message.read_header(data)["id"] == "é"


def test_encode_stores_integer_depth_as_integers():
    data = message.encode(decode_frame(encode_image(DEPTH)))
    assert data.endswith(RAW)


def test_decode_accepts_minimal_header():
    frame, header = message.decode(build_message(HEADER | {"id": 7}))
    np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)
    assert header == {"id": 7}
    assert "millimetres" in frame.assumed[0]


def test_decode_needs_no_size_for_file_parts():
    files = {"depth": encode_image(DEPTH), "image": encode_image(make_colour(), ".jpg")}
    parts = [{"name": name, "encoding": "file", "bytes": len(f)} for name, f in files.items()]
    frame, _ = message.decode(build_message({"parts": parts, "fx": 20}, b"".join(files.values())))
    assert (frame.shape, frame.image_kind, frame.lens) == ((12, 16), "colour", Lens(20, 20))


def test_decode_scales_float_millimetres():
    body = DEPTH.astype("<f4").tobytes()
    parts = [PART | {"encoding": "float32", "bytes": len(body)}]
    frame, _ = message.decode(build_message(HEADER | {"parts": parts, "depth_scale": 0.001}, body))
    np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)


BOMB = zlib.compress(bytes(10_000_000))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\1", "too short"),
        (encode_image(DEPTH), "declare a header"),
        (struct.pack("<I", 2) + b"[]", "JSON object"),
        (struct.pack("<I", 60_000) + b"[" * 60_000, "not valid JSON"),
        (build_message(HEADER | {"name": "x" * 70_000}), "limit"),
        (build_message({}), "parts"),
        (build_message(HEADER, RAW[:-1]), "add up"),
        (build_message(HEADER | {"width": 15}), "15x12 uint16 needs 360"),
        (build_message(HEADER | {"width": -16, "height": -12}), "no pixels"),
        (build_message({"parts": [PART]}), "width and height"),
        (build_message(HEADER | {"parts": [PART, PART]}, RAW * 2), "twice"),
        (build_message(HEADER | {"parts": [PART | {"encoding": "uint8"}]}), "uint16 or float32"),
        (build_message(HEADER | {"fx": float("nan")}), "focal length"),
        (build_message(HEADER | {"time_s": float("inf")}), "time_s"),
        (
            build_message(HEADER | {"parts": [PART | {"zlib": True, "bytes": len(BOMB)}]}, BOMB),
            "more than",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_decode_names_cause_when_message_is_invalid(data, cause):
    with pytest.raises(InputError, match=cause):
        message.decode(data)


def test_decode_enforces_pixel_limit():
    with pytest.raises(TooLargeError):
        message.decode(build_message(HEADER), max_pixels=100)


@given(frames(), st.booleans(), st.data())
def test_decode_handles_fuzzed_bytes(frame, compress, data):
    sent = data.draw(corrupt_bytes(message.encode(frame, compress=compress)))
    assert_reads_or_rejects(lambda: message.decode(sent))


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
VALUES = SCALARS | st.sampled_from([10**400, "\ud800"]) | st.lists(SCALARS, max_size=5)
KEYS = "width height depth_scale source_depth_scale fx fy cx cy distortion box image_kind time_s"


@given(
    st.dictionaries(
        st.sampled_from([*KEYS.split(), "number", "name", "assumed"]), VALUES, max_size=3
    ),
    st.dictionaries(st.sampled_from([*PART, "zlib"]), VALUES, max_size=1),
)
def test_decode_handles_fuzzed_headers(header, part):
    data = build_message(HEADER | {"parts": [PART | part]} | header)
    if decoded := assert_reads_or_rejects(lambda: message.decode(data)):
        assert_same_frame(message.decode(message.encode(decoded[0]))[0], decoded[0])
