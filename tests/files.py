"""Small frames, their encoded files, and corruption of bytes for fuzzing."""

import io
import warnings
from dataclasses import fields

import cv2
import numpy as np
from hypothesis import strategies as st

from rangesight.drivers import Frame, InputError

SHAPE = (12, 16)


def make_depth_mm(seed=0, shape=SHAPE):
    return np.random.default_rng(seed).integers(500, 1500, shape).astype(np.uint16)


def make_colour(seed=0, shape=SHAPE):
    return np.random.default_rng(seed).integers(0, 256, (*shape, 3)).astype(np.uint8)


def encode_image(pixels, suffix=".png"):
    if suffix.lower() == ".npy":
        stream = io.BytesIO()
        np.save(stream, pixels)
        return stream.getvalue()
    bgr = pixels[..., ::-1] if pixels.shape[2:] == (3,) else pixels
    return cv2.imencode(suffix.lower(), bgr)[1].tobytes()


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_image(pixels, path.suffix))
    return path


def get_depth_mm(frame):
    return np.rint(frame.depth_m * 1000)


def assert_same_frame(actual, expected):
    for field in fields(Frame):
        a, b = getattr(actual, field.name), getattr(expected, field.name)
        if isinstance(b, np.ndarray):
            np.testing.assert_array_equal(a, b, strict=True, err_msg=field.name)
        else:
            assert a == b, field.name
    if expected.lens:
        np.testing.assert_array_equal(actual.lens.measured_rays, expected.lens.measured_rays)


@st.composite
def corrupt_bytes(draw, data):
    """Draw `data` with a few ranges overwritten, deleted or inserted, mostly near its start."""
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, min(len(data), draw(st.sampled_from([40, 300, len(data)])))))
        insertions = st.binary(max_size=4) | st.sampled_from(
            [b"\xff" * 4, b"-1", b"9" * 9, b"nan", b"\n"]
        )
        insert = draw(insertions)
        length = draw(st.sampled_from([len(insert)] * 4 + [0, 7, len(data)]))
        data[start : start + length] = insert
    return bytes(data)


def assert_reads_or_rejects(read):
    """Return `read()`, or None if it raises a one-line `InputError`. Anything else fails."""
    result = None
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            result = read()
        except InputError as error:
            assert "\n" not in str(error)
    assert [str(warning.message) for warning in caught_warnings] == []
    return result
