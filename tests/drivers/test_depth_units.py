"""Units and encodings of stored depth."""

import numpy as np
import pytest
from files import encode_image, get_depth_mm, make_depth_mm, save_image

from rangesight.drivers import InputError, Lens, SourceOptions, message, open_source
from rangesight.drivers.frame_builder import decode_frame

VGA = (480, 640)
DEPTH = make_depth_mm(shape=(60, 80))


def decode_depth(stored, suffix=".png", mask=None, **options):
    return decode_frame(encode_image(stored, suffix), mask=mask, options=SourceOptions(**options))


def quantise_as_kinect(near_m, far_m):
    """Return a VGA ramp in metres, at the depth levels of a Kinect's disparity."""
    disparity = np.rint(np.linspace(351 / near_m, 351 / far_m, VGA[1]))
    return np.tile(351 / disparity, (VGA[0], 1))


@pytest.mark.parametrize(
    ("convert", "suffix", "depth_scale"),
    [
        (np.uint16, ".png", None),
        (np.uint16, ".tiff", 0.001),
        (np.int32, ".npy", None),
        (np.float32, ".npy", 0.001),
        (lambda stored: stored / 1000, ".npy", None),
    ],
)
def test_65535_is_no_reading_in_files(convert, suffix, depth_scale):
    stored = DEPTH.copy()
    stored[:5] = 65535
    frame = decode_depth(convert(stored), suffix, depth_scale=depth_scale)
    assert not frame.depth_m[:5].any()
    np.testing.assert_array_equal(get_depth_mm(frame)[5:], DEPTH[5:])


def test_65535_is_no_reading_in_a_frame_message():
    data = message.encode(decode_depth(DEPTH))[:-2] + b"\xff\xff"
    assert message.decode(data)[0].depth_m[-1, -1] == 0


@pytest.mark.parametrize(
    ("factor", "hint"), [(10, "--depth-scale 0.0001"), (5, "0.0002"), (8, "--depth-encoding sun")]
)
def test_multiples_are_rejected_unless_the_scale_is_stated(factor, hint):
    with pytest.raises(InputError, match=f"multiples of {factor}.*{hint}"):
        decode_depth(DEPTH * factor)
    frame = decode_depth(DEPTH * factor, depth_scale=0.001 / factor)
    np.testing.assert_array_equal(get_depth_mm(frame), DEPTH)


def test_whole_frame_with_no_near_reading_is_rejected():
    with pytest.raises(InputError, match=r"nothing is nearer than 6.*--depth-scale"):
        decode_depth(make_depth_mm(shape=VGA) + 6000)


def test_oversized_masked_object_is_rejected():
    with pytest.raises(InputError, match=r"masked object is 1\d\.?\d* m long"):
        decode_depth(DEPTH + 6000, mask=encode_image(np.ones(DEPTH.shape, np.uint8)), fx=40)


@pytest.mark.parametrize(
    "stored",
    [
        np.full(VGA, 1000),
        np.resize([2000, 2400, 3200, 4000], VGA),
        DEPTH // 10 * 10,
        DEPTH + 8000,
        np.rint(quantise_as_kinect(2.5, 9) * 1000),
        np.resize(np.arange(400, 15000), VGA),
        np.resize(np.arange(500, 2048), VGA).clip(0, 2047)[:, ::-1],
    ],
    ids=["flat", "round", "near centimetres", "distant crop", "room", "outdoors", "11 bits"],
)
def test_ordinary_millimetres_are_accepted(stored):
    frame = decode_depth(stored.astype(np.uint16))
    np.testing.assert_array_equal(get_depth_mm(frame), stored)


def test_tum_unit_is_recognised_by_its_quantisation():
    depth_m = quantise_as_kinect(0.9, 3)
    frame = decode_depth(np.rint(depth_m * 5000).astype(np.uint16))
    np.testing.assert_allclose(frame.depth_m, depth_m, atol=2e-4)
    assert "1/5000" in frame.assumed[0]


def test_sun_rgbd_is_decoded_by_option_or_by_layout(tmp_path):
    expected = DEPTH * 7
    stored = (expected << 3) | (expected >> 13)
    frame = decode_depth(stored, depth_encoding="SUN_RGBD")
    np.testing.assert_array_equal(get_depth_mm(frame), expected)
    save_image(tmp_path / "depth/1.png", stored)
    (tmp_path / "intrinsics.txt").write_text("50 0 40 0 50 30 0 0 1")
    for name in ("image", "extrinsics"):
        (tmp_path / name).mkdir()
    np.testing.assert_array_equal(get_depth_mm(next(open_source(tmp_path).frames())), expected)


@pytest.mark.parametrize("is_byte_swapped", [False, True])
def test_kinect_disparity_is_recognised(is_byte_swapped):
    disparity = np.full(VGA, 750, np.uint16)
    disparity[:, -8:] = 2047
    frame = decode_depth(disparity.byteswap() if is_byte_swapped else disparity, ".pgm")
    assert frame.depth_m[0, [0, -1]] == pytest.approx([0.973, 0], abs=0.001)
    assert frame.lens and "Kinect disparity" in frame.assumed[0]


def test_radial_distance_becomes_z():
    rays = Lens(40, 40, 40, 30).rays(DEPTH.shape)
    distance_m = 2 * np.sqrt(1 + (rays**2).sum(axis=2))
    frame = decode_depth(distance_m, ".npy", depth_encoding="radial", fx=40, cx=40, cy=30)
    np.testing.assert_allclose(frame.depth_m, 2, rtol=1e-6)
    with pytest.raises(InputError, match="needs the intrinsics"):
        decode_depth(distance_m, ".npy", depth_encoding="radial")


def test_depth_encoding_is_validated():
    with pytest.raises(InputError, match="expected one of linear, sun-rgbd"):
        SourceOptions(depth_encoding="log")
    with pytest.raises(InputError, match="not to a sim source"):
        open_source("sim", SourceOptions(depth_encoding="radial"))


def test_stereo_disparity_is_not_read_as_metres(tmp_path):
    path = save_image(tmp_path / "disp0.pfm", np.float32(DEPTH / 100))
    with pytest.raises(InputError, match="stereo disparity"):
        next(open_source(path).frames())
