import io
import struct
import zlib

import cv2
import numpy as np
import OpenEXR
import pytest
import tifffile
from files import (
    SHAPE,
    assert_reads_or_rejects,
    corrupt_bytes,
    encode_image,
    get_depth_mm,
    make_colour,
    make_depth_mm,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rangesight.drivers import InputError, Lens, SourceOptions, frame_builder
from rangesight.drivers.codecs.frame_decoder import make_lens
from rangesight.drivers.errors import TooLargeError

DEPTH, COLOUR = make_depth_mm(), make_colour()
PNG = encode_image(DEPTH)
METRES = DEPTH / 1000
MASK = np.zeros(SHAPE, np.uint8)
MASK[3:9, 4:10] = 255


def decode_frame(*files, depth_scale=None, image_kind=None, **arguments):
    options = SourceOptions(depth_scale=depth_scale, image_kind=image_kind)
    return frame_builder.decode_frame(*files, options=options, **arguments)


def write_bytes(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def encode_tiff(pixels, **settings):
    return write_bytes(lambda stream: tifffile.imwrite(stream, pixels, **settings))


def encode_npz(*unnamed_arrays, **arrays):
    return write_bytes(lambda stream: np.savez_compressed(stream, *unnamed_arrays, **arrays))


def encode_exr(**channels):
    channels = {name: np.ascontiguousarray(pixels, np.float32) for name, pixels in channels.items()}
    return write_bytes(OpenEXR.File({"type": OpenEXR.scanlineimage}, channels).write)


def encode_with_pillow(pixels, mode=None, kind="PNG", **settings):
    image, stream = Image.fromarray(pixels), io.BytesIO()
    (image.convert(mode) if mode else image).save(stream, kind, **settings)
    return stream.getvalue()


def build_png(width, height, bits, colour_type, stream):
    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + stream[:5], b"IDAT" + stream[5:], b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def encode_tiff_pages(first, second):
    return encode_with_pillow(
        first, kind="TIFF", save_all=True, append_images=[Image.fromarray(second)]
    )


DEPTH_FILES = {
    "png": PNG,
    "png of three equal channels": encode_image(np.dstack([DEPTH] * 3)),
    "pgm": encode_image(DEPTH, ".pgm"),
    "pgm with a small maximum": b"P5\n# a note\n16 12\n4095\n" + DEPTH.astype(">u2").tobytes(),
    "tiff": encode_image(DEPTH, ".tiff"),
    "big-endian tiff": encode_with_pillow(DEPTH.astype(">u2"), kind="TIFF"),
    "float32 tiff": encode_image(METRES.astype(np.float32), ".tiff"),
    "float64 tiff": encode_image(METRES, ".tiff"),
    "npy in metres": encode_image(METRES, ".npy"),
    "npy of integers": encode_image(DEPTH.astype(">i4")[..., None], ".npy"),
    "npy by column": encode_image(np.asfortranarray(METRES), ".npy"),
    "npy with a batch axis": encode_image(METRES[None], ".npy"),
    "npz of one array": encode_npz(DEPTH),
    "npz of named arrays": encode_npz(seg=MASK, depth_map=METRES, pose=np.eye(4)),
    "bigtiff": encode_tiff(DEPTH, bigtiff=True, byteorder=">"),
    "float16 tiff": encode_tiff(METRES.astype(np.float16), compression="zlib"),
    "little-endian pfm": encode_image(METRES.astype(np.float32), ".pfm"),
    "big-endian pfm": b"Pf\n16 12\n0.004\n" + METRES[::-1].astype(">f4").tobytes(),
    "exr of equal channels": encode_exr(R=METRES, G=METRES, B=METRES),
    "exr of red alone": encode_exr(R=METRES, G=0 * METRES, B=0 * METRES),
    "exr with a z channel": encode_exr(R=MASK, G=DEPTH, B=MASK, Z=METRES),
}


@pytest.mark.parametrize("kind", DEPTH_FILES)
def test_decode_frame_gives_same_metres_for_every_format(kind):
    frame = decode_frame(DEPTH_FILES[kind])
    np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)
    assert "depth_scale" in frame.assumed[0]


def test_tiff_allows_thumbnail_but_rejects_stack():
    np.testing.assert_array_equal(
        get_depth_mm(decode_frame(encode_tiff_pages(DEPTH, MASK[:3, :4]))), DEPTH
    )
    with pytest.raises(InputError, match="a stack"):
        decode_frame(encode_tiff_pages(DEPTH, DEPTH))


def test_jpeg_allows_padding_but_rejects_zero_filled_end():
    file = encode_image(COLOUR, ".jpg")
    assert decode_frame(PNG, file + bytes(999)).image is not None
    with pytest.raises(InputError, match="truncated"):
        decode_frame(PNG, file[:-100] + bytes(999))


def test_stated_scale_is_used_without_assumptions():
    frame = decode_frame(PNG, depth_scale=0.02)
    np.testing.assert_allclose(frame.depth_m, DEPTH * 0.02, rtol=1e-6)
    assert (frame.depth_scale, frame.assumed) == (0.02, ())


def test_invalid_floats_become_no_reading():
    frame = decode_frame(encode_image(np.array([[1, np.nan, np.inf, -1, 1e300]]), ".npy"))
    assert frame.depth_m.tolist() == [[1, 0, 0, 0, 0]]


@given(st.data(), st.sampled_from([(8, 0, 1), (16, 0, 2), (8, 2, 3)]))
def test_png_decoder_matches_libpng_for_any_filters(data, kind):
    bits, colour_type, pixel_bytes = kind
    width, height, seed = data.draw(
        st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(0))
    )
    random = np.random.default_rng(seed)
    top = data.draw(st.sampled_from([3, 256]))  # Small steps make Paeth's ties common.
    lines = random.integers(0, top, (height, 1 + width * pixel_bytes), np.uint8)
    lines[:, 0] = random.integers(0, 5, height)
    file = build_png(width, height, bits, colour_type, zlib.compress(lines.tobytes()))
    expected = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)
    frame = decode_frame(encode_image(make_depth_mm(shape=(height, width))), file)
    np.testing.assert_array_equal(frame.image, expected[..., ::-1] if colour_type else expected)


@pytest.mark.parametrize(
    "file",
    [
        encode_image(COLOUR),
        encode_image(COLOUR, ".tiff"),
        encode_image(COLOUR, ".ppm"),
        encode_image(COLOUR, ".bmp"),
        encode_image(COLOUR.astype(np.uint16) * 257),
        encode_with_pillow(COLOUR, "RGBA"),
        encode_with_pillow(COLOUR, kind="WEBP", lossless=True),
    ],
    ids=["png", "tiff", "ppm", "bmp", "16-bit", "rgba", "webp"],
)
def test_colour_decodes_to_rgb_in_every_format(file):
    np.testing.assert_array_equal(decode_frame(PNG, file).image, COLOUR, strict=True)


def test_palette_and_jpeg_colour_decode_to_rgb():
    red = np.full((*SHAPE, 3), (255, 0, 0), np.uint8)
    for file in (
        encode_with_pillow(red, "P"),
        encode_image(red, ".jpg"),
        encode_with_pillow(red, "CMYK", "JPEG"),
    ):
        np.testing.assert_allclose(decode_frame(PNG, file).image, red, atol=3)


@pytest.mark.parametrize(
    ("image", "stated", "kind"),
    [
        (MASK, None, "grey"),
        (DEPTH, None, "amplitude"),
        (MASK, "amplitude", "amplitude"),
        (np.dstack([MASK] * 3), "Gray", "grey"),
        (COLOUR, "color", "colour"),
    ],
)
def test_image_kind_follows_pixels_unless_stated(image, stated, kind):
    assert decode_frame(PNG, encode_image(image), image_kind=stated).image_kind == kind


@pytest.mark.parametrize(
    "file",
    [
        encode_image(MASK),
        encode_image(MASK // 255),
        encode_image(MASK.astype(np.uint16)),
        encode_image(MASK > 0, ".npy"),
        encode_image(MASK, ".jpg"),
        encode_image(np.dstack([MASK, MASK * 0, MASK * 0])),
        encode_with_pillow(MASK, "1"),
        encode_with_pillow(MASK, "P"),
        encode_with_pillow(MASK, "RGBA"),
        encode_with_pillow(np.dstack([COLOUR, MASK])),
    ],
    ids=["255", "1", "16-bit", "bool", "jpeg", "red", "1-bit", "palette", "opaque", "cut-out"],
)
def test_mask_decodes_equally_in_every_format(file):
    np.testing.assert_array_equal(decode_frame(PNG, mask=file).mask, MASK > 0)


def test_feathered_mask_is_one_instance():
    mask = cv2.GaussianBlur(
        cv2.circle(np.zeros((60, 80), np.uint8), (40, 30), 20, 255, -1), (9, 9), 0
    )
    frame = decode_frame(encode_image(make_depth_mm(shape=mask.shape)), mask=encode_image(mask))
    np.testing.assert_array_equal(frame.mask, mask > 0)


def test_npz_supplies_colour_and_camera_matrix():
    matrix = [[20, 0, 7.5], [0, 21, 5.5], [0, 0, 1]]
    frame = decode_frame(encode_npz(depth=METRES, rgb=COLOUR, K=matrix))
    np.testing.assert_array_equal(frame.image, COLOUR)
    assert frame.lens == Lens(20, 21, 7.5, 5.5)


def test_negative_amplitude_becomes_zero():
    frame = decode_frame(PNG, encode_image(METRES - 1, ".npy"))
    np.testing.assert_allclose(frame.image, np.maximum(METRES - 1, 0), atol=1e-6)


def test_decoding_keeps_opencv_log_level():
    level = cv2.utils.logging.getLogLevel()
    decode_frame(DEPTH_FILES["tiff"])
    assert cv2.utils.logging.getLogLevel() == level != cv2.utils.logging.LOG_LEVEL_SILENT


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"depth": b""}, "depth is empty"),
        ({"depth": b"hello, world"}, "not a PNG"),
        ({"depth": PNG[:60] + b"!" + PNG[61:]}, "damaged"),
        ({"depth": encode_image(MASK)}, "8-bit"),
        ({"depth": encode_image(COLOUR, ".jpg")}, "8-bit"),
        ({"depth": encode_image(COLOUR.astype(np.uint16))}, "3 channels"),
        ({"depth": encode_image(DEPTH * 0)}, "no valid depth"),
        ({"depth": encode_image(METRES * np.nan, ".npy")}, "no valid depth"),
        ({"depth": encode_image(DEPTH * 40)}, "--depth-scale"),
        ({"depth": encode_image(DEPTH // 100)}, "--depth-scale"),
        ({"depth": encode_image(DEPTH * 30.0, ".npy")}, "--depth-scale"),
        ({"depth": encode_image(np.array([[{}]]), ".npy")}, "holds object"),
        ({"depth": encode_image(np.ones((5, 12, 16)), ".npy")}, "not one image"),
        ({"depth": encode_npz(a=DEPTH, b=DEPTH)}, "2 images .'a', 'b'.; expected one"),
        ({"depth": encode_exr(U=METRES, V=METRES)}, "expected Z, Y or R"),
        ({"depth_scale": 0.1}, "median depth is .* outside 0.02 to 60 m"),
        ({"depth_scale": 1e-6}, "median depth is .* outside 0.02 to 60 m"),
        ({"mask": encode_image(np.where(MASK, 1, 2).astype(np.uint8))}, "2 instance ids"),
        (
            {"mask": encode_with_pillow(np.dstack([MASK, 255 - MASK, 0 * MASK]), "P")},
            "2 instance ids",
        ),
        ({"image": encode_image(COLOUR[:6])}, "16x6 but depth is 16x12"),
        ({"image": encode_image(COLOUR, ".jpg")[:-200]}, "the image is truncated"),
        ({"mask": encode_image(MASK[:, :4])}, "mask is 4x12"),
        ({"image": encode_image(COLOUR), "image_kind": "amplitude"}, "image is colour"),
        ({"image_kind": "thermal"}, "image_kind must be"),
        ({"box": (0, 0, 17, 5)}, "box"),
        *(({"depth_scale": s}, "metres per unit") for s in (0, -1, 1, 1000, np.nan, np.inf)),
    ],
)
def test_decode_frame_names_cause_when_input_is_invalid(arguments, cause):
    with pytest.raises(InputError, match=cause):
        decode_frame(**{"depth": PNG, **arguments})


@pytest.mark.parametrize("kind", DEPTH_FILES)
def test_truncated_file_is_rejected_without_library_output(kind, capfd):
    file = DEPTH_FILES[kind]
    for length in (20, len(file) // 2, len(file) - 30):
        with pytest.raises(InputError):
            decode_frame(file[:length])
    # OpenEXR's C library has no setting that turns its error output off.
    assert capfd.readouterr().err == "" or kind.startswith("exr")


@pytest.mark.parametrize("kind", DEPTH_FILES)
def test_pixel_limit_applies_to_every_format(kind):
    with pytest.raises(TooLargeError, match="16x12"):
        decode_frame(DEPTH_FILES[kind], max_pixels=DEPTH.size - 1)


@pytest.mark.parametrize("colour_type", [0, 6])
def test_oversized_png_is_rejected_from_its_header(colour_type):
    with pytest.raises(TooLargeError):
        decode_frame(build_png(60_000, 60_000, 16, colour_type, b"not even zlib"))


def test_make_lens_defaults_and_validates():
    assert make_lens() is None
    assert make_lens(500) == make_lens(fy=500) == Lens(500, 500)
    for values in ((np.nan,), (0,), (500, 500, 3), (None, None, np.nan, 1)):
        with pytest.raises(InputError):
            make_lens(*values)


@given(st.sampled_from(list(DEPTH_FILES.values())).flatmap(corrupt_bytes))
def test_decode_frame_handles_fuzzed_files(file):
    assert_reads_or_rejects(lambda: decode_frame(file))
    assert_reads_or_rejects(lambda: decode_frame(PNG, file, file))
